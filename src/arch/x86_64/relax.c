/* x86-64's relaxations. A call through a stub becomes a direct call, and so does a call or a jump
 * through a GOT slot. A `mov` from a slot becomes a `lea`. */
#include "arch/x86_64/x86_64.h"

#include "link/relax.h"

/* The kind for the relaxed form of an instruction that uses a slot, or KEEP_ALIVE if it has none.
 */
static graft_edge_kind relaxed_kind(const uint8_t *code, uint32_t offset) {
  if (offset < 2)
    return GRAFT_EDGE_KEEP_ALIVE;
  uint8_t opcode = code[offset - 2];
  uint8_t modrm = code[offset - 1];
  if (opcode == 0x8b && (modrm & 0xc7) == 0x05)
    return GRAFT_X86_RELAXED_LEA;
  /* The call to __tls_get_addr is padded with 66 48. A prefix after those would cancel the 48 and
   * leave a 16-bit call. */
  bool is_padded = offset >= 4 && code[offset - 4] == 0x66 && code[offset - 3] == 0x48;
  if (opcode == 0xff && modrm == 0x15 && !is_padded)
    return GRAFT_X86_RELAXED_CALL;
  if (opcode == 0xff && modrm == 0x25)
    return GRAFT_X86_RELAXED_JUMP;
  return GRAFT_EDGE_KEEP_ALIVE;
}

static inline bool bypass(const struct block *block, struct edge *edge, uint32_t index,
                          const struct shortcut *shortcut) {
  (void)index;
  graft_edge_kind kind = GRAFT_EDGE_KEEP_ALIVE;
  if (edge->kind == GRAFT_X86_STUB_BRANCH32 && shortcut->entry == ENTRY_STUB)
    kind = GRAFT_X86_BRANCH32;
  else if (edge->kind == GRAFT_X86_SLOT_LOAD32 && shortcut->entry == ENTRY_GOT_SLOT)
    kind = relaxed_kind(block->content, edge->offset);
  uint64_t place = block->address + edge->offset - (kind == GRAFT_X86_RELAXED_JUMP);
  if (kind == GRAFT_EDGE_KEEP_ALIVE || edge->addend != END_OF_FIELD ||
      !fits_signed(shortcut->value - place, 32))
    return false;
  take_shortcut(edge, kind, shortcut);
  return true;
}

bool x86_relax(graft_graph *graph, struct lowering *lowering) {
  const struct shortcut *shortcuts = find_shortcuts(graph, lowering);
  if (shortcuts)
    relax_edges(graph, lowering, shortcuts, GRAFT_X86_SLOT_LOAD32, bypass);
  return shortcuts != NULL;
}
