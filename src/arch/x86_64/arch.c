/* x86-64: the code that the linker writes itself, and the processor's description. */
#include "arch/x86_64/x86_64.h"

#include "link/walk.h"

static inline bool is_branch(const graft_graph *graph, const struct block *block,
                             const struct edge *edge) {
  enum {
    CALL = 0xe8,
    JMP = 0xe9,
    JCC = 0x80 /* after 0x0f, with the condition in the low four bits */
  };
  uint32_t offset = edge->offset;
  if (block_protection(graph, block) != GRAFT_CODE || offset < 1)
    return false;
  uint8_t opcode = block->content[offset - 1];
  return opcode == CALL || opcode == JMP ||
         (offset >= 2 && (opcode & 0xf0) == JCC && block->content[offset - 2] == 0x0f);
}

/* Under Indirect Branch Tracking, an indirect call must land on this instruction. Shadow stacks ask
 * nothing of the code below, which neither calls nor changes a return address. */
#define ENDBR64 0xf3, 0x0f, 0x1e, 0xfa

static const uint8_t stub[] = {0xff, 0x25, 0, 0, 0, 0, 0xcc, 0xcc}; /* jmp *slot(%rip) */
static const uint8_t callable_stub[] = {ENDBR64, 0xff, 0x25, 0, 0, 0, 0, 0xcc, 0xcc};
static const uint8_t prologue[] = {ENDBR64, 0x48, 0x83, 0xec, 0x08}; /* sub $8, %rsp */
static const uint8_t epilogue[] = {0x48, 0x83, 0xc4, 0x08, 0xc3};    /* add $8, %rsp; ret */

/* endbr64; lea value(%rip), %register; jmp function */
#define BINDER(rex, modrm)                                                                         \
  {                                                                                                \
    (const uint8_t[16]){ENDBR64, rex, 0x8d, modrm, [11] = 0xe9}, 16, 3, 2, .edges = {              \
      {7, GRAFT_EDGE_DELTA32, 0, END_OF_FIELD},                                                    \
      {12, GRAFT_X86_BRANCH32, 1, END_OF_FIELD}                                                    \
    }                                                                                              \
  }

static const struct code_template argument_binders[] = {
    BINDER(0x48, 0x3d), BINDER(0x48, 0x35), /* rdi, rsi */
    BINDER(0x48, 0x15), BINDER(0x48, 0x0d), /* rdx, rcx */
    BINDER(0x4c, 0x05), BINDER(0x4c, 0x0d), /* r8, r9 */
};

static const char *remedy(const struct edge_kind *kind, bool is_inside) {
  return is_inside && kind->formula != FORMULA_ADDRESS ? "-fPIC -mcmodel=large" : "-fPIC";
}

static inline bool is_got_load(unsigned kind) {
  return kind == GRAFT_X86_GOT_LOAD32;
}

static bool lower(graft_graph *graph, struct lowering *lowering) {
  return lower_edges(&arch_x86_64, is_got_load, graph, lowering);
}

/* An aligned load is atomic here, and instruction fetch is coherent. */
static const uint8_t redirect_code[] = {
    0xf3, 0x0f, 0x1e, 0xfa,             /* endbr64 */
    0x4c, 0x8d, 0x1d, 0,    0,    0, 0, /* lea slot(%rip), %r11 */
    0x41, 0xff, 0x23, 0xcc, 0xcc,       /* jmp *(%r11) */
};

static const struct code_template redirect_stub = {
    redirect_code, sizeof redirect_code, 4, 1, {{7, GRAFT_EDGE_DELTA32, 0, END_OF_FIELD}}};

const struct frame_conventions x86_frames = {.stack_pointer = DWARF_RSP,
                                             .return_address = DWARF_RETURN_ADDRESS,
                                             .frame_pointer = DWARF_RBP,
                                             .call_pushes_return_address = true,
                                             .got_delta32 = GRAFT_X86_GOT_DELTA32};

const struct arch arch_x86_64 = {
    .name = "x86-64",
    .machine = GRAFT_MACHINE_X86_64,
    .edge_kinds = x86_edge_kinds,
    .edge_kind_count = X86_EDGE_KIND_COUNT,
    .lower = lower,
    .relax = x86_relax,
    .fix_up = x86_fix_up,
    .copy_and_fix_up = GRAFT_FAST_PATHS ? x86_copy_and_fix_up : NULL,
    .redirect_stub = &redirect_stub,
    .frames = &x86_frames,
    .reload = &x86_reload,
    .remedy = remedy,
    .encode = x86_encode,
    .branch_kind = GRAFT_X86_BRANCH32,
    .pc_addend = END_OF_FIELD,
    .is_branch = is_branch,
    .tls_kinds = {.tp_offset = GRAFT_X86_TP_OFFSET64,
                  .offset = GRAFT_X86_TLS_OFFSET64,
                  .key = GRAFT_X86_TLS_KEY64,
                  .descriptor = GRAFT_X86_TLS_DESCRIPTOR,
                  .tlv_descriptor = GRAFT_X86_TLV_DESCRIPTOR},
    .stub = {stub, sizeof stub, 3, 1, {{2, GRAFT_EDGE_DELTA32, 0, END_OF_FIELD}}},
    .callable_stub =
        {callable_stub, sizeof callable_stub, 3, 1, {{6, GRAFT_EDGE_DELTA32, 0, END_OF_FIELD}}},
    .prologue = {prologue, .size = sizeof prologue},
    .epilogue = {epilogue, .size = sizeof epilogue},
    .argument_binders = argument_binders,
};

#ifdef __x86_64__
const struct arch *const host_arch = &arch_x86_64;
#endif
