/* Relaxing: once addresses are known, a reference whose real target is within 2 GB skips the GOT
 * slot or stub that was made for it. The slot or stub stays, unused. */
#include "arch/x86_64.h"

/* The single edge of the slot or stub that `edge` leads to, or NULL if a pass has changed it. */
static const struct edge *edge_behind(const graft_graph *graph, const struct edge *edge,
                                      graft_section section, graft_edge_kind kind) {
  const struct symbol *symbol = &graph->symbols.items[edge->target];
  if (symbol->kind != GRAFT_SYMBOL_DEFINED || symbol->value || edge->addend != END_OF_FIELD)
    return NULL;
  const struct block *block = &graph->blocks.items[symbol->place];
  if (block->section != section || block->edge_count != 1)
    return NULL;
  const struct edge *behind = block_edges(graph, block);
  return behind->kind == kind ? behind : NULL;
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

/* Points `edge` at what `slot` would hold, if that is in range. */
static bool bypass(const graft_graph *graph, const struct block *block, struct edge *edge,
                   const struct edge *slot, graft_edge_kind kind) {
  if (!slot || kind == edge->kind)
    return false;
  uint64_t addend = (uint64_t)slot->addend + END_OF_FIELD;
  uint64_t place = block->address + edge->offset - (kind == GRAFT_X86_RELAXED_JUMP);
  if (!fits_int32((int64_t)(graph->addresses[slot->target] + addend - place)))
    return false;
  *edge = (struct edge){edge->offset, kind, slot->target, (int64_t)addend};
  return true;
}

/* The edges to relax are scattered, and so is their code, which nothing has read yet. */
static void prefetch_later_work(const graft_graph *graph, const struct edge_ref *ref,
                                const struct edge_ref *end) {
  enum {
    LEAD = 8
  };
  if (end - ref <= 2 * LEAD)
    return;
  __builtin_prefetch(edge_at(graph, ref[2 * LEAD]));
  __builtin_prefetch(graph->blocks.items[ref[LEAD].block].content +
                     edge_at(graph, ref[LEAD])->offset);
}

void x86_relax(graft_graph *graph, struct lowering *lowering) {
  VECTOR_FOR_EACH (ref, &lowering->relaxable) {
    prefetch_later_work(graph, ref, lowering->relaxable.items + lowering->relaxable.count);
    const struct block *block = &graph->blocks.items[ref->block];
    struct edge *edge = edge_at(graph, *ref);
    if (edge->kind == GRAFT_X86_SLOT_LOAD32) {
      const struct edge *slot = edge_behind(graph, edge, SECTION_GOT, GRAFT_EDGE_POINTER64);
      lowering->relaxed_loads +=
          bypass(graph, block, edge, slot, relaxed_load_kind(block->content, edge->offset));
    } else if (edge->kind == GRAFT_X86_STUB_BRANCH32) {
      const struct edge *jump = edge_behind(graph, edge, SECTION_STUBS, GRAFT_EDGE_DELTA32);
      const struct edge *slot =
          jump ? edge_behind(graph, jump, SECTION_GOT, GRAFT_EDGE_POINTER64) : NULL;
      lowering->bypassed_stubs += bypass(graph, block, edge, slot, GRAFT_X86_BRANCH32);
    }
  }
}
