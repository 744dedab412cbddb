/* AArch64's table for the Mach-O reader, which calls it arm64: its relocations, and its compact
 * unwind. */
#include "arch/aarch64/aarch64.h"
#include "arch/aarch64/macho_calls.h"
#include "format/macho/machine.h"

/* ---- Compact unwind ----
 *
 *   mode  frame address (CFA)             saved registers, from the CFA down
 *   2     sp + 16 * bits 12 to 23         the pairs that the low bits list; x30 stays live
 *   3     the object's own FDE says
 *   4     x29 + 16                        x30, x29, and then the pairs */

enum unwind_mode {
  MODE_FRAMELESS = 2,
  MODE_DWARF,
  MODE_FRAME,
};

enum {
  DWARF_X19 = 19,
  DWARF_FRAME_POINTER = 29,
  DWARF_LINK_REGISTER = 30,
  DWARF_SP = 31,
  DWARF_D8 = 72,

  INTEGER_PAIRS = 5, /* bits 0 to 4: x19 and x20, up to x27 and x28 */
  FIRST_VECTOR_BIT = 8,
  VECTOR_PAIRS = 4, /* d8 and d9, up to d14 and d15 */
  UNUSED_BITS = 0xe0,
};

/* `words` counts the 8-byte words that are saved so far. */
static void save_pairs(struct cfa_program *program, uint32_t pairs, unsigned first_register,
                       unsigned *words) {
  for (unsigned number = first_register; pairs; pairs >>= 1, number += 2) {
    if (!(pairs & 1))
      continue;
    cfa_saved(program, number, ++*words);
    cfa_saved(program, number + 1, ++*words);
  }
}

static bool expand_compact_unwind(uint32_t encoding, struct bytes code,
                                  struct cfa_program *program) {
  unsigned mode = compact_unwind_mode(encoding);
  unsigned stack_words = 2 * compact_unwind_bits(encoding, 12, 12);
  unsigned words = 0;
  (void)code;
  if ((mode != MODE_FRAME && mode != MODE_FRAMELESS) || encoding & UNUSED_BITS)
    return false;
  /* A debugger stops at the first instruction, where there is no frame yet. */
  cfa_advance(program, INSTRUCTION_BYTES);
  if (mode == MODE_FRAME) {
    cfa_define(program, DWARF_FRAME_POINTER, 16);
    cfa_saved(program, DWARF_LINK_REGISTER, ++words);
    cfa_saved(program, DWARF_FRAME_POINTER, ++words);
  } else {
    cfa_define(program, DWARF_SP, (uint64_t)8 * stack_words);
  }
  save_pairs(program, compact_unwind_bits(encoding, 0, INTEGER_PAIRS), DWARF_X19, &words);
  save_pairs(program, compact_unwind_bits(encoding, FIRST_VECTOR_BIT, VECTOR_PAIRS), DWARF_D8,
             &words);
  return mode == MODE_FRAME || words <= stack_words;
}

/* ---- Relocations ----
 *
 * ELF has a relocation for each kind of instruction. Mach-O has fewer, and leaves the linker to
 * look at the instruction. Its immediate is zero, and any addend comes in an ADDEND. */

enum relocation_type {
  UNSIGNED,
  SUBTRACTOR,
  BRANCH26,
  PAGE21,
  PAGEOFF12,
  GOT_LOAD_PAGE21,
  GOT_LOAD_PAGEOFF12,
  POINTER_TO_GOT,
  TLVP_LOAD_PAGE21,
  TLVP_LOAD_PAGEOFF12,
  ADDEND,
  AUTHENTICATED_POINTER,
};

static bool is_add_immediate(uint32_t instruction) {
  return (instruction & 0x5fc00000) == 0x11000000; /* add or adds, with no shift */
}

static bool is_load_or_store(uint32_t instruction) {
  return (instruction & 0x3b000000) == 0x39000000; /* with an unsigned, scaled offset */
}

/* The offset is scaled by the size of the access. */
static unsigned kind_of_access(uint32_t instruction) {
  bool is_128_bits = (instruction & 0xc4800000) == 0x04800000;
  return is_128_bits ? GRAFT_AARCH64_LDST128_ABS_LO12_NC
                     : GRAFT_AARCH64_LDST8_ABS_LO12_NC + (instruction >> 30);
}

static const char *check_instruction(unsigned type, uint32_t instruction, unsigned *kind) {
  uint32_t immediate = instruction & 0x003ffc00;
  switch (type) {
  case BRANCH26:
    if ((instruction & 0x7c000000) != 0x14000000)
      return "is not on a b or bl";
    *kind = instruction >> 31 ? GRAFT_AARCH64_CALL26 : GRAFT_AARCH64_JUMP26;
    immediate = instruction & 0x03ffffff;
    break;
  case PAGE21:
  case GOT_LOAD_PAGE21:
  case TLVP_LOAD_PAGE21:
    if ((instruction & 0x9f000000) != 0x90000000)
      return "is not on an adrp";
    immediate = instruction & 0x60ffffe0;
    break;
  case PAGEOFF12:
    if (is_load_or_store(instruction))
      *kind = kind_of_access(instruction);
    else if (!is_add_immediate(instruction))
      return "is not on an add, a load or a store";
    break;
  case GOT_LOAD_PAGEOFF12:
  case TLVP_LOAD_PAGEOFF12:
    if ((instruction & 0xffc00000) != 0xf9400000)
      return "is not on a 64-bit ldr";
    break;
  default: /* POINTER_TO_GOT is data, in which assemblers leave a number that means nothing */
    return NULL;
  }
  return immediate ? "is on an instruction whose immediate is not zero" : NULL;
}

static enum macho_convention convention_of(const char *name) {
  unsigned kind = aarch64_classify_apple_call(name).kind;
  if (kind == APPLE_CALL_RETURNS_THIS)
    return MACHO_ALWAYS_DIFFERS;
  return kind == APPLE_CALL_SAME ? MACHO_SAME_CONVENTION : MACHO_IMPORT_DIFFERS;
}

/* No field here is a distance from its own end, so the fast path takes only pointers. */
static const uint8_t common_kinds[256];

#define TYPE(name, ...) [name] = {"ARM64_RELOC_" #name, __VA_ARGS__}

enum {
  POINTER = MACHO_ANY_TARGET(0, 2) | MACHO_ANY_TARGET(0, 3),
  FROM_HERE = MACHO_FORM(1, 2, 1),
  IN_PAGE = MACHO_FORM(0, 2, 1),

  BARE = MACHO_NO_FIELD_ADDEND,
  WITH_ADDEND = BARE | MACHO_TAKES_ADDEND,
  THREAD_LOCAL = BARE | MACHO_THREAD_LOCAL,
};

const struct macho_machine macho_aarch64 = {
    .cpu_type = 0x0100000c,
    .generic_subtype = 0,
    .name = "arm64",
    .arch = &arch_aarch64,
    .refused_subtype = {2,
                        "is Mach-O for arm64e, whose authenticated pointers graft does not sign"},
    .types =
        {
            TYPE(UNSIGNED, POINTER, .kinds = {[2] = GRAFT_EDGE_POINTER32, GRAFT_EDGE_POINTER64}),
            TYPE(SUBTRACTOR, POINTER, .traits = MACHO_SUBTRACTOR),
            TYPE(ADDEND, MACHO_FORM(0, 2, 0), .traits = MACHO_ADDEND),
            TYPE(BRANCH26, FROM_HERE, .kinds[2] = GRAFT_AARCH64_CALL26, .traits = WITH_ADDEND),
            TYPE(PAGE21, FROM_HERE, .kinds[2] = GRAFT_AARCH64_ADR_PREL_PG_HI21,
                 .traits = WITH_ADDEND),
            TYPE(PAGEOFF12, IN_PAGE, .kinds[2] = GRAFT_AARCH64_ADD_ABS_LO12_NC,
                 .traits = WITH_ADDEND),
            TYPE(GOT_LOAD_PAGE21, FROM_HERE, .kinds[2] = GRAFT_AARCH64_ADR_GOT_PAGE,
                 .traits = BARE),
            TYPE(GOT_LOAD_PAGEOFF12, IN_PAGE, .kinds[2] = GRAFT_AARCH64_LD64_GOT_LO12_NC,
                 .traits = BARE),
            TYPE(POINTER_TO_GOT, FROM_HERE | MACHO_FORM(0, 3, 1),
                 .kinds = {[2] = GRAFT_AARCH64_GOTPCREL32, GRAFT_AARCH64_GOT_POINTER64},
                 .traits = BARE),
            TYPE(TLVP_LOAD_PAGE21, FROM_HERE, .kinds[2] = GRAFT_AARCH64_TLV_PAGE21,
                 .traits = THREAD_LOCAL),
            TYPE(TLVP_LOAD_PAGEOFF12, IN_PAGE, .kinds[2] = GRAFT_AARCH64_TLV_LOAD_LO12,
                 .traits = THREAD_LOCAL),
            TYPE(AUTHENTICATED_POINTER,
                 .refusal = "is one of arm64e's authenticated pointers, which graft does not sign"),
        },
    .check_instruction = check_instruction,
    .common_kinds = common_kinds,
    .marks_data_in_code = true,
    .convention_of = convention_of,
    .dwarf_mode = MODE_DWARF,
    .expand_compact_unwind = expand_compact_unwind,
};
