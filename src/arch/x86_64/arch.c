/* The x86-64 edge kinds. <graft/graph.h> gives their formulas. */
#include "arch/x86_64/x86_64.h"

enum {
  TLS_REQUEST = EDGE_REQUEST | EDGE_TLS,
  STATIC_TLS = EDGE_TLS | EDGE_STATIC_TLS,
};

static const struct edge_kind edge_kinds[EDGE_KIND_COUNT] = {
    [GRAFT_EDGE_KEEP_ALIVE] = {"KeepAlive", "R_X86_64_NONE", 0, 0, EDGE_ANY_TARGET},
    [GRAFT_EDGE_POINTER64] = {"Pointer64", "R_X86_64_64", 8, 0, 0},
    [GRAFT_EDGE_POINTER32] = {"Pointer32", "R_X86_64_32", 4, 0, 0},
    [GRAFT_EDGE_POINTER32_SIGNED] = {"Pointer32Signed", "R_X86_64_32S", 4, 0, 0},
    [GRAFT_EDGE_POINTER16] = {"Pointer16", "R_X86_64_16", 2, 0, 0},
    [GRAFT_EDGE_POINTER8] = {"Pointer8", "R_X86_64_8", 1, 0, 0},
    [GRAFT_EDGE_DELTA64] = {"Delta64", "R_X86_64_PC64", 8, 0, 0},
    [GRAFT_EDGE_DELTA32] = {"Delta32", "R_X86_64_PC32", 4, 0, 0},
    [GRAFT_EDGE_DELTA16] = {"Delta16", "R_X86_64_PC16", 2, 0, 0},
    [GRAFT_EDGE_DELTA8] = {"Delta8", "R_X86_64_PC8", 1, 0, 0},
    [GRAFT_EDGE_BACK_DELTA32] = {"BackDelta32", NULL, 4, 0, 0},
    [GRAFT_EDGE_SIZE64] = {"Size64", "R_X86_64_SIZE64", 8, 0, EDGE_ANY_TARGET},
    [GRAFT_EDGE_SIZE32] = {"Size32", "R_X86_64_SIZE32", 4, 0, EDGE_ANY_TARGET},
    [GRAFT_EDGE_SUBTRAHEND] = {"Subtrahend", NULL, 0, 0, 0},
    [GRAFT_EDGE_DIFFERENCE64] = {"Difference64", NULL, 8, 0, 0},
    [GRAFT_EDGE_DIFFERENCE32] = {"Difference32", NULL, 4, 0, 0},

    [GRAFT_X86_BRANCH32] = {"Branch32", "R_X86_64_PLT32", 4, 0, 0},
    [GRAFT_X86_GOT_DELTA32] = {"GotDelta32", "R_X86_64_GOTPCREL", 4, 0, EDGE_REQUEST},
    [GRAFT_X86_GOT_DELTA64] = {"GotDelta64", "R_X86_64_GOTPCREL64", 8, 0, EDGE_REQUEST},
    [GRAFT_X86_GOT_LOAD32] = {"GotLoad32", "R_X86_64_GOTPCRELX", 4, 0, EDGE_REQUEST},
    [GRAFT_X86_GOT_OFFSET32] = {"GotOffset32", "R_X86_64_GOT32", 4, 0, EDGE_REQUEST},
    [GRAFT_X86_GOT_OFFSET64] = {"GotOffset64", "R_X86_64_GOT64", 8, 0, EDGE_REQUEST},
    [GRAFT_X86_STUB_OFFSET64] = {"StubOffset64", "R_X86_64_PLTOFF64", 8, 0, EDGE_REQUEST},
    [GRAFT_X86_FROM_GOT32] = {"FromGot32", "R_X86_64_GOT32", 4, 0, 0},
    [GRAFT_X86_FROM_GOT64] = {"FromGot64", "R_X86_64_GOTOFF64", 8, 0, 0},
    [GRAFT_X86_SLOT_LOAD32] = {"SlotLoad32", "R_X86_64_GOTPCRELX", 4, 0, 0},
    [GRAFT_X86_STUB_BRANCH32] = {"StubBranch32", "R_X86_64_PLT32", 4, 0, 0},
    [GRAFT_X86_RELAXED_LEA] = {"RelaxedLea", NULL, 4, 2, 0},
    [GRAFT_X86_RELAXED_CALL] = {"RelaxedCall", NULL, 4, 2, 0},
    [GRAFT_X86_RELAXED_JUMP] = {"RelaxedJump", NULL, 4, 2, 0},

    [GRAFT_X86_TP_OFFSET32] = {"TpOffset32", "R_X86_64_TPOFF32", 4, 0, STATIC_TLS},
    [GRAFT_X86_TP_OFFSET64] = {"TpOffset64", "R_X86_64_TPOFF64", 8, 0, STATIC_TLS},
    [GRAFT_X86_TLS_OFFSET32] = {"TlsOffset32", "R_X86_64_DTPOFF32", 4, 0, EDGE_TLS},
    [GRAFT_X86_TLS_OFFSET64] = {"TlsOffset64", "R_X86_64_DTPOFF64", 8, 0, EDGE_TLS},
    [GRAFT_X86_TLS_KEY64] = {"TlsKey64", "R_X86_64_DTPMOD64", 8, 0, EDGE_TLS},
    [GRAFT_X86_TLS_DESCRIPTOR] = {"TlsDescriptor", NULL, 16, 0, EDGE_TLS},
    [GRAFT_X86_TLV_DESCRIPTOR] = {"TlvDescriptor", NULL, 24, 0, EDGE_TLS},
    [GRAFT_X86_TLS_IE32] = {"TlsIe32", "R_X86_64_GOTTPOFF", 4, 0, EDGE_REQUEST | STATIC_TLS},
    [GRAFT_X86_TLS_GD32] = {"TlsGd32", "R_X86_64_TLSGD", 4, 0, TLS_REQUEST},
    [GRAFT_X86_TLS_LD32] = {"TlsLd32", "R_X86_64_TLSLD", 4, 0, EDGE_REQUEST | EDGE_ANY_TARGET},
    [GRAFT_X86_TLS_DESC32] = {"TlsDesc32", "R_X86_64_GOTPC32_TLSDESC", 4, 0, TLS_REQUEST},
    [GRAFT_X86_TLV_LOAD32] = {"TlvLoad32", NULL, 4, 0, TLS_REQUEST},
};

const struct arch arch_x86_64 = {
    .name = "x86-64",
    .machine = GRAFT_MACHINE_X86_64,
    .edge_kinds = edge_kinds,
    .bind_argument = x86_bind_argument,
    .lower = x86_lower,
    .relax = x86_relax,
    .fix_up = x86_fix_up,
};
