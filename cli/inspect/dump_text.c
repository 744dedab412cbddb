#include "inspect/dump.h"

#include <inttypes.h>

static void print_symbol_traits(const graft_symbol_info *symbol) {
  word_list flags = symbol_flag_names(symbol->flags);
  for (size_t i = 0; i < flags.count; i++)
    printf(" %s", flags.items[i]);
  if (symbol->length)
    printf(", %" PRIu64 " bytes", symbol->length);
}

static void print_symbol(const struct view *view, graft_symbol symbol) {
  printf("    %6" PRIx64 "  %s:", view->symbols[symbol].offset, symbol_label(view, symbol, 0));
  print_symbol_traits(&view->symbols[symbol]);
  putchar('\n');
}

static void print_edge(const struct view *view, const graft_edge *edge) {
  printf("    %6" PRIx64 "    %s -> %s%s\n", edge->offset,
         graft_edge_kind_name(view->graph, edge->kind), edge_target_label(view, edge->target),
         displacement_label(edge->addend));
}

static void print_line(const struct view *view, const struct line *line) {
  if (line->cases.count)
    printf("%12s%s:\n", "", cases_label(line));
  printf("    %6" PRIx64 "    ", line->offset);
  if (line->note)
    printf("%-36s ; %s\n", line->text, line->note);
  else
    puts(line->text);
  for (size_t i = 0; i < line->table.count; i++)
    printf("%50s ;   case %zu -> %s\n", "", i, place_label(view, line->table.items[i]));
}

static void print_heading(const struct view *view, const struct excerpt *excerpt) {
  const graft_block_info *info = &excerpt->block->info;
  graft_block index = excerpt->range.block;
  printf("  block %u: %s: %s, %" PRIu64 " bytes%s, aligned to %" PRIu64, index,
         object_label(view, info->object), input_place_label(view, (struct place){index, 0}),
         info->length, info->content || !info->length ? "" : " of zeros", info->alignment);
  if (!is_live(view, index))
    printf(", dead");
  else if (has_addresses(view))
    printf(", at 0x%" PRIx64, info->address);
  if (info->flags & GRAFT_BLOCK_RETAINED)
    printf(", retained");
  if (info->owner != GRAFT_NONE)
    printf(", lives with block %u", info->owner);
  putchar('\n');
}

/* Prints the symbols up to and at `offset`, and returns the next. */
static const graft_symbol *print_symbols(const struct view *view, const struct excerpt *excerpt,
                                         const graft_symbol *next, uint64_t offset) {
  for (; next != excerpt->symbols_end && view->symbols[*next].offset <= offset; next++)
    print_symbol(view, *next);
  return next;
}

static void print_excerpt(const struct view *view, const struct excerpt *excerpt) {
  print_heading(view, excerpt);
  const graft_symbol *symbol = excerpt->symbols;
  for (size_t i = 0; i < excerpt->lines.count; i++) {
    symbol = print_symbols(view, excerpt, symbol, excerpt->lines.items[i].offset);
    print_line(view, &excerpt->lines.items[i]);
  }
  for (const graft_edge *edge = excerpt->edges; edge < excerpt->edges_end; edge++) {
    symbol = print_symbols(view, excerpt, symbol, edge->offset);
    if (!excerpt->lines.count || edge->kind == GRAFT_EDGE_KEEP_ALIVE)
      print_edge(view, edge);
  }
  print_symbols(view, excerpt, symbol, UINT64_MAX);
}

static void print_section(const struct view *view, const graft_section_info *section) {
  printf("\nsection %s: %s", printable(section->name), protection_names[section->protection]);
  if (has_addresses(view))
    printf(", %" PRIu64 " bytes, at 0x%" PRIx64, section->length, section->address);
  putchar('\n');
}

void print_text(const struct dump *dump) {
  const struct view *view = dump->view;
  printf("%s graph at %s\n", machine_name(view), pass_point_names[view->point]);
  graft_section section = GRAFT_NONE;
  for (size_t i = 0; i < dump->excerpts.count; i++) {
    const struct excerpt *excerpt = &dump->excerpts.items[i];
    if (excerpt->block->info.section != section) {
      section = excerpt->block->info.section;
      print_section(view, &view->sections[section]);
    }
    print_excerpt(view, excerpt);
  }
  if (dump->others.count)
    puts("\nsymbols in no block");
  for (size_t i = 0; i < dump->others.count; i++) {
    const graft_symbol_info *symbol = &view->symbols[dump->others.items[i]];
    printf("  %s: %s,", symbol_label(view, dump->others.items[i], 0),
           symbol_kind_names[symbol->kind]);
    print_symbol_traits(symbol);
    if (has_address(view, dump->others.items[i]))
      printf(", at 0x%" PRIx64, symbol->address);
    putchar('\n');
  }
}
