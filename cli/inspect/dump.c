/* graft dump: stops the link at a pass point, and prints all or part of its graph. */
#include "inspect/dump.h"

#include "command.h"

#include <stdlib.h>
#include <string.h>

static graft_pass_point point = GRAFT_POST_PRUNE;
static void (*print)(const struct dump *dump) = print_text;
static LIST(const char *) wanted_names;
static bool wants_disassembly;

struct selection {
  const struct view *view;
  LIST(struct range) ranges;
  bool *has_symbol;
};

/* A symbol with no length reaches to the next one. */
static struct range range_of(const struct view *view, graft_symbol symbol) {
  const graft_symbol_info *info = &view->symbols[symbol];
  const struct view_block *block = &view->blocks[info->block];
  struct range range = {info->block, info->offset, block->info.length};
  if (range.start > range.end)
    range.start = range.end;
  uint32_t next = first_symbol_from(view, info->block, info->offset + 1);
  uint64_t length = info->length;
  if (!length && next < block->symbol_count)
    length = view->symbols[block->symbols[next]].offset - info->offset;
  if (length && length < range.end - range.start)
    range.end = range.start + length;
  return range;
}

static void select_symbol(struct selection *selection, graft_symbol symbol) {
  if (selection->has_symbol[symbol])
    return;
  selection->has_symbol[symbol] = true;
  if (selection->view->symbols[symbol].kind == GRAFT_SYMBOL_DEFINED)
    LIST_ADD(&selection->ranges, range_of(selection->view, symbol));
}

static struct excerpt excerpt_of(const struct view *view, struct range range) {
  const struct view_block *block = &view->blocks[range.block];
  uint64_t end = range.end == block->info.length ? UINT64_MAX : range.end;
  struct excerpt excerpt = {.range = range,
                            .block = block,
                            .edges = block->edges + first_edge_from(view, range.block, range.start),
                            .edges_end = block->edges + first_edge_from(view, range.block, end)};
  if (block->symbol_count) {
    excerpt.symbols = block->symbols + first_symbol_from(view, range.block, range.start);
    excerpt.symbols_end = block->symbols + first_symbol_from(view, range.block, end);
  }
  return excerpt;
}

/* The named symbols bring along the stubs, GOT slots and externals that they use. */
static void select_wanted(struct selection *selection) {
  const struct view *view = selection->view;
  for (size_t i = 0; i < wanted_names.count; i++) {
    symbol_list symbols = require_symbols(view, wanted_names.items[i]);
    for (size_t j = 0; j < symbols.count; j++)
      select_symbol(selection, symbols.items[j]);
  }
  for (size_t i = 0; i < selection->ranges.count; i++) {
    struct excerpt excerpt = excerpt_of(view, selection->ranges.items[i]);
    for (const graft_edge *edge = excerpt.edges; edge < excerpt.edges_end; edge++) {
      graft_block target = place_of(view, edge->target, 0).block;
      if (target == GRAFT_NONE || proxy_kind(view, target))
        select_symbol(selection, edge->target);
    }
  }
}

static void select_everything(struct selection *selection) {
  const struct view *view = selection->view;
  for (graft_block i = 0; i < view->block_count; i++) {
    const struct view_block *block = &view->blocks[i];
    if (block->info.length || block->symbol_count || block->info.edge_count)
      LIST_ADD(&selection->ranges, (struct range){i, 0, block->info.length});
    for (uint32_t j = 0; j < block->info.edge_count; j++)
      selection->has_symbol[block->edges[j].target] = true;
  }
  for (graft_symbol i = 0; i < view->symbol_count; i++)
    selection->has_symbol[i] |= (view->symbols[i].flags & GRAFT_SYMBOL_GLOBAL) != 0;
}

static int compare_excerpts(const void *left, const void *right) {
  const struct excerpt *a = left;
  const struct excerpt *b = right;
  if (a->block->info.section != b->block->info.section)
    return COMPARE(a->block->info.section, b->block->info.section);
  return a->block != b->block ? COMPARE(a->block, b->block)
                              : COMPARE(a->range.start, b->range.start);
}

static struct dump gather(const struct selection *selection) {
  const struct view *view = selection->view;
  struct dump dump = {.view = view};
  place_list table_starts = wants_disassembly ? find_table_starts(view) : (place_list){0};
  for (size_t i = 0; i < selection->ranges.count; i++) {
    struct excerpt excerpt = excerpt_of(view, selection->ranges.items[i]);
    if (wants_disassembly)
      excerpt.lines = disassemble(view, table_starts, excerpt.range);
    LIST_ADD(&dump.excerpts, excerpt);
  }
  if (dump.excerpts.count)
    qsort(dump.excerpts.items, dump.excerpts.count, sizeof *dump.excerpts.items, compare_excerpts);
  for (graft_symbol i = 0; i < view->symbol_count; i++)
    if (selection->has_symbol[i] && view->symbols[i].kind != GRAFT_SYMBOL_DEFINED)
      LIST_ADD(&dump.others, i);
  return dump;
}

/* The link goes no further, so that the early graph of one that would fail can be seen. */
static bool dump_graph(graft_graph *graph, void *context) {
  const struct view *view = view_graph(graph, point);
  struct selection selection = {view, .has_symbol = allocate(view->symbol_count, sizeof(bool))};
  if (wanted_names.count)
    select_wanted(&selection);
  else
    select_everything(&selection);
  struct dump dump = gather(&selection);
  print(&dump);
  exit_after_output();
}

static void add_pass(struct command *command, graft_link *link) {
  if (command->verb == VERB_DUMP)
    graft_link_add_pass(link, point, dump_graph, NULL);
}

static void set_point(struct command *command, const char *name) {
  for (point = 0; point < COUNT_OF(pass_point_names); point++)
    if (strcmp(name, pass_point_names[point]) == 0)
      return;
  fail_misused("--at is pre-prune, post-prune, post-allocation, pre-fixup or post-fixup, not '%s'",
               name);
}

static void set_format(struct command *command, const char *name) {
  if (strcmp(name, "text") == 0)
    print = print_text;
  else if (strcmp(name, "json") == 0)
    print = print_json;
  else if (strcmp(name, "dot") == 0)
    print = print_dot;
  else
    fail_misused("--format is text, json or dot, not '%s'", name);
}

static void want_symbol(struct command *command, const char *name) {
  LIST_ADD(&wanted_names, name);
}

static void want_disassembly(struct command *command, const char *value) {
  wants_disassembly = true;
}

static const struct option_spec options[] = {
    {"--at", NULL, "POINT", VERB_DUMP, set_point,
     "pre-prune, post-prune (the default),\npost-allocation, pre-fixup or post-fixup"},
    {"--format", NULL, "text|json|dot", VERB_DUMP, set_format, "how to print the graph"},
    {"--symbol", NULL, "NAME", VERB_DUMP, want_symbol, "print only NAME; may be repeated"},
    {"--disassemble", "-d", NULL, VERB_DUMP, want_disassembly,
     "show code, naming edges and jump-table targets"},
    {0},
};

const struct feature dump_feature = {
    .title = "For 'graft dump'", .options = options, .prepare = add_pass};
