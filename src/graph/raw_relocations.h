/* In a long block of code, most relocations can stay raw: they get no edge, and are applied
 * straight from the object. That spares writing their edges, and lowering and relaxing them.
 *
 * A relocation stays raw only if it stores S + A - P in 32 bits, and no step before the fixups
 * could learn anything from it. That holds in two cases:
 *
 * - Its symbol is a strong definition in the link, and so needs no lowering.
 * - It is a direct call to the start of its symbol, and an earlier such call in the block has an
 *   edge. That edge has the symbol checked, and gets it a stub, which serves both calls.
 *
 * Code that must see every relocation, as pruning must, calls convert_raw_relocations first. */
#ifndef GRAFT_GRAPH_RAW_RELOCATIONS_H
#define GRAFT_GRAPH_RAW_RELOCATIONS_H

#include "base/arena.h"
#include "base/bytes.h"

#include <graft/graph.h>

/* A link with this many bytes in SECTION_TEXT has only one kind of stub; see choose_branch_entry.
 * Raw calls rely on that, so only a block that is this long by itself has them. */
enum {
  MUCH_CODE = IS_FUZZING ? 256 : 256 << 10
};

/* One block that has raw relocations. */
struct raw_relocations {
  const uint8_t *records; /* all of its relocations, including those that have an edge */
  /* An index in `records` for each of the block's edges, and then the count of records. */
  const uint32_t *record_of_edge;
  graft_block block;
};

/* A record, which is laid out as ELF's Elf64_Rela. */
struct rela {
  uint64_t offset;
  uint32_t type;
  uint32_t symbol; /* an index in its object's `symbols` */
  uint64_t addend;
};

enum {
  RELA_BYTES = 24
};

static inline struct rela rela_at(const uint8_t *record) {
  return (struct rela){load64(record), load32(record + 8), load32(record + 12),
                       load64(record + 16)};
}

#endif
