/* The x86-64 edge kinds, and their fixups. <graft/graph.h> describes each kind. */
#include "arch/x86_64/x86_64.h"

#include "link/edge_kinds.h"
#include "link/fixup.h"

/* Relaxed instructions, whose fixup also rewrites the two bytes before the field. */
enum encoding {
  AS_LEA = 1,
  AS_CALL,
  AS_JUMP
};

#define DELTA32 INTEGER(4, DELTA, SIGNED)

/* clang-format off */
const struct edge_kind x86_edge_kinds[X86_EDGE_KIND_COUNT] = {
    COMMON_EDGE_KINDS("R_X86_64_NONE", "R_X86_64_64", "R_X86_64_32", "R_X86_64_32S", "R_X86_64_16",
                      "R_X86_64_8", "R_X86_64_PC64", "R_X86_64_PC32", "R_X86_64_PC16",
                      "R_X86_64_PC8", "R_X86_64_SIZE64", "R_X86_64_SIZE32"),

    [GRAFT_X86_BRANCH32] = {"Branch32", "R_X86_64_PLT32",
        DELTA32, .traits = EDGE_PLAIN, .entry = ENTRY_STUB, .becomes = GRAFT_X86_STUB_BRANCH32},
    [GRAFT_X86_GOT_DELTA32] = {"GotDelta32", "R_X86_64_GOTPCREL",
        REQUEST(4, GOT_SLOT, GRAFT_EDGE_DELTA32, 0)},
    [GRAFT_X86_GOT_DELTA64] = {"GotDelta64", "R_X86_64_GOTPCREL64",
        REQUEST(8, GOT_SLOT, GRAFT_EDGE_DELTA64, 0)},
    [GRAFT_X86_GOT_LOAD32] = {"GotLoad32", "R_X86_64_GOTPCRELX",
        REQUEST(4, GOT_SLOT, GRAFT_X86_SLOT_LOAD32, 0)},
    [GRAFT_X86_GOT_OFFSET32] = {"GotOffset32", "R_X86_64_GOT32",
        REQUEST(4, GOT_SLOT, GRAFT_X86_FROM_GOT32, 0)},
    [GRAFT_X86_GOT_OFFSET64] = {"GotOffset64", "R_X86_64_GOT64",
        REQUEST(8, GOT_SLOT, GRAFT_X86_FROM_GOT64, 0)},
    /* 64 bits reach everything, so this needs no stub. */
    [GRAFT_X86_STUB_OFFSET64] = {"StubOffset64", "R_X86_64_PLTOFF64",
        REQUEST(8, NONE, GRAFT_X86_FROM_GOT64, 0)},
    [GRAFT_X86_FROM_GOT32] = {"FromGot32", "R_X86_64_GOT32", INTEGER(4, FROM_GOT, SIGNED)},
    [GRAFT_X86_FROM_GOT64] = {"FromGot64", "R_X86_64_GOTOFF64", INTEGER(8, FROM_GOT, UNCHECKED)},
    [GRAFT_X86_SLOT_LOAD32] = {"SlotLoad32", "R_X86_64_GOTPCRELX",
        DELTA32, .traits = EDGE_RELAXABLE, .becomes = GRAFT_EDGE_DELTA32},
    [GRAFT_X86_STUB_BRANCH32] = {"StubBranch32", "R_X86_64_PLT32",
        DELTA32, .traits = EDGE_RELAXABLE, .becomes = GRAFT_EDGE_DELTA32},
    [GRAFT_X86_RELAXED_LEA] = {"RelaxedLea", NULL, DELTA32, .bytes_before = 2, .encoding = AS_LEA},
    [GRAFT_X86_RELAXED_CALL] = {"RelaxedCall", NULL,
        DELTA32, .bytes_before = 2, .encoding = AS_CALL},
    [GRAFT_X86_RELAXED_JUMP] = {"RelaxedJump", NULL,
        INTEGER(4, DELTA, UNCHECKED), .bytes_before = 2, .encoding = AS_JUMP},

    [GRAFT_X86_TP_OFFSET32] = {"TpOffset32", "R_X86_64_TPOFF32",
        INTEGER(4, TP_OFFSET, SIGNED), .traits = STATIC_TLS},
    [GRAFT_X86_TP_OFFSET64] = {"TpOffset64", "R_X86_64_TPOFF64",
        INTEGER(8, TP_OFFSET, UNCHECKED), .traits = STATIC_TLS},
    [GRAFT_X86_TLS_OFFSET32] = {"TlsOffset32", "R_X86_64_DTPOFF32",
        INTEGER(4, TLS_OFFSET, SIGNED), .traits = OWN_TLS},
    [GRAFT_X86_TLS_OFFSET64] = {"TlsOffset64", "R_X86_64_DTPOFF64",
        INTEGER(8, TLS_OFFSET, UNCHECKED), .traits = EDGE_TLS},
    [GRAFT_X86_TLS_KEY64] = {"TlsKey64", "R_X86_64_DTPMOD64",
        INTEGER(8, TLS_KEY, UNCHECKED), .traits = EDGE_TLS},
    [GRAFT_X86_TLS_DESCRIPTOR] = {"TlsDescriptor", NULL,
        .width = 16, .formula = FORMULA_TLS_DESCRIPTOR, .traits = EDGE_TLS},
    [GRAFT_X86_TLV_DESCRIPTOR] = {"TlvDescriptor", NULL,
        .width = 24, .formula = FORMULA_TLV_DESCRIPTOR, .traits = EDGE_TLS},
    [GRAFT_X86_TLS_IE32] = {"TlsIe32", "R_X86_64_GOTTPOFF",
        REQUEST(4, TP_SLOT, GRAFT_EDGE_DELTA32, STATIC_TLS)},
    [GRAFT_X86_TLS_GD32] = {"TlsGd32", "R_X86_64_TLSGD",
        REQUEST(4, TLS_INDEX, GRAFT_EDGE_DELTA32, EDGE_TLS)},
    [GRAFT_X86_TLS_LD32] = {"TlsLd32", "R_X86_64_TLSLD",
        REQUEST(4, TLS_MODULE, GRAFT_EDGE_DELTA32, EDGE_ANY_TARGET)},
    [GRAFT_X86_TLS_DESC32] = {"TlsDesc32", "R_X86_64_GOTPC32_TLSDESC",
        REQUEST(4, TLS_DESCRIPTOR, GRAFT_EDGE_DELTA32, EDGE_TLS)},
    [GRAFT_X86_TLV_LOAD32] = {"TlvLoad32", NULL,
        REQUEST(4, TLV_SLOT, GRAFT_X86_SLOT_LOAD32, EDGE_TLS)},
};
/* clang-format on */

bool x86_encode(const struct edge_kind *kind, uint8_t *field, uint64_t value) {
  switch (kind->encoding) {
  case AS_LEA:
    field[-2] = 0x8d;
    break;
  case AS_CALL: /* addr32 call: the prefix pads it, so that the return address stays the same */
    field[-2] = 0x67;
    field[-1] = 0xe8;
    break;
  default: /* jmp, then nop: the jump is a byte shorter, so its target is a byte further */
    if (!fits_signed(++value, 32))
      return false;
    field[-2] = 0xe9;
    field[3] = 0x90;
    field--;
  }
  store32(field, (uint32_t)value);
  return true;
}

#define TRY(kind) try_fixup(&x86_edge_kinds[kind], x86_encode, fixup)

static inline bool try_common(unsigned kind, struct fixup fixup) {
  /* These kinds have one fixup and interleave unpredictably, so they share one branch. */
  const uint64_t delta32_kinds = (uint64_t)1 << GRAFT_EDGE_DELTA32 |
                                 (uint64_t)1 << GRAFT_X86_BRANCH32 |
                                 (uint64_t)1 << GRAFT_X86_STUB_BRANCH32;
  if (LIKELY(delta32_kinds >> kind & 1))
    return TRY(GRAFT_EDGE_DELTA32);
  if (kind == GRAFT_EDGE_POINTER64)
    return TRY(GRAFT_EDGE_POINTER64);
  if (kind == GRAFT_EDGE_BACK_DELTA32)
    return TRY(GRAFT_EDGE_BACK_DELTA32);
  if (kind == GRAFT_X86_RELAXED_LEA)
    return TRY(GRAFT_X86_RELAXED_LEA);
  return kind == GRAFT_EDGE_DELTA64 && TRY(GRAFT_EDGE_DELTA64);
}

bool x86_fix_up(graft_graph *graph, graft_block block, uint8_t *memory,
                const struct tls_runtime *tls) {
  return fix_up_block(graph, block, memory, tls, try_common);
}

bool x86_copy_and_fix_up(graft_graph *graph, graft_block block, uint8_t *memory,
                         const struct tls_runtime *tls) {
  return copy_and_fix_up_block(graph, block, memory, tls, try_common);
}
