/* x86-64's relaxations. A call through a stub becomes a direct call, and so does a call or a jump
 * through a GOT slot. A `mov` from a slot becomes a `lea`. */
#include "arch/x86_64/x86_64.h"

#include "link/relax.h"

enum {
  ESCAPE = 0x0f,
  REX2 = 0xd5, /* APX's prefix of two bytes */
  REX2_SELECTS_MAP_1 = 0x80
};

/* Whether an opcode after these two bytes may belong to another map than the one-byte opcodes, as
 * the 8b of `movrs` (0f 38 8b) does. The bytes may also end the previous instruction, and then this
 * only costs a relaxation. */
static bool may_be_escaped(uint8_t second_last, uint8_t last) {
  return last == ESCAPE || (second_last == ESCAPE && (last == 0x38 || last == 0x3a)) ||
         (second_last == REX2 && (last & REX2_SELECTS_MAP_1));
}

/* The kind for the relaxed form of an instruction that uses a slot, or KEEP_ALIVE if it has none.
 */
static graft_edge_kind relaxed_kind(const uint8_t *code, uint32_t offset) {
  if (offset < 2)
    return GRAFT_EDGE_KEEP_ALIVE;
  const uint8_t *field = code + offset;
  bool is_mov = field[-2] == 0x8b && (field[-1] & 0xc7) == 0x05;
  uint8_t last = offset >= 3 ? field[-3] : 0;
  if (LIKELY(is_mov && (last & 0xf0) == 0x40)) /* REX */
    return GRAFT_X86_RELAXED_LEA;
  uint8_t second_last = offset >= 4 ? field[-4] : 0;
  if (may_be_escaped(second_last, last))
    return GRAFT_EDGE_KEEP_ALIVE;
  if (is_mov)
    return GRAFT_X86_RELAXED_LEA;
  /* REX2 forbids the opcodes of direct branches. */
  if (field[-2] != 0xff || second_last == REX2)
    return GRAFT_EDGE_KEEP_ALIVE;
  /* The call to __tls_get_addr is padded with 66 48. A prefix after those would cancel the 48 and
   * leave a 16-bit call. */
  if (field[-1] == 0x15 && !(second_last == 0x66 && last == 0x48))
    return GRAFT_X86_RELAXED_CALL;
  return field[-1] == 0x25 ? GRAFT_X86_RELAXED_JUMP : GRAFT_EDGE_KEEP_ALIVE;
}

static inline bool bypass(const struct block *block, struct edge *edge,
                          const struct shortcut *shortcut) {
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

__attribute__((noinline)) static void relax(graft_graph *graph, struct lowering *lowering,
                                            const struct shortcut *shortcuts) {
  relax_edges(graph, lowering, shortcuts, GRAFT_X86_SLOT_LOAD32, bypass);
}

bool x86_relax(graft_graph *graph, struct lowering *lowering) {
  const struct shortcut *shortcuts = find_shortcuts(graph, lowering);
  if (shortcuts && UNLIKELY(graph->workers))
    relax_in_parallel(graph, lowering, shortcuts, relax);
  else if (shortcuts)
    relax(graph, lowering, shortcuts);
  return shortcuts != NULL;
}
