/* Relaxing: once addresses are known, a reference whose real target is within 2 GB skips the GOT
 * slot or stub that was made for it. The slot or stub stays, unused. */
#include "arch/x86_64.h"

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

/* An edge that goes straight to where the slot or stub leads. Its kind is that of the edges that it
 * can replace, or zero if there are none. */
static struct edge shortcut_past(const graft_graph *graph, graft_symbol entry) {
  const struct edge *jump = edge_behind(graph, entry, SECTION_STUBS, GRAFT_EDGE_DELTA32);
  bool is_stub = jump && jump->addend == END_OF_FIELD;
  const struct edge *slot =
      edge_behind(graph, is_stub ? jump->target : entry, SECTION_GOT, GRAFT_EDGE_POINTER64);
  if (!slot)
    return (struct edge){0};
  return (struct edge){0, is_stub ? GRAFT_X86_STUB_BRANCH32 : GRAFT_X86_SLOT_LOAD32, slot->target,
                       (int64_t)((uint64_t)slot->addend + END_OF_FIELD)};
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
static inline bool bypass(const graft_graph *graph, const struct block *block, struct edge *edge,
                          const struct edge *shortcut) {
  graft_edge_kind kind = edge->kind == GRAFT_X86_STUB_BRANCH32
                             ? GRAFT_X86_BRANCH32
                             : relaxed_load_kind(block->content, edge->offset);
  uint64_t place = block->address + edge->offset - (kind == GRAFT_X86_RELAXED_JUMP);
  uint64_t value = graph->addresses[shortcut->target] + (uint64_t)shortcut->addend;
  if (kind == edge->kind || !fits_int32((int64_t)(value - place)))
    return false;
  *edge = (struct edge){edge->offset, kind, shortcut->target, shortcut->addend};
  return true;
}

/* The edges to relax are scattered, and so is their code, which nothing has read yet. */
PREFETCHER prefetch_later_work(const graft_graph *graph, const struct edge_ref *ref,
                               const struct edge_ref *end) {
  enum {
    LEAD = 8
  };
  if (end - ref <= 2 * LEAD)
    return;
  __builtin_prefetch(edge_at(graph, ref[2 * LEAD]));
  const struct edge *edge = edge_at(graph, ref[LEAD]);
  if (edge->kind == GRAFT_X86_SLOT_LOAD32)
    __builtin_prefetch(graph->blocks.items[ref[LEAD].block].content + edge->offset);
}

bool x86_relax(graft_graph *graph, struct lowering *lowering) {
  uint32_t count = graph->symbols.count - lowering->first_entry;
  struct edge *shortcuts = arena_alloc(graph->arena, count * sizeof *shortcuts);
  if (!shortcuts)
    return false;
  for (uint32_t i = 0; i < count; i++)
    shortcuts[i] = shortcut_past(graph, lowering->first_entry + i);

  VECTOR_FOR_EACH (ref, &lowering->relaxable) {
    prefetch_later_work(graph, ref, lowering->relaxable.items + lowering->relaxable.count);
    const struct block *block = &graph->blocks.items[ref->block];
    struct edge *edge = edge_at(graph, *ref);
    uint32_t entry = edge->target - lowering->first_entry;
    graft_edge_kind kind = edge->kind;
    if (entry < count && kind && kind == shortcuts[entry].kind && edge->addend == END_OF_FIELD &&
        bypass(graph, block, edge, &shortcuts[entry]))
      ++*(kind == GRAFT_X86_SLOT_LOAD32 ? &lowering->relaxed_loads : &lowering->bypassed_stubs);
  }
  return true;
}
