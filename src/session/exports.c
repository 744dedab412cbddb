/* The table is built in two passes: one picks its symbols and measures their names, and one copies
 * them. A large link cuts both into parts, for its threads. */
#include "session/exports.h"

#include "base/parallel.h"

/* A symbol that will get an entry in the table of exports. */
struct pick {
  uint32_t index;  /* in graph->names for an export, or else in graph->symbols */
  uint32_t length; /* of its name */
};

struct part {
  uint32_t first, end; /* in graph->names or in graph->symbols, as for a pick */
  bool is_exported;
  struct pick *picks; /* with room for all of those */
  uint32_t count;
  size_t text_bytes;
  uint32_t first_entry, first_byte; /* its place in the table */
};

struct builder {
  const graft_graph *graph;
  struct part *parts;
  uint32_t part_count;
  struct exports *exports;
};

/* Buckets and successors hold one more than the index of an entry, or zero at a chain's end. */
static uint32_t *buckets_of(const struct exports *exports) {
  return (uint32_t *)(exports->entries + exports->total_count);
}

static uint32_t *successors_of(const struct exports *exports) {
  return buckets_of(exports) + exports->mask + 1;
}

static char *text_of(const struct exports *exports) {
  return (char *)(successors_of(exports) + exports->count);
}

/* Cuts `count` names or symbols into at most `most` parts. */
static bool add_parts(struct builder *builder, uint32_t count, uint32_t most, bool is_exported) {
  struct pick *picks = arena_alloc(builder->graph->arena, count * sizeof *picks);
  for (uint32_t first = 0, step = count / most + 1; picks && first < count; first += step)
    builder->parts[builder->part_count++] = (struct part){
        first, (uint32_t)min_u64(first + step, count), is_exported, .picks = picks + first};
  return picks != NULL;
}

static void add_pick(struct part *part, uint32_t index, size_t length) {
  part->picks[part->count++] = (struct pick){index, (uint32_t)length};
  part->text_bytes += length + 1;
}

static void pick_exports(const graft_graph *graph, struct part *part) {
  for (uint32_t i = part->first; i < part->end; i++) {
    const struct name_entry *entry = &graph->names.entries.items[i];
    if (entry->symbol != GRAFT_NONE &&
        symbol_is_exported(graph, &graph->symbols.items[entry->symbol]))
      add_pick(part, i, entry->name.length);
  }
}

__attribute__((noinline)) static void pick_other_functions(const graft_graph *graph,
                                                           struct part *part) {
  const struct symbol *symbols = graph->symbols.items;
  struct pick *end = part->picks;
  for (uint32_t i = part->first; i < part->end; i++) {
    const struct symbol *symbol = &symbols[i];
    if ((symbol->flags & GRAFT_SYMBOL_FUNCTION) && symbol->name &&
        is_live_definition(graph, symbol) && !flags_allow_export(symbol->flags))
      end++->index = i;
  }
  /* No earlier step reads local names, so each would miss the cache. */
  for (const struct pick *pick = part->picks; pick < end; pick++) {
    if (end - pick > NAMES_AHEAD)
      __builtin_prefetch(symbols[pick[NAMES_AHEAD].index].name);
    add_pick(part, pick->index, strlen(symbols[pick->index].name));
  }
}

static void pick_part(void *context, struct portion portion) {
  const struct builder *builder = context;
  struct part part = builder->parts[portion.number]; /* a copy, since its neighbours share a line */
  if (part.is_exported)
    pick_exports(builder->graph, &part);
  else
    pick_other_functions(builder->graph, &part);
  builder->parts[portion.number] = part;
}

static void fill_part(void *context, struct portion portion) {
  const struct builder *builder = context;
  const graft_graph *graph = builder->graph;
  const struct part part = builder->parts[portion.number];
  struct export *next = builder->exports->entries + part.first_entry;
  char *text = text_of(builder->exports);
  uint32_t used = part.first_byte;
  for (const struct pick *pick = part.picks; pick < part.picks + part.count; pick++) {
    const struct name_entry *entry =
        part.is_exported ? &graph->names.entries.items[pick->index] : NULL;
    graft_symbol index = entry ? entry->symbol : pick->index;
    const struct symbol *symbol = &graph->symbols.items[index];
    struct name name = entry ? entry->name : (struct name){symbol->name, pick->length, 0};
    graph_prefetch_ahead(graph, entry);
    graph_prefetch_ahead(graph, symbol);
    graph_prefetch_ahead(graph, next);
    *next++ = (struct export){graph->addresses[index], (uint32_t)min_u64(symbol->size, UINT32_MAX),
                              used, name.hash, symbol->flags};
    memcpy(text + used, name.text, name.length + 1);
    used += name.length + 1;
  }
}

/* Chains, unlike probes for a free slot, are built with no branch to mispredict. */
static void chain_entries(struct exports *exports) {
  uint32_t mask = exports->mask, *successors = successors_of(exports);
  uint32_t *buckets = memset(buckets_of(exports), 0, (mask + (size_t)1) * sizeof *buckets);
  for (uint32_t i = exports->count; i > 0; i--) {
    uint32_t *bucket = &buckets[exports->entries[i - 1].hash & mask];
    successors[i - 1] = *bucket;
    *bucket = i;
  }
}

static bool is_worth_keeping(size_t bytes) {
  return bytes >= 1024 && bytes <= 256 << 10;
}

static void release(struct exports *exports, struct heap *heap) {
  if (exports)
    heap_free(heap, exports, exports->bytes);
}

void exports_free(struct exports *exports, struct exports_heap *memory) {
  if (exports && UNLIKELY(is_worth_keeping(exports->bytes)) && !memory->heap->limit)
    exports = atomic_exchange(&memory->spare, exports);
  release(exports, memory->heap);
}

void exports_free_spare(struct exports_heap *memory) {
  release(atomic_exchange(&memory->spare, NULL), memory->heap);
}

/* May raise *bytes to the size of the spare table. */
static struct exports *take_memory(struct exports_heap *memory, size_t *bytes,
                                   graft_error **error) {
  struct exports *spare =
      UNLIKELY(is_worth_keeping(*bytes)) ? atomic_exchange(&memory->spare, NULL) : NULL;
  if (spare && spare->bytes >= *bytes && spare->bytes / 2 <= *bytes) {
    *bytes = spare->bytes;
    return spare;
  }
  release(spare, memory->heap);
  return heap_alloc(memory->heap, *bytes, error);
}

static struct exports *allocate_table(graft_graph *graph, struct exports_heap *memory,
                                      uint32_t count, uint32_t total_count, size_t text_bytes) {
  enum {
    MOST_WITHOUT_INDEX = 16
  };
  if (text_bytes > UINT32_MAX) {
    error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
              "the link's names pass graft's limit of 4 GiB");
    return NULL;
  }
  struct exports shape = {.count = count, .total_count = total_count};
  while (shape.mask + (uint64_t)1 < count)
    shape.mask = 2 * shape.mask + 1;
  shape.bytes = sizeof shape + shape.total_count * sizeof(struct export) +
                (shape.mask + (size_t)1 + count) * sizeof(uint32_t) + text_bytes;
  size_t index_offset = align_up(shape.bytes, sizeof(uint64_t));
  bool has_index = shape.total_count > MOST_WITHOUT_INDEX;
  if (has_index)
    shape.bytes = index_offset + shape.total_count * sizeof(struct address_item);
  struct exports *exports = take_memory(memory, &shape.bytes, &graph->error);
  if (!exports)
    return NULL;
  heap_prefault(graph->workers, exports, index_offset);
  *exports = shape;
  if (UNLIKELY(has_index))
    exports->by_address = (void *)((char *)exports + index_offset);
  return exports;
}

struct exports *exports_build(graft_graph *graph, struct exports_heap *memory,
                              bool keep_local_names) {
  uint32_t most = graph->workers ? MOST_THREADS : 1;
  struct builder builder = {graph,
                            .parts = arena_alloc(graph->arena, sizeof(struct part) * 2 * most)};
  if (!builder.parts || !add_parts(&builder, graph->names.entries.count, most, true) ||
      (keep_local_names && !add_parts(&builder, graph->symbols.count, most, false)))
    return NULL;
  parallel_for(graph->workers, builder.part_count, 1, pick_part, &builder);
  uint32_t count = 0;
  uint32_t total_count = 0;
  size_t text_bytes = 0;
  for (struct part *part = builder.parts; part < builder.parts + builder.part_count; part++) {
    part->first_entry = total_count;
    part->first_byte = (uint32_t)text_bytes;
    count += part->is_exported ? part->count : 0;
    total_count += part->count;
    text_bytes += part->text_bytes;
  }
  builder.exports = allocate_table(graph, memory, count, total_count, text_bytes);
  if (!builder.exports)
    return NULL;
  parallel_for(graph->workers, builder.part_count, 1, fill_part, &builder);
  chain_entries(builder.exports);
  return builder.exports;
}

const char *export_name(const struct exports *exports, const struct export *entry) {
  return text_of(exports) + entry->name;
}

const struct export *exports_find(const struct exports *exports, struct name name) {
  const uint32_t *successors = successors_of(exports);
  for (uint32_t at = buckets_of(exports)[name.hash & exports->mask]; at; at = successors[at - 1]) {
    const struct export *entry = &exports->entries[at - 1];
    if (entry->hash == name.hash && !strcmp(export_name(exports, entry), name.text))
      return entry;
  }
  return NULL;
}
