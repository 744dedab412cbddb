/* x86-64's table for the Mach-O reader: its relocations, and its compact unwind. */
#include "arch/x86_64/x86_64.h"
#include "format/macho/machine.h"

/* ---- Compact unwind ----
 *
 *   mode  frame address (CFA)                              saved registers
 *   1     rbp + 16                                         five 3-bit slots, from rbp - 8 * size
 *   2     rsp + 8 * size                                   pushed just below the return address;
 *   3     rsp + the word at function + size + 8 * extra    a count, and their order as a number
 *   4     the object's own FDE says */

enum unwind_mode {
  MODE_RBP_FRAME = 1,
  MODE_STACK_SIZE,
  MODE_STACK_SIZE_IN_CODE,
  MODE_DWARF,
};

enum {
  WORD = 8,
  SAVED_REGISTERS = 6,
  RBP_FRAME_SLOTS = 5,
};

/* Compact unwind numbers these from one. */
static const uint8_t dwarf_registers[SAVED_REGISTERS] = {
    DWARF_RBX, DWARF_R12, DWARF_R12 + 1, DWARF_R12 + 2, DWARF_R12 + 3, DWARF_RBP};

static bool expand_rbp_frame(uint32_t encoding, struct cfa_program *program) {
  cfa_define(program, DWARF_RBP, (uint64_t)2 * WORD);
  cfa_saved(program, DWARF_RBP, 2);
  unsigned words_below_rbp = compact_unwind_bits(encoding, 16, 8);
  for (unsigned slot = 0; slot < RBP_FRAME_SLOTS; slot++) {
    unsigned number = compact_unwind_bits(encoding, 3 * slot, 3);
    if (!number)
      continue;
    if (number >= SAVED_REGISTERS || slot >= words_below_rbp)
      return false;
    cfa_saved(program, dwarf_registers[number - 1], 2 + words_below_rbp - slot);
  }
  return true;
}

/* The order is a mixed-radix number. From the lowest address up, each digit picks one of the
 * registers that no earlier digit picked: one of six, then one of five, and so on. */
static bool expand_frameless(uint32_t encoding, uint64_t stack_size, struct cfa_program *program) {
  unsigned count = compact_unwind_bits(encoding, 10, 3);
  unsigned order = compact_unwind_bits(encoding, 0, 10);
  if (count > SAVED_REGISTERS || stack_size < (uint64_t)WORD * (count + 1))
    return false;
  unsigned digits[SAVED_REGISTERS];
  for (unsigned i = count; i-- > 0;) {
    digits[i] = order % (SAVED_REGISTERS - i);
    order /= SAVED_REGISTERS - i;
  }
  cfa_define(program, DWARF_RSP, stack_size);
  uint8_t left[SAVED_REGISTERS];
  memcpy(left, dwarf_registers, sizeof left);
  for (unsigned i = 0; i < count; i++) {
    cfa_saved(program, left[digits[i]], 1 + count - i);
    memmove(left + digits[i], left + digits[i] + 1, SAVED_REGISTERS - 1 - digits[i]);
  }
  return order == 0;
}

static bool expand_compact_unwind(uint32_t encoding, struct bytes code,
                                  struct cfa_program *program) {
  uint32_t size = compact_unwind_bits(encoding, 16, 8);
  uint64_t extra = compact_unwind_bits(encoding, 13, 3);
  uint32_t subtracted;
  /* A debugger stops at the first instruction, where there is no frame yet. */
  cfa_advance(program, 1);
  switch (compact_unwind_mode(encoding)) {
  case MODE_RBP_FRAME:
    return expand_rbp_frame(encoding, program);
  case MODE_STACK_SIZE:
    return expand_frameless(encoding, (uint64_t)WORD * size, program);
  case MODE_STACK_SIZE_IN_CODE:
    return bytes_read(code, size, &subtracted, sizeof subtracted) &&
           expand_frameless(encoding, subtracted + WORD * extra, program);
  default:
    return false;
  }
}

/* ---- Relocations ----
 *
 * SIGNED_1, 2 and 4 say that so many bytes of the instruction follow the field. The addend allows
 * for them already; they matter only for telling which block a section-relative target is in. */

enum relocation_type {
  UNSIGNED,
  SIGNED,
  BRANCH,
  GOT_LOAD,
  GOT,
  SUBTRACTOR,
  SIGNED_1,
  SIGNED_2,
  SIGNED_4,
  TLV,
};

static const uint8_t common_kinds[256] = {
    [MACHO_LAST_BYTE(SIGNED, 1, 2, 0)] = GRAFT_EDGE_DELTA32,
    [MACHO_LAST_BYTE(SIGNED, 1, 2, 1)] = GRAFT_EDGE_DELTA32,
    [MACHO_LAST_BYTE(BRANCH, 1, 2, 1)] = GRAFT_X86_BRANCH32,
    [MACHO_LAST_BYTE(GOT_LOAD, 1, 2, 1)] = GRAFT_X86_GOT_LOAD32,
};

/* Apple's helpers for half floats use integer registers, and libgcc's use xmm0. */
static enum macho_convention convention_of(const char *name) {
  const char *source = after_prefix(name, "__trunc");
  bool is_helper = source ? *source && strchr("sdx", *source) && strcmp(source + 1, "fhf2") == 0
                          : name[0] == '_' && strcmp(name, "__extendhfsf2") == 0;
  return is_helper ? MACHO_ALWAYS_DIFFERS : MACHO_SAME_CONVENTION;
}

#define TYPE(name, ...) [name] = {"X86_64_RELOC_" #name, __VA_ARGS__}

enum {
  POINTER = MACHO_ANY_TARGET(0, 2) | MACHO_ANY_TARGET(0, 3),
  DISTANCE = MACHO_ANY_TARGET(1, 2),
  DISTANCE_TO_SYMBOL = MACHO_FORM(1, 2, 1),
};

const struct macho_machine macho_x86_64 = {
    .cpu_type = 0x01000007,
    .generic_subtype = 3,
    .name = "x86_64",
    .arch = &arch_x86_64,
    .types =
        {
            TYPE(UNSIGNED, POINTER, .kinds = {[2] = GRAFT_EDGE_POINTER32, GRAFT_EDGE_POINTER64}),
            TYPE(SUBTRACTOR, POINTER, .traits = MACHO_SUBTRACTOR),
            TYPE(SIGNED, DISTANCE, .kinds[2] = GRAFT_EDGE_DELTA32),
            TYPE(SIGNED_1, DISTANCE, .kinds[2] = GRAFT_EDGE_DELTA32, .bytes_after = 1),
            TYPE(SIGNED_2, DISTANCE, .kinds[2] = GRAFT_EDGE_DELTA32, .bytes_after = 2),
            TYPE(SIGNED_4, DISTANCE, .kinds[2] = GRAFT_EDGE_DELTA32, .bytes_after = 4),
            TYPE(BRANCH, DISTANCE | MACHO_ANY_TARGET(1, 0),
                 .kinds = {GRAFT_EDGE_DELTA8, [2] = GRAFT_X86_BRANCH32}),
            TYPE(GOT_LOAD, DISTANCE_TO_SYMBOL, .kinds[2] = GRAFT_X86_GOT_LOAD32),
            TYPE(GOT, DISTANCE_TO_SYMBOL, .kinds[2] = GRAFT_X86_GOT_DELTA32),
            TYPE(TLV, DISTANCE_TO_SYMBOL, .kinds[2] = GRAFT_X86_TLV_LOAD32,
                 .traits = MACHO_THREAD_LOCAL),
        },
    .common_kinds = common_kinds,
    .convention_of = convention_of,
    .dwarf_mode = MODE_DWARF,
    .expand_compact_unwind = expand_compact_unwind,
};
