/* AArch64: the code that the linker writes itself, and the processor's description.
 *
 * The procedure call standard lets code between a call and its target change x16 and x17, and
 * nothing else. Whatever can be reached by an indirect branch starts with `bti c`, which is a nop
 * unless the page enforces Branch Target Identification. So there is one form of each template. */
#include "arch/aarch64/aarch64.h"

#include "graph/unwind.h"
#include "link/walk.h"

static const uint32_t stub[] = {
    BTI_C,
    0x90000010, /* adrp x16, slot */
    0xf9400210, /* ldr  x16, [x16, :lo12:slot] */
    0xd61f0200, /* br   x16 */
};

/* Even a stub that only direct calls use has a landing pad, since a thunk may lead to it. */
#define STUB                                                                                       \
  {                                                                                                \
    CODE(stub), .edge_count = 2, .edges = {                                                        \
      EDGE(1, ADR_PREL_PG_HI21, 0),                                                                \
      EDGE(2, LDST64_ABS_LO12_NC, 0)                                                               \
    }                                                                                              \
  }

static const uint32_t thunk[] = {
    0x90000010, /* adrp x16, target */
    0x91000210, /* add  x16, x16, :lo12:target */
    0xd61f0200, /* br   x16 */
};

static const uint32_t landing_pad[] = {
    BTI_C,
    0x14000000, /* b target */
};

static const uint32_t prologue[] = {
    BTI_C,
    0xa9bf7bfd, /* stp x29, x30, [sp, #-16]! */
    0x910003fd, /* mov x29, sp */
};

static const uint32_t epilogue[] = {
    0xa8c17bfd, /* ldp x29, x30, [sp], #16 */
    0xd65f03c0, /* ret */
};

/* bti c; adrp xN, value; add xN, xN, :lo12:value; b function */
#define BINDER(n)                                                                                  \
  {                                                                                                \
    (const uint32_t[]){BTI_C, 0x90000000 | (n), 0x91000000 | (n) << 5 | (n), 0x14000000},          \
        4 * INSTRUCTION_BYTES, 2, 3, {                                                             \
      EDGE(1, ADR_PREL_PG_HI21, 0), EDGE(2, ADD_ABS_LO12_NC, 0), EDGE(3, JUMP26, 1)                \
    }                                                                                              \
  }

static const struct code_template argument_binders[] = {BINDER(0), BINDER(1), BINDER(2),
                                                        BINDER(3), BINDER(4), BINDER(5)};

static const uint32_t static_descriptor[] = {
    BTI_C,
    0xf9400400, /* ldr x0, [x0, #8] */
    0xd65f03c0, /* ret */
};

static const uint32_t static_tlv_thunk[] = {
    BTI_C,      0xf9400800, /* ldr x0, [x0, #16] */
    0xd53bd050,             /* mrs x16, tpidr_el0 */
    0x8b100000,             /* add x0, x0, x16 */
    0xd65f03c0,             /* ret */
};

static const uint32_t static_get_address[] = {
    BTI_C,      0xf9400400, /* ldr x0, [x0, #8] */
    0xd53bd050,             /* mrs x16, tpidr_el0 */
    0x8b100000,             /* add x0, x0, x16 */
    0x91400000,             /* add x0, x0, :tprel_hi12:start */
    0x91000000,             /* add x0, x0, :tprel_lo12_nc:start */
    0xd65f03c0,             /* ret */
};

static const struct static_tls_code static_tls_code = {
    .descriptor = {CODE(static_descriptor)},
    .tlv_thunk = {CODE(static_tlv_thunk)},
    .get_address = {CODE(static_get_address), .edge_count = 2,
                    .edges = {EDGE(4, TLSLE_ADD_TPREL_HI12, 0),
                              EDGE(5, TLSLE_ADD_TPREL_LO12_NC, 0)}},
};

static inline bool is_branch(const graft_graph *graph, const struct block *block,
                             const struct edge *edge) {
  (void)graph;
  (void)block;
  return edge->kind == GRAFT_AARCH64_CALL26 || edge->kind == GRAFT_AARCH64_JUMP26;
}

static bool accepts_thunk(struct bytes code) {
  static const uint32_t landing_pads[] = {
      BTI_C,      0xd503249f, /* bti j */
      0xd50324df,             /* bti jc */
      0xd503233f,             /* paciasp */
      0xd503237f,             /* pacibsp */
  };
  for (size_t i = 0; i < COUNT_OF(landing_pads) && code.size >= INSTRUCTION_BYTES; i++)
    if (load32(code.data) == landing_pads[i])
      return true;
  return false;
}

static const struct range_extension range_extension = {
    .thunk = {CODE(thunk), .edge_count = 2,
              .edges = {EDGE(0, ADR_PREL_PG_HI21, 0), EDGE(1, ADD_ABS_LO12_NC, 0)}},
    .landing_pad = {CODE(landing_pad), .edge_count = 1, .edges = {EDGE(1, JUMP26, 0)}},
    .accepts_thunk = accepts_thunk,
};

static const char *remedy(const struct edge_kind *kind, bool is_inside) {
  if (kind->formula == FORMULA_FROM_GOT_PAGE)
    return "-fPIC, as -fpic allows only 4,096 GOT slots";
  if (kind->traits & EDGE_TLS)
    return "a larger -mtls-size";
  if (kind->traits & EDGE_JUMPS)
    return kind->bits == 28 ? "-ffunction-sections, which leaves room for thunks"
                            : "a conditional branch around a `b`, which reaches further";
  if (kind->formula == FORMULA_ADDRESS || !is_inside)
    return "-fPIC";
  return kind->formula == FORMULA_DELTA && kind->bits <= 21 ? "-mcmodel=small"
                                                            : "-fno-pic -mcmodel=large";
}

static inline bool is_got_load(unsigned kind) {
  return kind == GRAFT_AARCH64_ADR_GOT_PAGE || kind == GRAFT_AARCH64_LD64_GOT_LO12_NC;
}

static bool lower(graft_graph *graph, struct lowering *lowering) {
  return lower_edges(&arch_aarch64, is_got_load, graph, lowering);
}

/* The load acquires, so that the code which the slot leads to is seen as its writer left it. */
static const uint32_t redirect_code[] = {
    BTI_C,      0x90000010, /* adrp x16, slot */
    0x91000210,             /* add  x16, x16, :lo12:slot */
    0xc8dffe11,             /* ldar x17, [x16] */
    0xd61f0220,             /* br   x17 */
};

static const struct code_template redirect_stub = {
    CODE(redirect_code), .edge_count = 2,
    .edges = {EDGE(1, ADR_PREL_PG_HI21, 0), EDGE(2, ADD_ABS_LO12_NC, 0)}};

static const struct frame_conventions frames = {.stack_pointer = 31,
                                                .return_address = 30,
                                                .frame_pointer = 29,
                                                .got_delta32 = GRAFT_AARCH64_GOTPCREL32};

const struct arch arch_aarch64 = {
    .name = "AArch64",
    .machine = GRAFT_MACHINE_AARCH64,
    .edge_kinds = aarch64_edge_kinds,
    .edge_kind_count = AARCH64_EDGE_KIND_COUNT,
    .lower = lower,
    .relax = aarch64_relax,
    .fix_up = aarch64_fix_up,
    .copy_and_fix_up = GRAFT_FAST_PATHS ? aarch64_copy_and_fix_up : NULL,
    .remedy = remedy,
    .encode = aarch64_encode,
    .branch_kind = GRAFT_AARCH64_CALL26,
    .is_branch = is_branch,
    .missing_weak_is_at_place = true,
    .tls_kinds = {.tp_offset = GRAFT_AARCH64_TLS_TPREL,
                  .offset = GRAFT_AARCH64_TLS_DTPREL,
                  .key = GRAFT_AARCH64_TLS_DTPMOD,
                  .descriptor = GRAFT_AARCH64_TLS_DESCRIPTOR,
                  .tlv_descriptor = GRAFT_AARCH64_TLV_DESCRIPTOR},
    .thread_control_block_bytes = 16,
    .static_tls_code = &static_tls_code,
    .stub = STUB,
    .callable_stub = STUB,
    .prologue = {CODE(prologue)},
    .epilogue = {CODE(epilogue)},
    .argument_binders = argument_binders,
    .range_extension = &range_extension,
    .redirect_stub = &redirect_stub,
    .frames = &frames,
    .reload = &aarch64_reload,
};

#ifdef __aarch64__
const struct arch *const host_arch = &arch_aarch64;
#endif
