/* Relaxing: once addresses are known, a reference whose real target is within 2 GB skips the GOT
 * slot or stub that was made for it. The slot or stub stays, unused. */
#include "arch/x86_64/x86_64.h"

/* The single edge of the slot or stub at `index`, or NULL if it is none, or a pass has changed it.
 */
static const struct edge *edge_behind(const graft_graph *graph, graft_symbol index,
                                      graft_section section, graft_edge_kind kind) {
  const struct symbol *symbol = &graph->symbols.items[index];
  if (symbol->kind != GRAFT_SYMBOL_DEFINED || symbol->value)
    return NULL;
  const struct block *block = &graph->blocks.items[symbol->place];
  if (block->section != section || block->edge_count != 1)
    return NULL;
  const struct edge *behind = block_edges(graph, block);
  return behind->kind == kind ? behind : NULL;
}

/* Where a slot or stub leads. */
struct shortcut {
  uint32_t replaces; /* the kind of the edges that can take it */
  graft_symbol target;
  int64_t addend;
  uint64_t value; /* the target's address plus the addend */
};

static struct shortcut shortcut_past(const graft_graph *graph, graft_symbol entry) {
  const struct edge *jump = edge_behind(graph, entry, SECTION_STUBS, GRAFT_EDGE_DELTA32);
  bool is_stub = jump && jump->addend == END_OF_FIELD;
  const struct edge *slot =
      edge_behind(graph, is_stub ? jump->target : entry, SECTION_GOT, GRAFT_EDGE_POINTER64);
  if (!slot)
    return (struct shortcut){.replaces = EDGE_KIND_COUNT};
  uint64_t addend = (uint64_t)slot->addend + END_OF_FIELD;
  return (struct shortcut){is_stub ? GRAFT_X86_STUB_BRANCH32 : GRAFT_X86_SLOT_LOAD32, slot->target,
                           (int64_t)addend, graph->addresses[slot->target] + addend};
}

/* The relaxed form of the instruction that loads from a slot, or the kind that it has. */
static graft_edge_kind relaxed_load_kind(const uint8_t *code, uint32_t offset) {
  if (offset < 2)
    return GRAFT_X86_SLOT_LOAD32;
  uint8_t opcode = code[offset - 2];
  uint8_t operands = code[offset - 1];
  if (opcode == 0x8b && (operands & 0xc7) == 0x05)
    return GRAFT_X86_RELAXED_LEA;
  /* The call to __tls_get_addr is padded with 66 48. A prefix after those would cancel the 48 and
   * leave a 16-bit call. */
  bool is_padded = offset >= 4 && code[offset - 4] == 0x66 && code[offset - 3] == 0x48;
  if (opcode == 0xff && operands == 0x15 && !is_padded)
    return GRAFT_X86_RELAXED_CALL;
  if (opcode == 0xff && operands == 0x25)
    return GRAFT_X86_RELAXED_JUMP;
  return GRAFT_X86_SLOT_LOAD32;
}

/* Takes the shortcut if the instruction has a form for it, and it is in range. */
static inline bool bypass(const struct block *block, struct edge *edge,
                          const struct shortcut *shortcut) {
  graft_edge_kind kind = shortcut->replaces == GRAFT_X86_STUB_BRANCH32
                             ? GRAFT_X86_BRANCH32
                             : relaxed_load_kind(block->content, edge->offset);
  uint64_t place = block->address + edge->offset - (kind == GRAFT_X86_RELAXED_JUMP);
  if (kind == GRAFT_X86_SLOT_LOAD32 || !fits_int32((int64_t)(shortcut->value - place)))
    return false;
  *edge = (struct edge){edge->offset, kind, shortcut->target, shortcut->addend};
  return true;
}

/* The edges to relax are scattered, and so is their code, which nothing has read yet. */
PREFETCHER prefetch_later_work(const struct block *blocks, const struct edge *edges,
                               const struct edge_ref *ref, const struct edge_ref *end) {
  enum {
    LEAD = 16
  };
  if (end - ref <= 2 * LEAD)
    return;
  __builtin_prefetch(&edges[blocks[ref[2 * LEAD].block].first_edge + ref[2 * LEAD].index]);
  const struct block *block = &blocks[ref[LEAD].block];
  const struct edge *edge = &edges[block->first_edge + ref[LEAD].index];
  if (edge->kind == GRAFT_X86_SLOT_LOAD32)
    __builtin_prefetch(block->content + edge->offset);
}

bool x86_relax(graft_graph *graph, struct lowering *lowering) {
  graft_symbol first_entry = lowering->first_entry;
  uint32_t count = graph->symbols.count - first_entry;
  struct shortcut *shortcuts = arena_alloc(graph->arena, count * sizeof *shortcuts);
  if (!shortcuts)
    return false;
  for (uint32_t i = 0; i < count; i++)
    shortcuts[i] = shortcut_past(graph, first_entry + i);

  const struct block *blocks = graph->blocks.items;
  struct edge *edges = graph->edges.items;
  uint32_t relaxed = 0;
  uint32_t loads = 0;
  VECTOR_FOR_EACH (ref, &lowering->relaxable) {
    prefetch_later_work(blocks, edges, ref, ref_end);
    const struct block *block = &blocks[ref->block];
    struct edge *edge = &edges[block->first_edge + ref->index];
    uint32_t entry = edge->target - first_entry;
    if (entry >= count || edge->kind != shortcuts[entry].replaces || edge->addend != END_OF_FIELD ||
        !bypass(block, edge, &shortcuts[entry]))
      continue;
    relaxed++;
    loads += shortcuts[entry].replaces == GRAFT_X86_SLOT_LOAD32;
  }
  lowering->relaxed_loads = loads;
  lowering->bypassed_stubs = relaxed - loads;
  return true;
}
