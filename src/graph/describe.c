#include "graph/describe.h"

#include <inttypes.h>

const char *graph_object_name(const graft_graph *graph, graft_object object) {
  return object == GRAFT_NONE ? "<graph>" : graph->objects.items[object].name;
}

const char *graph_symbol_label(const graft_graph *graph, graft_symbol index) {
  const struct symbol *symbol = &graph->symbols.items[index];
  if (symbol->name)
    return symbol->name;
  if (symbol->kind == GRAFT_SYMBOL_DEFINED)
    return graph->blocks.items[symbol->place].input_name;
  return "<absolute>";
}

/* The nearest named symbol at or before the place, unless its size shows that it ends sooner. */
static const struct symbol *enclosing_symbol(const graft_graph *graph, graft_block block,
                                             uint64_t offset) {
  const struct symbol *best = NULL;
  VECTOR_FOR_EACH (symbol, &graph->symbols) {
    if (symbol->kind != GRAFT_SYMBOL_DEFINED || symbol->place != block || !symbol->name ||
        symbol->value > offset || (symbol->size && offset - symbol->value >= symbol->size))
      continue;
    if (!best || symbol->value >= best->value)
      best = symbol;
  }
  return best;
}

void graph_append_place(graft_graph *graph, graft_block index, uint64_t offset) {
  const struct block *block = &graph->blocks.items[index];
  error_append(&graph->error, "%s: %s+0x%" PRIx64, graph_object_name(graph, block->object),
               block->input_name, block->input_offset + offset);
  const struct symbol *symbol = enclosing_symbol(graph, index, offset);
  if (symbol)
    error_append(&graph->error, " in '%s'", symbol->name);
}

bool graph_fail_in(graft_graph *graph, graft_error_kind kind, graft_object object,
                   const char *format, ...) {
  if (graph->error)
    return false;
  error_set(&graph->error, kind, "%s: ", graph_object_name(graph, object));
  va_list arguments;
  va_start(arguments, format);
  error_append_list(&graph->error, format, arguments);
  va_end(arguments);
  return false;
}

bool graph_fail_at(graft_graph *graph, graft_error_kind kind, graft_block block, uint64_t offset,
                   const char *format, ...) {
  if (graph->error)
    return false;
  error_set(&graph->error, kind, "%s", "");
  graph_append_place(graph, block, offset);
  error_append(&graph->error, ": ");
  va_list arguments;
  va_start(arguments, format);
  error_append_list(&graph->error, format, arguments);
  va_end(arguments);
  return false;
}
