/* A box for each block that is shown, grouped by section, and an oval for each other target. */
#include "inspect/dump.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
  MAX_NAMES_IN_A_BOX = 12
};

static const char *const colours[] = {[GRAFT_CODE] = "#dbeafe",
                                      [GRAFT_CONSTANTS] = "#dcfce7",
                                      [GRAFT_DATA] = "#fef3c7",
                                      [GRAFT_THREAD_DATA] = "#f3e8ff"};

/* To a box, or else to the oval of a symbol. */
struct arrow {
  size_t box;
  graft_symbol symbol;
  uint32_t kind;
};

struct picture {
  const struct dump *dump;
  size_t *first_box; /* of each block, plus one */
  bool *has_oval;    /* of each symbol */
};

#define NO_BOX SIZE_MAX

/* Graphviz reads backslash escapes and HTML entities inside a quoted label. */
static void print_escaped(const char *text) {
  for (; *text; text++) {
    if (*text == '&')
      fputs("&amp;", stdout);
    else
      printf("%s%c", *text == '"' || *text == '\\' ? "\\" : "", *text);
  }
}

static void print_row(const char *text) {
  print_escaped(text);
  fputs("\\l", stdout);
}

static void print_instructions(const struct view *view, const struct excerpt *excerpt) {
  const graft_symbol *symbol = excerpt->symbols;
  for (const struct line *line = excerpt->lines.items;
       line < excerpt->lines.items + excerpt->lines.count; line++) {
    for (; symbol != excerpt->symbols_end && view->symbols[*symbol].offset <= line->offset;
         symbol++)
      print_row(format_text("%s:", symbol_label(view, *symbol, 0)));
    if (line->cases.count)
      print_row(format_text("%s:", cases_label(line)));
    print_row(format_text("  %s%s%s", line->text, line->note ? "  ; " : "",
                          line->note ? line->note : ""));
  }
}

static void print_box(const struct view *view, const struct excerpt *excerpt, size_t box) {
  struct place start = {excerpt->range.block, excerpt->range.start};
  const graft_block_info *info = &excerpt->block->info;
  printf("    box%zu [fillcolor=\"%s\", style=%s, label=\"", box,
         colours[protection_of(view, start.block)],
         is_live(view, start.block) ? "filled" : "dashed");
  print_row(info->object == GRAFT_NONE ? place_label(view, start)
                                       : format_text("%s: %s", object_label(view, info->object),
                                                     input_place_label(view, start)));
  if (excerpt->lines.count) {
    print_instructions(view, excerpt);
  } else if (excerpt->symbols) {
    size_t count = (size_t)(excerpt->symbols_end - excerpt->symbols);
    for (size_t i = 0; i < count && i < MAX_NAMES_IN_A_BOX; i++)
      print_row(symbol_label(view, excerpt->symbols[i], 0));
    if (count > MAX_NAMES_IN_A_BOX)
      print_row(format_text("and %zu more", count - MAX_NAMES_IN_A_BOX));
  }
  puts("\"];");
}

static void print_boxes(const struct dump *dump) {
  for (size_t box = 0; box < dump->excerpts.count;) {
    graft_section section = dump->excerpts.items[box].block->info.section;
    printf("  subgraph cluster%u {\n    label=\"", section);
    print_escaped(printable(dump->view->sections[section].name));
    puts("\";");
    for (; box < dump->excerpts.count && dump->excerpts.items[box].block->info.section == section;
         box++)
      print_box(dump->view, &dump->excerpts.items[box], box);
    puts("  }");
  }
}

static size_t box_at(const struct picture *picture, struct place place) {
  if (place.block == GRAFT_NONE || !picture->first_box[place.block])
    return NO_BOX;
  const struct excerpt *excerpts = picture->dump->excerpts.items;
  for (size_t box = picture->first_box[place.block] - 1;
       box < picture->dump->excerpts.count && excerpts[box].range.block == place.block; box++) {
    struct range range = excerpts[box].range;
    if (range.end - range.start == excerpts[box].block->info.length ||
        (place.offset >= range.start && place.offset < range.end))
      return box;
  }
  return NO_BOX;
}

static void print_oval(struct picture *picture, graft_symbol symbol) {
  if (picture->has_oval[symbol])
    return;
  picture->has_oval[symbol] = true;
  printf("  symbol%u [shape=oval, label=\"", symbol);
  print_escaped(edge_target_label(picture->dump->view, symbol));
  puts("\"];");
}

static int compare_arrows(const void *left, const void *right) {
  const struct arrow *a = left;
  const struct arrow *b = right;
  if (a->box != b->box)
    return COMPARE(a->box, b->box);
  return a->symbol != b->symbol ? COMPARE(a->symbol, b->symbol) : COMPARE(a->kind, b->kind);
}

/* Edges of one kind between the same two things make one arrow. */
static void print_arrows(struct picture *picture, size_t from) {
  const struct view *view = picture->dump->view;
  const struct excerpt *excerpt = &picture->dump->excerpts.items[from];
  size_t count = (size_t)(excerpt->edges_end - excerpt->edges);
  struct arrow *arrows = allocate(count, sizeof *arrows);
  for (size_t i = 0; i < count; i++) {
    const graft_edge *edge = &excerpt->edges[i];
    size_t box = box_at(picture, edge_destination(view, excerpt->range.block, edge));
    arrows[i] = (struct arrow){box, box == NO_BOX ? edge->target : GRAFT_NONE, edge->kind};
  }
  qsort(arrows, count, sizeof *arrows, compare_arrows);
  for (const struct arrow *arrow = arrows; arrow < arrows + count; arrow++) {
    if (arrow > arrows && compare_arrows(arrow - 1, arrow) == 0)
      continue;
    if (arrow->box == NO_BOX)
      print_oval(picture, arrow->symbol);
    printf("  box%zu -> %s%zu [label=\"%s\"];\n", from, arrow->box == NO_BOX ? "symbol" : "box",
           arrow->box == NO_BOX ? arrow->symbol : arrow->box,
           graft_edge_kind_name(view->graph, arrow->kind));
  }
}

void print_dot(const struct dump *dump) {
  struct picture picture = {dump, allocate(dump->view->block_count, sizeof(size_t)),
                            allocate(dump->view->symbol_count, sizeof(bool))};
  for (size_t box = dump->excerpts.count; box > 0; box--)
    picture.first_box[dump->excerpts.items[box - 1].range.block] = box;
  puts("digraph link {\n"
       "  graph [rankdir=LR, fontname=monospace, fontsize=10, color=gray];\n"
       "  node [shape=box, fontname=monospace, fontsize=10];\n"
       "  edge [fontname=monospace, fontsize=9];");
  print_boxes(dump);
  for (size_t i = 0; i < dump->others.count && !dump->excerpts.count; i++)
    print_oval(&picture, dump->others.items[i]);
  for (size_t box = 0; box < dump->excerpts.count; box++)
    print_arrows(&picture, box);
  puts("}");
}
