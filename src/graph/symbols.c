/* Symbols, and the rules by which those of one name become one. */
#include "graph/builder.h"
#include "graph/describe.h"

bool graph_reserve_symbols(graft_graph *graph, size_t extra) {
  if (extra > MAX_SYMBOLS - graph->symbols.count)
    return error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
                     "the link has more than %u symbols, which is graft's limit", MAX_SYMBOLS);
  if (!VECTOR_RESERVE(graph->arena, &graph->symbols, extra))
    return false;
  /* So that a check for room is also a check of the limit. */
  graph->symbols.capacity = (uint32_t)min_u64(graph->symbols.capacity, MAX_SYMBOLS);
  return true;
}

graft_symbol graph_add_local(graft_graph *graph, struct symbol symbol) {
  return builder_add_local(graph, symbol);
}

graft_symbol graph_add_anonymous(graft_graph *graph, graft_block block, uint64_t offset) {
  return builder_add_local(
      graph, (struct symbol){.kind = GRAFT_SYMBOL_DEFINED, .place = block, .value = offset});
}

enum strength {
  REFERENCE,
  WEAK_DEFINITION,
  COMMON_DEFINITION,
  STRONG_DEFINITION
};

static enum strength strength_of(const struct symbol *symbol) {
  if (symbol->kind == GRAFT_SYMBOL_UNDEFINED || symbol->kind == GRAFT_SYMBOL_IMPORTED)
    return REFERENCE;
  if (symbol->kind == SYMBOL_COMMON)
    return COMMON_DEFINITION;
  return symbol->flags & SYMBOL_OVERRIDABLE ? WEAK_DEFINITION : STRONG_DEFINITION;
}

__attribute__((noinline)) static bool
merge_definitions(graft_graph *graph, const struct name_entry *entry, struct symbol *present,
                  const struct symbol *other, graft_object object) {
  if (present->kind == SYMBOL_COMMON) {
    present->size = max_u64(present->size, other->size);
    present->value = max_u64(present->value, other->value);
    if (other->place == SECTION_BSS)
      present->place = SECTION_BSS;
    return true;
  }
  if (graph->allows_duplicates)
    return true;
  if (present->kind == GRAFT_SYMBOL_ABSOLUTE && other->kind == GRAFT_SYMBOL_ABSOLUTE &&
      present->value == other->value)
    return true;
  graph_fail_in(graph, GRAFT_ERROR_DUPLICATE, object, "duplicate symbol '%s', also defined in %s",
                present->name, graph_object_name(graph, entry->object));
  return error_hint(&graph->error, "remove one definition, or make it static or weak");
}

/* Notes when an external is used under a second ABI, for link/abis.c to sort out. If it is already
 * bound under a foreign ABI, it stays so for its users and gives its name up to a new symbol. */
__attribute__((noinline)) static void compare_abis(graft_graph *graph, struct name_entry *entry,
                                                   const struct symbol *symbol) {
  struct symbol *present = &graph->symbols.items[entry->symbol];
  if (strength_of(present) != REFERENCE || !((present->flags ^ symbol->flags) & SYMBOL_ABI_BITS))
    return;
  if (present->kind == GRAFT_SYMBOL_IMPORTED && (present->flags & SYMBOL_ABI_BITS)) {
    present->flags &= ~GRAFT_SYMBOL_GLOBAL;
    entry->symbol = GRAFT_NONE;
    return;
  }
  present->flags = (present->flags & ~SYMBOL_ABI_BITS) | SYMBOL_MANY_ABIS;
  graph->has_many_abis = true;
}

graft_symbol graph_merge_global(graft_graph *graph, uint32_t name, struct symbol symbol,
                                graft_object object) {
  enum {
    STICKY_FLAGS = GRAFT_SYMBOL_HIDDEN | GRAFT_SYMBOL_ROOT | SYMBOL_OWN_CONVENTION
  };
  struct name_entry *entry = &graph->names.entries.items[name];
  symbol.name = entry->name.text;
  symbol.flags |= GRAFT_SYMBOL_GLOBAL;
  bool became_wanted = symbol_is_wanted(&symbol);

  if (UNLIKELY(graph->foreign_abis) && entry->symbol != GRAFT_NONE &&
      symbol.kind == GRAFT_SYMBOL_UNDEFINED)
    compare_abis(graph, entry, &symbol);

  if (LIKELY(entry->symbol == GRAFT_NONE)) {
    entry->symbol = graph_add_local(graph, symbol);
    entry->object = object;
  } else {
    struct symbol *present = &graph->symbols.items[entry->symbol];
    uint16_t sticky = (present->flags | symbol.flags) & STICKY_FLAGS;
    enum strength ours = strength_of(present);
    enum strength theirs = strength_of(&symbol);
    if (theirs > ours) {
      *present = symbol;
      entry->object = object;
    } else if (ours == REFERENCE) {
      became_wanted = became_wanted && (present->flags & GRAFT_SYMBOL_WEAK);
      if (present->kind == GRAFT_SYMBOL_UNDEFINED) /* an import has its area, or has none */
        present->flags |= symbol.flags & GRAFT_SYMBOL_THREAD_LOCAL;
      if (became_wanted) {
        present->flags &= ~GRAFT_SYMBOL_WEAK;
        entry->object = object;
      }
    } else {
      became_wanted = false;
      if (theirs == ours && ours != WEAK_DEFINITION &&
          !merge_definitions(graph, entry, present, &symbol, object))
        return GRAFT_NONE;
    }
    present->flags |= sticky;
  }

  if (became_wanted && !VECTOR_PUSH(graph->arena, &graph->wanted_names, name))
    return GRAFT_NONE;
  return entry->symbol;
}

graft_symbol graph_add_global(graft_graph *graph, struct symbol symbol, graft_object object) {
  uint32_t name = names_enter(&graph->names, graph->arena, name_of(symbol.name));
  return name == GRAFT_NONE ? GRAFT_NONE : graph_merge_global(graph, name, symbol, object);
}

graft_symbol graph_find_global(const graft_graph *graph, const char *name) {
  uint32_t index = names_find(&graph->names, name_of(name));
  return index == GRAFT_NONE ? GRAFT_NONE : graph->names.entries.items[index].symbol;
}
