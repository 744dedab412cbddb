/* A region's .eh_frame_hdr: the sorted table in which unwinders look a function up.
 *
 * Registering each module with libgcc makes every throw in the process walk a list. Instead each
 * region is a stub library, so libgcc and LLVM's libunwind find this table as they would any
 * library's, and search it with no lock. It must therefore stay sorted while it changes.
 *
 * In a packed region each granule of code owns fixed entries, and a module's entries only ever hold
 * addresses inside its own span. Whatever state they are in, they sort correctly against every
 * other module's, and nobody unwinds through a module that is being added or removed. */
#ifndef GRAFT_RUNTIME_MEMORY_UNWIND_TABLE_H
#define GRAFT_RUNTIME_MEMORY_UNWIND_TABLE_H

#include "runtime/memory/memory.h"

#include <stdatomic.h>

struct unwind_table {
  /* What an entry that covers nothing points at. */
  uint8_t blank_records[48];
  /* From here on, the format of .eh_frame_hdr. Offsets count from `version`. */
  uint8_t version, frames_encoding, count_encoding, entry_encoding;
  int32_t frames;
  _Atomic uint32_t count;
  struct {
    _Atomic int32_t function, fde;
  } entries[];
};

static inline size_t unwind_table_size(size_t entries) {
  return sizeof(struct unwind_table) + entries * 8;
}

void unwind_table_init(struct unwind_table *table);

/* Writes `count` entries from index `first` on, and then fills up to index `end` with copies of the
 * last. */
void unwind_table_fill(struct unwind_table *table, uint32_t first, uint32_t end,
                       const struct unwind_entry *entries, uint32_t count);

/* Makes the entries from `first` to `end` cover nothing, at addresses `step` apart from `address`.
 */
void unwind_table_blank(struct unwind_table *table, uint32_t first, uint32_t end, uint64_t address,
                        uint32_t step);

#endif
