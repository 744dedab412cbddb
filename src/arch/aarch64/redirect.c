/* What hot reload needs from AArch64. graph/arch_reload.h describes each function.
 *
 * The stubs read with acquire semantics, so that a thread that sees the new code's address also
 * sees the data that was written for it. That it fetches the new instructions is code_publish's
 * promise: see host/processor.c. */
#include "arch/aarch64/aarch64.h"
#include "graph/arch_reload.h"
#include "link/lower.h"

static graft_symbol add_cutover_stub(graft_graph *graph, graft_symbol cutover,
                                     graft_symbol new_code, graft_symbol old_code) {
  enum {
    CUTOVER,
    NEW_CODE,
    OLD_CODE
  };
  _Static_assert(offsetof(struct cutover, thread) == 0 && offsetof(struct cutover, is_open) == 8,
                 "the code below reads them there");
  static const uint32_t code[] = {
      BTI_C,      0x90000010, /*    adrp  x16, cutover */
      0x91000210,             /*    add   x16, x16, :lo12:cutover */
      0x91002211,             /*    add   x17, x16, #8 */
      0x08dffe31,             /*    ldarb w17, [x17] */
      0x350000d1,             /*    cbnz  w17, 1f */
      0xf9400210,             /*    ldr   x16, [x16] */
      0xd53bd051,             /*    mrs   x17, tpidr_el0 */
      0xca110210,             /*    eor   x16, x16, x17 */
      0xb4000050,             /*    cbz   x16, 1f */
      0x14000000,             /*    b     old_code */
      0x14000000,             /* 1: b     new_code */
  };
  static const struct code_template stub = {
      CODE(code), .edge_count = 4,
      .edges = {EDGE(1, ADR_PREL_PG_HI21, CUTOVER), EDGE(2, ADD_ABS_LO12_NC, CUTOVER),
                EDGE(10, JUMP26, OLD_CODE), EDGE(11, JUMP26, NEW_CODE)}};
  return add_code(graph, SECTION_STUBS, &stub, (graft_symbol[]){cutover, new_code, old_code});
}

static int64_t signed_bits(uint32_t word, unsigned lowest, unsigned count) {
  return (int32_t)(word << (32 - lowest - count)) >> (32 - count);
}

static void set_relative(struct instruction *instruction, enum operand_use use, uint8_t edge_kind,
                         int64_t distance) {
  instruction->is_relative = true;
  instruction->use = use;
  instruction->edge_kind = edge_kind;
  instruction->distance = distance;
}

/* `adrp` is left out: it always has a relocation, since the assembler does not know its page. */
static void decode_relative(uint32_t word, struct instruction *instruction) {
  int64_t imm19 = 4 * signed_bits(word, 5, 19);
  if ((word & 0xfc000000) == 0x94000000) { /* bl */
    set_relative(instruction, USE_CALL, GRAFT_AARCH64_CALL26, 4 * signed_bits(word, 0, 26));
  } else if ((word & 0xfc000000) == 0x14000000) { /* b */
    set_relative(instruction, USE_JUMP, GRAFT_AARCH64_JUMP26, 4 * signed_bits(word, 0, 26));
  } else if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000) {
    set_relative(instruction, USE_JUMP, GRAFT_EDGE_KEEP_ALIVE, imm19); /* b.cond, cbz, cbnz */
  } else if ((word & 0x7e000000) == 0x36000000) {                      /* tbz, tbnz */
    set_relative(instruction, USE_JUMP, GRAFT_EDGE_KEEP_ALIVE, 4 * signed_bits(word, 5, 14));
  } else if ((word & 0x9f000000) == 0x10000000) { /* adr */
    set_relative(instruction, USE_ADDRESS, GRAFT_AARCH64_ADR_PREL_LO21, imm19 + (word >> 29 & 3));
  } else if ((word & 0x3b000000) == 0x18000000) { /* ldr of a literal */
    set_relative(instruction, USE_ACCESS, GRAFT_AARCH64_LD_PREL_LO19, imm19);
    bool is_vector = word >> 26 & 1;
    instruction->access_bytes = (uint8_t)(4 << (word >> 30 & (is_vector ? 3 : 1)));
  }
}

static bool decode(struct bytes code, struct instruction *instruction) {
  enum {
    FRAME_POINTER = 29,
    STACK_POINTER = 31
  };
  if (code.size < INSTRUCTION_BYTES)
    return false;
  uint32_t word = load32(code.data);
  uint32_t source = word >> 5 & 31;
  *instruction = (struct instruction){
      .length = INSTRUCTION_BYTES,
      .is_indirect_call = (word & 0xfefff000) == 0xd63f0000, /* blr, also with authentication */
  };
  decode_relative(word, instruction);
  if ((word & 0x1f800000) == 0x12800000) /* movn, movz, movk */
    instruction->immediate = (uint64_t)(word >> 5 & 0xffff) << 16 * (word >> 21 & 3);
  else if ((word & 0x1f800000) == 0x11000000 && source != STACK_POINTER && source != FRAME_POINTER)
    instruction->immediate = (word >> 10 & 0xfff) << 12 * (word >> 22 & 1); /* add, sub, cmp */
  return true;
}

/* The kinds of the two families have the same order in <graft/aarch64.h>. */
static uint8_t replace_local_dynamic(uint8_t kind) {
  if (kind >= GRAFT_AARCH64_TLSLD_ADR_PREL21 && kind <= GRAFT_AARCH64_TLSLD_MOVW_G0_NC)
    return kind - GRAFT_AARCH64_TLSLD_ADR_PREL21 + GRAFT_AARCH64_TLSGD_ADR_PREL21;
  if (kind >= GRAFT_AARCH64_TLSLD_MOVW_DTPREL_G2 && kind <= GRAFT_AARCH64_TLS_DTPREL)
    return kind - GRAFT_AARCH64_TLSLD_MOVW_DTPREL_G2 + GRAFT_AARCH64_TLSLE_MOVW_TPREL_G2;
  return GRAFT_EDGE_KEEP_ALIVE;
}

const struct arch_reload aarch64_reload = {
    .add_cutover_stub = add_cutover_stub,
    .decode = decode,
    .return_code = {(const uint8_t *)"\xc0\x03\x5f\xd6", INSTRUCTION_BYTES}, /* ret */
    .replace_local_dynamic = replace_local_dynamic,
    .has_section_anchors = true,
};
