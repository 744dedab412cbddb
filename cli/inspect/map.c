/* --map: what went where. */
#include "command.h"
#include "inspect/label.h"

#include <inttypes.h>
#include <stdlib.h>

static const char *map_path;

/* Thread data comes last, since its addresses are offsets. */
static int compare_blocks(const void *left, const void *right, void *context) {
  const struct view *view = context;
  const graft_block_info *a = &view->blocks[*(const graft_block *)left].info;
  const graft_block_info *b = &view->blocks[*(const graft_block *)right].info;
  const uint64_t keys[][2] = {
      {view->sections[a->section].protection, view->sections[b->section].protection},
      {view->sections[a->section].address, view->sections[b->section].address},
      {a->section, b->section},
      {a->address, b->address},
      {(uintptr_t)a, (uintptr_t)b},
  };
  for (size_t i = 0; i < COUNT_OF(keys); i++)
    if (keys[i][0] != keys[i][1])
      return keys[i][0] < keys[i][1] ? -1 : 1;
  return 0;
}

static void start_row(FILE *out, uint64_t address, uint64_t length, int depth) {
  fprintf(out, "%16" PRIx64 " %8" PRIx64 " %*s", address, length, 2 * depth, "");
}

static void write_block(FILE *out, const struct view *view, graft_block index) {
  const struct view_block *block = &view->blocks[index];
  struct place start = {index, 0};
  start_row(out, block->info.address, block->info.length, 1);
  fprintf(out, "%s: %s\n", object_label(view, block->info.object),
          proxy_kind(view, index) ? place_label(view, start) : input_place_label(view, start));
  for (uint32_t i = 0; i < block->symbol_count; i++) {
    const graft_symbol_info *symbol = &view->symbols[block->symbols[i]];
    start_row(out, symbol->address, symbol->length, 2);
    fprintf(out, "%s\n", symbol_label(view, block->symbols[i], 0));
  }
}

static void write_layout(FILE *out, const struct view *view) {
  graft_block *blocks = allocate(view->block_count, sizeof *blocks);
  size_t count = 0;
  for (graft_block i = 0; i < view->block_count; i++)
    if (is_live(view, i) && (view->blocks[i].info.length || view->blocks[i].symbol_count))
      blocks[count++] = i;
  qsort_r(blocks, count, sizeof *blocks, compare_blocks, (void *)view);

  fprintf(out, "%16s %8s Section, block or symbol\n", "Address", "Size");
  graft_section current = GRAFT_NONE;
  for (size_t i = 0; i < count; i++) {
    if (view->blocks[blocks[i]].info.section != current) {
      current = view->blocks[blocks[i]].info.section;
      const graft_section_info *section = &view->sections[current];
      start_row(out, section->address, section->length, 0);
      fprintf(out, "%s (%s)\n", printable(section->name), protection_names[section->protection]);
    }
    write_block(out, view, blocks[i]);
  }
}

/* Writes a heading before the first row under it. */
static void write_heading_once(FILE *out, const char **heading) {
  if (*heading)
    fprintf(out, "\n%s\n", *heading);
  *heading = NULL;
}

static void write_other_symbols(FILE *out, const struct view *view) {
  const char *heading = "Symbols in no block";
  for (graft_symbol i = 0; i < view->symbol_count; i++) {
    const graft_symbol_info *symbol = &view->symbols[i];
    if (symbol->kind == GRAFT_SYMBOL_DEFINED || !(symbol->flags & GRAFT_SYMBOL_GLOBAL))
      continue;
    write_heading_once(out, &heading);
    fprintf(out, "%16" PRIx64 " %-9s %s\n", symbol->address, symbol_kind_names[symbol->kind],
            symbol_label(view, i, 0));
  }
}

static void write_members(FILE *out, const struct view *view) {
  const char *heading = "Archive members";
  for (graft_object i = 0; i < view->object_count; i++) {
    const graft_object_info *member = &view->objects[i];
    if (member->pulled_for == GRAFT_NONE)
      continue;
    write_heading_once(out, &heading);
    fprintf(out, "  %s for '%s', needed by %s\n", object_label(view, i),
            symbol_label(view, member->pulled_for, 0),
            member->pulled_by == GRAFT_NONE ? "the command line"
                                            : object_label(view, member->pulled_by));
  }
}

static void write_dropped(FILE *out, const struct view *view) {
  const char *heading = "Dropped blocks";
  for (graft_block i = 0; i < view->block_count; i++) {
    const graft_block_info *block = &view->blocks[i].info;
    if (is_live(view, i) || !block->length)
      continue;
    write_heading_once(out, &heading);
    fprintf(out, "%16s %8" PRIx64 " %s: %s\n", "", block->length, object_label(view, block->object),
            input_place_label(view, (struct place){i, 0}));
  }
}

static bool write_map(graft_graph *graph, void *context) {
  const struct view *view = view_graph(graph, GRAFT_POST_FIXUP);
  FILE *out = create_file(map_path);
  write_layout(out, view);
  write_other_symbols(out, view);
  write_members(out, view);
  write_dropped(out, view);
  finish_file(out, map_path);
  return true;
}

static void add_pass(struct command *command, graft_link *link) {
  if (map_path)
    graft_link_add_pass(link, GRAFT_POST_FIXUP, write_map, NULL);
}

static void set_path(struct command *command, const char *path) {
  map_path = path;
}

static const struct option_spec options[] = {
    {"--map", NULL, "FILE", VERB_RUN | VERB_LINK, set_path,
     "write each section, block and symbol's address"},
    {0},
};

const struct feature map_feature = {
    .title = "Seeing into a link", .options = options, .prepare = add_pass};
