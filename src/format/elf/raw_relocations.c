/* Choosing which relocations of a long block of code stay raw; see graph/raw_relocations.h. */
#include "format/elf/elf.h"

#include "graph/builder.h"

/* A symbol's standing is how much is known of it. A record's demand is the lowest standing at which
 * the record can stay raw, so one comparison decides. The demand is that of the record's type, plus
 * one if its addend is not a direct call's. */
enum {
  STANDING_UNKNOWN = 0,
  STANDING_CALLED = 1,  /* an earlier direct call in the block has an edge */
  STANDING_SETTLED = 3, /* a strong definition, which nothing can override */

  DEMAND_OF_CALL = STANDING_CALLED,
  DEMAND_OF_DELTA = STANDING_SETTLED - 1,
  DEMAND_OF_OTHER = STANDING_SETTLED + 1,
};

/* What the loop over the records reads. */
struct scan {
  const uint8_t *records;
  size_t count;
  uint64_t end_of_offsets; /* a 32-bit field fits at any offset below this */
  uint64_t call_addend;
  uint64_t symbol_count;
  uint8_t *standings;              /* by ELF symbol index */
  uint8_t demands[RAW_TYPE_LIMIT]; /* by relocation type */
};

static inline bool is_settled(const struct symbol *symbol) {
  return (symbol->kind == GRAFT_SYMBOL_DEFINED) &
         !(symbol->flags & (SYMBOL_OVERRIDABLE | GRAFT_SYMBOL_THREAD_LOCAL));
}

static uint8_t *find_standings(const struct elf_reader *reader) {
  /* Copies, which no store below can alias. */
  const struct symbol *symbols = reader->graph->symbols.items;
  const graft_symbol *targets = reader->symbols;
  size_t count = reader->symbol_count;
  uint8_t *standings = arena_alloc(reader->graph->arena, count);
  graft_symbol plain_locals = reader->graph->plain_locals;
  for (size_t i = 0; standings && i < count; i++) {
    graft_symbol target = targets[i];
    bool is_known =
        LIKELY(target < plain_locals) || (target != GRAFT_NONE && is_settled(&symbols[target]));
    standings[i] = is_known ? STANDING_SETTLED : STANDING_UNKNOWN;
  }
  return standings;
}

/* False if the record needs an edge or is faulty. */
static inline bool can_stay_raw(const struct scan *scan, const uint8_t *at) {
  struct rela record = rela_at(at);
  if (UNLIKELY(record.type >= COUNT_OF(scan->demands)) ||
      UNLIKELY(record.symbol >= scan->symbol_count) ||
      UNLIKELY(record.offset >= scan->end_of_offsets))
    return false;
  unsigned demand = scan->demands[record.type] + (record.addend != scan->call_addend);
  return LIKELY(demand <= scan->standings[record.symbol]);
}

/* Returns the first record from `index` on that cannot stay raw, or else their count. */
__attribute__((noinline)) static size_t skip_raw(const struct scan *scan, size_t index) {
  const struct scan in = *scan; /* a copy, which stays in registers */
  const uint8_t *at = in.records + index * RELA_BYTES;
  const uint8_t *last = in.records + (in.count - 1) * RELA_BYTES;
  for (; at < last; at += 2 * (size_t)RELA_BYTES) {
    prefetch_ahead(at);
    if (!can_stay_raw(&in, at) || !can_stay_raw(&in, at + RELA_BYTES))
      break;
  }
  return (size_t)(at - in.records) / RELA_BYTES + (at <= last && can_stay_raw(&in, at));
}

/* With more edges than this, the block is faster to link with no raw relocations. An edge among
 * raw relocations costs several times as much as an edge among other edges. */
static size_t most_edges_among(size_t records) {
  return 64 + records / 16;
}

enum raw_reading elf_read_raw_relocations(struct elf_reader *reader, graft_block index,
                                          struct bytes records) {
  graft_graph *graph = reader->graph;
  const struct elf_machine *machine = reader->machine;
  struct scan scan = {records.data,
                      records.size / RELA_BYTES,
                      graph->blocks.items[index].size - (sizeof(uint32_t) - 1),
                      machine->arch->pc_addend,
                      reader->symbol_count,
                      .standings = find_standings(reader)};
  memset(scan.demands, DEMAND_OF_OTHER, sizeof scan.demands);
  scan.demands[machine->call_type] = DEMAND_OF_CALL;
  scan.demands[machine->delta_type] = DEMAND_OF_DELTA;
  size_t room = most_edges_among(scan.count) + 1;
  uint32_t *record_of_edge = arena_alloc(graph->arena, room * sizeof *record_of_edge);
  struct edge *edges = builder_edge_room(graph, room);
  if (!scan.standings || !record_of_edge || !edges)
    return RAW_FAILED;

  uint32_t count = 0;
  /* The first record always gets an edge, because that is how elf_read_relocations notices a second
   * relocation section for the block. */
  for (size_t i = 0; i < scan.count; i = skip_raw(&scan, i + 1)) {
    if (count >= most_edges_among(i))
      return RAW_DECLINED;
    const uint8_t *at = records.data + i * RELA_BYTES;
    if (!elf_convert_record(reader, index, at, &edges[count]))
      return RAW_FAILED;
    record_of_edge[count++] = (uint32_t)i;
    struct rela record = rela_at(at);
    if (record.type == machine->call_type && record.addend == scan.call_addend &&
        record.symbol < scan.symbol_count && reader->symbols[record.symbol] != GRAFT_NONE &&
        scan.standings[record.symbol] == STANDING_UNKNOWN)
      scan.standings[record.symbol] = STANDING_CALLED;
  }
  record_of_edge[count] = (uint32_t)scan.count;
  builder_commit_edges(graph, &graph->blocks.items[index], count);
  return VECTOR_PUSH(graph->arena, &graph->raw_relocations,
                     (struct raw_relocations){records.data, record_of_edge, index})
             ? RAW_READ
             : RAW_FAILED;
}
