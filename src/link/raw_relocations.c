/* Applying the relocations that have no edge; see graph/raw_relocations.h. */
#include "format/elf/machine.h"
#include "graph/builder.h"
#include "graph/describe.h"
#include "link/fixup.h"
#include "link/steps.h"

/* What a record must stay within. The reader has checked that, but the records are read again here,
 * and an input may be a mapped file that another process is overwriting. */
struct bounds {
  uint64_t end_of_offsets;
  const graft_symbol *targets;
  uint32_t symbol_count;
};

static inline struct bounds bounds_of(const graft_graph *graph, const struct block *block) {
  const struct object *object = &graph->objects.items[block->object];
  return (struct bounds){block->size - (sizeof(uint32_t) - 1), object->symbols,
                         object->symbol_count};
}

static inline bool is_within(struct bounds bounds, struct rela record) {
  return LIKELY(record.offset < bounds.end_of_offsets) &&
         LIKELY(record.symbol < bounds.symbol_count) &&
         LIKELY(bounds.targets[record.symbol] != GRAFT_NONE);
}

__attribute__((cold)) static bool fail_changed(graft_graph *graph, graft_block index) {
  graph_fail_in(graph, GRAFT_ERROR_MALFORMED, graph->blocks.items[index].object,
                "changed while it was being linked");
  error_hint(&graph->error, "replace such a file by renaming");
  return false;
}

__attribute__((cold, noinline)) static bool make_edge(graft_graph *graph, graft_block index,
                                                      const uint8_t *at, struct edge *edge) {
  const struct elf_machine *machine = elf_machine_of(graph->arch);
  const struct block *block = &graph->blocks.items[index];
  struct bounds bounds = bounds_of(graph, block);
  struct rela record = rela_at(at);
  if (!is_within(bounds, record) ||
      (record.type != machine->call_type && record.type != machine->delta_type))
    return fail_changed(graph, index);
  *edge = (struct edge){(uint32_t)record.offset, machine->kind_of_type[record.type],
                        bounds.targets[record.symbol], (int64_t)record.addend};
  return true;
}

__attribute__((cold)) bool convert_raw_relocations(graft_graph *graph) {
  for (; GRAFT_FAST_PATHS && graph->raw_relocations.count; graph->raw_relocations.count--) {
    const struct raw_relocations *raw =
        &graph->raw_relocations.items[graph->raw_relocations.count - 1];
    struct block *block = &graph->blocks.items[raw->block];
    uint32_t count = raw->record_of_edge[block->edge_count];
    struct edge *all = builder_edge_room(graph, count);
    if (!all)
      return false;
    for (uint32_t i = 0, kept = 0; i < count; i++) {
      if (i == raw->record_of_edge[kept])
        all[i] = block_edges(graph, block)[kept++];
      else if (!make_edge(graph, raw->block, raw->records + (size_t)i * RELA_BYTES, &all[i]))
        return false;
    }
    block->edge_count = 0;
    builder_commit_edges(graph, block, count);
  }
  return true;
}

/* Gives a record that is out of reach an edge after all, so that its fixup fails with the error
 * that any edge would get. The fixup can succeed only if the record has just changed. */
__attribute__((cold)) static bool fail_too_far(graft_graph *graph, graft_block index,
                                               const uint8_t *at, graft_symbol stub,
                                               uint8_t *memory) {
  struct edge_ref ref = {index, graph->blocks.items[index].edge_count};
  struct edge edge;
  if (!make_edge(graph, index, at, &edge))
    return false;
  if (stub != GRAFT_NONE)
    edge.target = stub;
  return graph_add_edge(graph, index, edge) && fix_up_edge(graph, ref, memory, NULL) &&
         fail_changed(graph, index);
}

bool write_with_raw_relocations(graft_graph *graph, const struct raw_relocations *raw,
                                uint8_t *memory, const struct layout *layout) {
  /* Copies, which no store to `memory` can alias. */
  const struct block block = graph->blocks.items[raw->block];
  const struct bounds bounds = bounds_of(graph, &block);
  const graft_symbol *stubs = layout->lowering->callable_stubs;
  const uint64_t *addresses = graph->addresses;
  struct gradual_copy copy = {memory, block.content, block.size, 0};
  const uint8_t *at = raw->records;
  for (struct edge_ref ref = {raw->block, 0};; ref.index++, at += RELA_BYTES) {
    const uint8_t *next_with_edge =
        raw->records + (size_t)raw->record_of_edge[ref.index] * RELA_BYTES;
    for (; at < next_with_edge; at += RELA_BYTES) {
      prefetch_ahead(at);
      struct rela record = rela_at(at);
      if (!is_within(bounds, record))
        return fail_changed(graph, ref.block);
      graft_symbol target = bounds.targets[record.symbol];
      uint64_t from_place = record.addend - block.address - record.offset;
      uint64_t value = addresses[target] + from_place;
      if (UNLIKELY(!fits_signed(value, 32))) {
        graft_symbol stub = stubs ? stubs[target] : GRAFT_NONE;
        if (stub == GRAFT_NONE || !fits_signed(addresses[stub] + from_place, 32))
          return fail_too_far(graph, ref.block, at, stub, memory);
        value = addresses[stub] + from_place;
      }
      copy_for_edge(&copy, record.offset);
      store32(memory + record.offset, (uint32_t)value);
    }
    if (ref.index == block.edge_count)
      break;
    copy_for_edge(&copy, edge_at(graph, ref)->offset);
    if (!fix_up_edge(graph, ref, memory, &layout->tls_runtime))
      return false;
  }
  copy_up_to(&copy, copy.size);
  return true;
}
