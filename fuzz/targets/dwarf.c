/* What hot reload reads of DWARF. An input is the sections, in the order of struct dwarf_sections.
 * Every name in it is also taken as a symbol's. */
#include "feature/reload/identity/numbering.h"
#include "feature/reload/types/types.h"
#include "support/fuzz.h"

enum {
  MOST_COMPARED = 24
};

static void use_die(struct type_builder *builder, uint32_t index) {
  const struct dwarf_info *info = builder->info;
  struct die die = dwarf_complete_die(info, index);
  struct cursor cursor = {.bytes = die.location};
  struct dwarf_piece piece;
  struct numbering numbering;
  for (uint64_t position = 0; dwarf_next_piece(info, &die, &cursor, &position, &piece);) {
  }
  if (die.linkage_name)
    numbering_of(die.linkage_name, builder->arena, &numbering);
  types_add(builder, die.tag == TAG_SUBPROGRAM ? index : die.type);
}

static void use_types(const struct type_table *table, struct arena *arena) {
  struct type_comparer comparer = {.arena = arena};
  type_index_add(&comparer.old, arena, table);
  for (uint32_t i = 0; i < table->count; i++) {
    uint64_t start = 0;
    uint64_t size = 64;
    type_find_value((struct type_ref){table, i}, i % size, &start, &size);
    if (i % 64 - start >= size || start + size > 64)
      __builtin_trap();
    for (uint32_t j = i; j < min_u64(table->count, i + MOST_COMPARED); j++)
      types_compare(&comparer, (struct type_ref){table, i}, (struct type_ref){table, j});
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  struct parts parts = parts_split(data, size);
  const struct bytes *items = parts.items;
  graft_error *error = NULL;
  struct heap heap = {0};
  struct arena arena = {.heap = &heap, .error = &error};
  struct dwarf_info info = {
      .sections = {items[0], items[1], items[2], items[3], items[4], items[5], items[6]}};
  struct type_builder builder;
  line_table lines = {0};
  if (dwarf_read_lines(info.sections.line, &arena, &lines))
    dwarf_line_at(&lines, size);
  if (dwarf_read_dies(&info, &arena) && types_begin(&builder, &info, &arena)) {
    for (uint32_t i = 0; i < info.dies.count; i++)
      use_die(&builder, i);
    struct type_table *table = types_finish(&builder, &heap);
    if (table)
      use_types(table, &arena);
    types_free(table, &heap);
  }
  graft_error_free(error);
  arena_free(&arena);
  parts_free(&parts);
  return 0;
}
