/* Addresses are hexadecimal strings, because many JSON readers keep only 53 bits of a number. */
#include "inspect/dump.h"

#ifndef GRAFT_HAVE_JANSSON

void print_json(const struct dump *dump) {
  fail("this build of graft cannot write JSON\n  install libjansson-dev, and build graft again");
}

#else

#include <inttypes.h>
#include <jansson.h>

#define JANSSON_FUNCTIONS(F)                                                                       \
  F(json_set_alloc_funcs)                                                                          \
  F(json_pack)                                                                                     \
  F(json_string)                                                                                   \
  F(json_integer)                                                                                  \
  F(json_array)                                                                                    \
  F(json_array_append_new)                                                                         \
  F(json_dumpf)

static struct {
  JANSSON_FUNCTIONS(DECLARE_OPTIONAL_FUNCTION)
} jansson;

static void *allocate_bytes(size_t size) {
  return allocate(size, 1);
}

static void keep_until_exit(void *memory) {
}

/* With the command's allocator, no call fails for want of memory. */
static void open_jansson(void) {
  void *library = require_library("libjansson.so.4", "writing JSON");
#define BIND(name) *(void **)&jansson.name = require_function(library, #name);
  JANSSON_FUNCTIONS(BIND)
  jansson.json_set_alloc_funcs(allocate_bytes, keep_until_exit);
}

/* These give NULL for nothing, which json_pack's "o?" writes as null. */
static json_t *name_value(const char *name) {
  json_t *value = jansson.json_string(name);
  return value || !name ? value : jansson.json_string(printable(name));
}

static json_t *index_value(uint32_t index) {
  return index == GRAFT_NONE ? NULL : jansson.json_integer(index);
}

static json_t *address_value(bool is_known, uint64_t address) {
  return is_known ? jansson.json_string(format_text("0x%" PRIx64, address)) : NULL;
}

static json_t *symbol_value(const struct view *view, graft_symbol index) {
  const graft_symbol_info *symbol = &view->symbols[index];
  json_t *flags = jansson.json_array();
  word_list names = symbol_flag_names(symbol->flags);
  for (size_t i = 0; i < names.count; i++)
    jansson.json_array_append_new(flags, name_value(names.items[i]));
  return jansson.json_pack("{s:i, s:o?, s:s, s:o, s:o?, s:I, s:I, s:o?}", "id", (int)index, "name",
                           name_value(symbol->name), "kind", symbol_kind_names[symbol->kind],
                           "flags", flags, "block", index_value(symbol->block), "offset",
                           (json_int_t)symbol->offset, "size", (json_int_t)symbol->length,
                           "address", address_value(has_address(view, index), symbol->address));
}

static json_t *edge_value(const struct view *view, const graft_edge *edge) {
  return jansson.json_pack("{s:I, s:s, s:i, s:s, s:I}", "offset", (json_int_t)edge->offset, "kind",
                           graft_edge_kind_name(view->graph, edge->kind), "target",
                           (int)edge->target, "label", edge_target_label(view, edge->target),
                           "addend", (json_int_t)edge->addend);
}

static json_t *line_value(const struct view *view, const struct line *line) {
  json_t *table = line->table.count ? jansson.json_array() : NULL;
  for (size_t i = 0; i < line->table.count; i++)
    jansson.json_array_append_new(table, name_value(place_label(view, line->table.items[i])));
  return jansson.json_pack("{s:I, s:i, s:s, s:s*, s:o*}", "offset", (json_int_t)line->offset,
                           "size", (int)line->length, "text", line->text, "note", line->note,
                           "jump_table", table);
}

static json_t *block_value(const struct view *view, const struct excerpt *excerpt) {
  const graft_block_info *info = &excerpt->block->info;
  bool live = is_live(view, excerpt->range.block);
  json_t *edges = jansson.json_array();
  for (const graft_edge *edge = excerpt->edges; edge < excerpt->edges_end; edge++)
    jansson.json_array_append_new(edges, edge_value(view, edge));
  json_t *lines = excerpt->lines.count ? jansson.json_array() : NULL;
  for (size_t i = 0; i < excerpt->lines.count; i++)
    jansson.json_array_append_new(lines, line_value(view, &excerpt->lines.items[i]));
  return jansson.json_pack(
      "{s:i, s:i, s:o?, s:o?, s:I, s:I, s:I, s:o?, s:b, s:b, s:b, s:o?, s:o, s:o*}", "id",
      (int)excerpt->range.block, "section", (int)info->section, "object", index_value(info->object),
      "input_section", name_value(info->input_section), "input_offset",
      (json_int_t)info->input_offset, "size", (json_int_t)info->length, "alignment",
      (json_int_t)info->alignment, "address",
      address_value(live && has_addresses(view), info->address), "zero_fill", !info->content,
      "live", live, "retained", !!(info->flags & GRAFT_BLOCK_RETAINED), "owner",
      index_value(info->owner), "edges", edges, "instructions", lines);
}

static json_t *objects_value(const struct view *view) {
  json_t *objects = jansson.json_array();
  for (graft_object i = 0; i < view->object_count; i++) {
    const graft_object_info *object = &view->objects[i];
    bool is_pulled = object->pulled_for != GRAFT_NONE;
    jansson.json_array_append_new(
        objects,
        jansson.json_pack("{s:i, s:o, s:o?, s:o?}", "id", (int)i, "name", name_value(object->name),
                          "pulled_for",
                          name_value(is_pulled ? view->symbols[object->pulled_for].name : NULL),
                          "pulled_by", index_value(object->pulled_by)));
  }
  return objects;
}

static json_t *sections_value(const struct view *view) {
  json_t *sections = jansson.json_array();
  for (graft_section i = 0; i < view->section_count; i++) {
    const graft_section_info *section = &view->sections[i];
    jansson.json_array_append_new(
        sections, jansson.json_pack("{s:i, s:o, s:s, s:o?, s:I}", "id", (int)i, "name",
                                    name_value(section->name), "protection",
                                    protection_names[section->protection], "address",
                                    address_value(has_addresses(view), section->address), "size",
                                    (json_int_t)section->length));
  }
  return sections;
}

/* Those that are shown, and every one that an edge leads to. */
static json_t *symbols_value(const struct dump *dump) {
  bool *is_listed = allocate(dump->view->symbol_count, sizeof *is_listed);
  for (size_t i = 0; i < dump->others.count; i++)
    is_listed[dump->others.items[i]] = true;
  for (size_t i = 0; i < dump->excerpts.count; i++) {
    const struct excerpt *excerpt = &dump->excerpts.items[i];
    for (const graft_symbol *symbol = excerpt->symbols; symbol != excerpt->symbols_end; symbol++)
      is_listed[*symbol] = true;
    for (const graft_edge *edge = excerpt->edges; edge < excerpt->edges_end; edge++)
      is_listed[edge->target] = true;
  }
  json_t *symbols = jansson.json_array();
  for (graft_symbol i = 0; i < dump->view->symbol_count; i++)
    if (is_listed[i])
      jansson.json_array_append_new(symbols, symbol_value(dump->view, i));
  return symbols;
}

void print_json(const struct dump *dump) {
  open_jansson();
  const struct view *view = dump->view;
  json_t *blocks = jansson.json_array();
  for (size_t i = 0; i < dump->excerpts.count; i++)
    jansson.json_array_append_new(blocks, block_value(view, &dump->excerpts.items[i]));
  json_t *graph =
      jansson.json_pack("{s:s, s:s, s:o, s:o, s:o, s:o}", "machine", machine_name(view), "point",
                        pass_point_names[view->point], "objects", objects_value(view), "sections",
                        sections_value(view), "blocks", blocks, "symbols", symbols_value(dump));
  if (jansson.json_dumpf(graph, stdout, JSON_INDENT(1) | JSON_ENSURE_ASCII) != 0)
    fail("cannot write the graph to standard output");
  putchar('\n');
}

#endif
