#include "runtime/memory/unwind_table.h"

#include "os/host.h"

enum {
  ENCODING_UDATA4 = 0x03,
  ENCODING_PCREL_SDATA4 = 0x1b,
  ENCODING_DATAREL_SDATA4 = 0x3b
};
enum {
  BLANK_FDE = 20,
  RETURN_COLUMN_AT = 14, /* in the CIE */
  TERMINATOR = 40
};

/* A CIE, an FDE and the end of the list. */
/* clang-format off */
static const uint8_t blank_records[48] = {
    16, 0, 0, 0,   0, 0, 0, 0,   1, 'z', 'R', 0,   1, 0x78, 0,    1, ENCODING_PCREL_SDATA4, 0, 0, 0,
    16, 0, 0, 0,   BLANK_FDE + 4, 0, 0, 0, /* its function has no length */
};
/* clang-format on */

static int32_t offset_in(const struct unwind_table *table, uint64_t address) {
  return (int32_t)(address - (uintptr_t)&table->version);
}

void unwind_table_init(struct unwind_table *table) {
  memcpy(table->blank_records, blank_records, sizeof blank_records);
  table->blank_records[RETURN_COLUMN_AT] = host_processor.return_address_column;
  table->version = 1;
  table->frames_encoding = ENCODING_PCREL_SDATA4;
  table->count_encoding = ENCODING_UDATA4;
  table->entry_encoding = ENCODING_DATAREL_SDATA4;
  /* Unwinders scan from here when the table fails them. They must find nothing. */
  table->frames = TERMINATOR - (int32_t)offsetof(struct unwind_table, frames);
}

static void set_entry(struct unwind_table *table, size_t index, uint64_t function, uint64_t fde) {
  atomic_store_explicit(&table->entries[index].fde, offset_in(table, fde), memory_order_relaxed);
  atomic_store_explicit(&table->entries[index].function, offset_in(table, function),
                        memory_order_relaxed);
}

void unwind_table_fill(struct unwind_table *table, uint32_t first, uint32_t end,
                       const struct unwind_entry *entries, uint32_t count) {
  struct unwind_entry entry = {0};
  size_t at = first;
  for (const struct unwind_entry *next = entries; next < entries + count && at < end; at++) {
    entry = *next++;
    set_entry(table, at, entry.function, entry.fde);
  }
  for (; at < end; at++)
    set_entry(table, at, entry.function, entry.fde);
}

void unwind_table_blank(struct unwind_table *table, uint32_t first, uint32_t end, uint64_t address,
                        uint32_t step) {
  for (size_t i = first; i < end; i++, address += step)
    set_entry(table, i, address, (uintptr_t)&table->blank_records[BLANK_FDE]);
}
