#include "session/exports.h"

/* A symbol that will get an entry in the table of exports. */
struct pick {
  uint32_t index;  /* in graph->names for an export, or else in graph->symbols */
  uint32_t length; /* of its name */
};

struct picks {
  VECTOR(struct pick) list;
  size_t text_bytes;
};

static uint32_t *slots_of(const struct exports *exports) {
  return (uint32_t *)(exports->entries + exports->total_count);
}

static char *text_of(const struct exports *exports) {
  return (char *)(slots_of(exports) + exports->mask + 1);
}

static void add_pick(struct picks *picks, size_t index, size_t length) {
  picks->list.items[picks->list.count++] = (struct pick){(uint32_t)index, (uint32_t)length};
  picks->text_bytes += length + 1;
}

static void pick_exports(const graft_graph *graph, struct picks *picks) {
  VECTOR_FOR_EACH (entry, &graph->names.entries)
    if (entry->symbol != GRAFT_NONE &&
        symbol_is_exported(graph, &graph->symbols.items[entry->symbol]))
      add_pick(picks, (size_t)(entry - graph->names.entries.items), entry->name.length);
}

static void pick_other_functions(const graft_graph *graph, struct picks *picks) {
  enum {
    NAMES_AHEAD = 16
  };
  const struct symbol *symbols = graph->symbols.items;
  struct pick *first = picks->list.items + picks->list.count;
  struct pick *end = first;
  VECTOR_FOR_EACH (symbol, &graph->symbols)
    if ((symbol->flags & GRAFT_SYMBOL_FUNCTION) && symbol->name &&
        is_live_definition(graph, symbol) && !flags_allow_export(symbol->flags))
      end++->index = (uint32_t)(symbol - symbols);
  /* No earlier step reads local names, so each would miss the cache. */
  for (const struct pick *pick = first; pick < end; pick++) {
    if (end - pick > NAMES_AHEAD)
      __builtin_prefetch(symbols[pick[NAMES_AHEAD].index].name);
    add_pick(picks, pick->index, strlen(symbols[pick->index].name));
  }
}

static void fill(struct exports *exports, const graft_graph *graph, const struct pick *picks) {
  uint32_t *slots = memset(slots_of(exports), 0, (exports->mask + (size_t)1) * sizeof *slots);
  char *text = text_of(exports);
  uint32_t used = 0;
  for (uint32_t i = 0; i < exports->total_count; i++) {
    const struct name_entry *entry =
        i < exports->count ? &graph->names.entries.items[picks[i].index] : NULL;
    graft_symbol index = entry ? entry->symbol : picks[i].index;
    const struct symbol *symbol = &graph->symbols.items[index];
    struct name name = entry ? entry->name : (struct name){symbol->name, picks[i].length, 0};
    prefetch_ahead(entry);
    prefetch_ahead(symbol);
    prefetch_ahead(&exports->entries[i]);
    exports->entries[i] =
        (struct export){graph->addresses[index], (uint32_t)min_u64(symbol->size, UINT32_MAX), used,
                        name.hash, symbol->flags};
    memcpy(text + used, name.text, name.length + 1);
    used += name.length + 1;
    if (!entry)
      continue;
    uint32_t at = name.hash;
    while (slots[at & exports->mask])
      at++;
    slots[at & exports->mask] = i + 1;
  }
}

struct exports *exports_build(graft_graph *graph, struct heap *heap, bool keep_local_names) {
  enum {
    MOST_WITHOUT_INDEX = 16
  };
  struct picks picks = {0};
  if (!VECTOR_RESERVE(graph->arena, &picks.list,
                      graph->names.entries.count +
                          (keep_local_names ? (size_t)graph->symbols.count : 0)))
    return NULL;
  pick_exports(graph, &picks);
  struct exports shape = {.count = picks.list.count, .mask = 1};
  if (keep_local_names)
    pick_other_functions(graph, &picks);
  if (picks.text_bytes > UINT32_MAX) {
    error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
              "the link's names pass graft's limit of 4 GiB");
    return NULL;
  }
  while (shape.mask < 2 * shape.count - 1 && shape.count)
    shape.mask = 2 * shape.mask + 1;
  shape.total_count = picks.list.count;
  shape.bytes = sizeof shape + shape.total_count * sizeof(struct export) +
                (shape.mask + (size_t)1) * sizeof(uint32_t) + picks.text_bytes;
  size_t index_offset = align_up(shape.bytes, sizeof(uint64_t));
  bool has_index = shape.total_count > MOST_WITHOUT_INDEX;
  if (has_index)
    shape.bytes = index_offset + shape.total_count * sizeof(struct address_item);
  struct exports *exports = heap_alloc(heap, shape.bytes, &graph->error);
  if (!exports)
    return NULL;
  heap_prefault(exports, index_offset);
  *exports = shape;
  if (has_index)
    exports->by_address = (void *)((char *)exports + index_offset);
  fill(exports, graph, picks.list.items);
  return exports;
}

void exports_free(struct exports *exports, struct heap *heap) {
  if (exports)
    heap_free(heap, exports, exports->bytes);
}

const char *export_name(const struct exports *exports, const struct export *entry) {
  return text_of(exports) + entry->name;
}

const struct export *exports_find(const struct exports *exports, struct name name) {
  const uint32_t *slots = slots_of(exports);
  for (uint32_t at = name.hash; slots[at & exports->mask]; at++) {
    const struct export *entry = &exports->entries[slots[at & exports->mask] - 1];
    if (entry->hash == name.hash && !strcmp(export_name(exports, entry), name.text))
      return entry;
  }
  return NULL;
}
