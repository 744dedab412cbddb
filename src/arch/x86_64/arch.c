/* x86-64: the code that the linker writes itself, and the processor's description. */
#include "arch/x86_64/x86_64.h"

#include "link/lower.h"

static bool is_branch(const graft_graph *graph, struct edge_ref ref) {
  enum {
    CALL = 0xe8,
    JMP = 0xe9,
    JCC = 0x80 /* after 0x0f, with the condition in the low four bits */
  };
  const struct block *block = &graph->blocks.items[ref.block];
  uint32_t offset = edge_at(graph, ref)->offset;
  if (block_protection(graph, block) != GRAFT_CODE || offset < 1)
    return false;
  uint8_t opcode = block->content[offset - 1];
  return opcode == CALL || opcode == JMP ||
         (offset >= 2 && (opcode & 0xf0) == JCC && block->content[offset - 2] == 0x0f);
}

static const uint8_t stub[] = {0xff, 0x25, 0, 0, 0, 0, 0xcc, 0xcc}; /* jmp *slot(%rip) */
static const uint8_t prologue[] = {0x48, 0x83, 0xec, 0x08};         /* sub $8, %rsp */
static const uint8_t epilogue[] = {0x48, 0x83, 0xc4, 0x08, 0xc3};   /* add $8, %rsp; ret */

/* lea value(%rip), %register; jmp function */
#define BINDER(rex, modrm)                                                                         \
  {                                                                                                \
    (const uint8_t[12]){rex, 0x8d, modrm, [7] = 0xe9}, 12, 3, 2, {                                 \
      {3, GRAFT_EDGE_DELTA32, 0, END_OF_FIELD}, {8, GRAFT_X86_BRANCH32, 1, END_OF_FIELD},          \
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

const struct arch arch_x86_64 = {
    .name = "x86-64",
    .machine = GRAFT_MACHINE_X86_64,
    .edge_kinds = x86_edge_kinds,
    .edge_kind_count = X86_EDGE_KIND_COUNT,
    .lower = lower_edges,
    .relax = x86_relax,
    .fix_up = x86_fix_up,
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
    .prologue = {prologue, .size = sizeof prologue},
    .epilogue = {epilogue, .size = sizeof epilogue},
    .argument_binders = argument_binders,
};

#ifdef __x86_64__
const struct arch *const host_arch = &arch_x86_64;
#endif
