/* Capstone gives the text. It shows aliases and scaled offsets, whereas LLVM's operands are the
 * instruction's own fields, so those are decoded here. */
#include "inspect/aarch64.h"

#include "report.h"

#include <string.h>

/* ---- Operands ---- */

/* How each letter of a class's `operands` is decoded. `r` is a register. */
static const struct field {
  char letter;
  uint8_t first_bit, bits;
  bool is_signed;
  uint8_t factor;
} fields[] = {
    {'B', 0, 26, true, 1},   /* a distance in instructions */
    {'C', 5, 19, true, 1},   /* likewise */
    {'T', 5, 14, true, 1},   /* likewise */
    {'c', 0, 4, false, 1},   /* a condition */
    {'p', 0, 5, false, 1},   /* a prefetch operation */
    {'i', 10, 12, false, 1}, /* an immediate, or an offset in units of the access */
    {'s', 22, 1, false, 12}, /* the shift of that immediate */
    {'w', 5, 16, false, 1},  /* a wide immediate */
    {'h', 21, 2, false, 16}, /* its shift */
    {'u', 12, 9, true, 1},   /* an unscaled offset */
    {'P', 15, 7, true, 1},   /* a pair's offset, in units of one register */
    {'L', 10, 13, false, 1}, /* a logical immediate, still encoded */
    {'R', 16, 6, false, 1},  /* a bitfield's immr */
    {'S', 10, 6, false, 1},  /* and its imms */
};

/* The first that matches counts. `A` is adr's split distance, and `b` the bit that tbz tests. A
 * register that is both read and written is two operands. */
static const struct instruction_class {
  uint32_t mask, match;
  const char *operands;
} classes[] = {
    {0x7c000000, 0x14000000, "B"},     /* b, bl */
    {0xff000000, 0x54000000, "cC"},    /* b.cond */
    {0x7e000000, 0x34000000, "rC"},    /* cbz, cbnz */
    {0x7e000000, 0x36000000, "rbT"},   /* tbz, tbnz */
    {0x1f000000, 0x10000000, "rA"},    /* adr, adrp */
    {0xff000000, 0xd8000000, "pC"},    /* prfm of a literal */
    {0x3b000000, 0x18000000, "rC"},    /* ldr of a literal */
    {0x1f800000, 0x11000000, "rris"},  /* add, sub */
    {0x7f800000, 0x72800000, "rrwh"},  /* movk */
    {0x3f800000, 0x12800000, "rwh"},   /* movn, movz */
    {0x1f800000, 0x12000000, "rrL"},   /* and, orr, eor */
    {0x7f800000, 0x33000000, "rrrRS"}, /* bfm */
    {0x3f800000, 0x13000000, "rrRS"},  /* sbfm, ubfm */
    {0xffc00000, 0xf9800000, "pri"},   /* prfm */
    {0x3b000000, 0x39000000, "rri"},   /* ldr, str */
    {0xffe00c00, 0xf8800000, "pru"},   /* prfum */
    {0x3b200400, 0x38000000, "rru"},   /* ldur, stur, ldtr, sttr */
    {0x3b200400, 0x38000400, "rrru"},  /* ldr and str that write their base back */
    {0x3a800000, 0x28000000, "rrrP"},  /* ldp, stp */
    {0x3a800000, 0x28800000, "rrrrP"}, /* those that write their base back */
    {0xff000000, 0xd4000000, "w"},     /* svc, brk */
};

static int64_t signed_bits(uint32_t word, unsigned first, unsigned count) {
  int64_t sign = (int64_t)1 << (count - 1);
  return ((word >> first & (2 * sign - 1)) ^ sign) - sign;
}

static int64_t value_of(char letter, uint32_t word) {
  if (letter == 'A')
    return 4 * signed_bits(word, 5, 19) + (word >> 29 & 3);
  if (letter == 'b')
    return (word >> 31) << 5 | (word >> 19 & 31);
  const struct field *field = fields;
  while (field->letter != letter)
    field++;
  if (field->is_signed)
    return signed_bits(word, field->first_bit, field->bits);
  return (int64_t)field->factor * (word >> field->first_bit & ((1U << field->bits) - 1));
}

struct aarch64_instruction aarch64_decode(uint32_t word) {
  struct aarch64_instruction instruction = {0};
  const struct instruction_class *found = classes;
  while (found < classes + COUNT_OF(classes) && (word & found->mask) != found->match)
    found++;
  if (found == classes + COUNT_OF(classes))
    return instruction;
  for (const char *letter = found->operands; *letter; letter++) {
    if (*letter == 'r') {
      add_register_operand(&instruction.operands);
      continue;
    }
    int64_t value = value_of(*letter, word);
    add_value_operand(&instruction.operands, value);
    if (!strchr("ABCT", *letter))
      continue;
    instruction.is_relative = true;
    instruction.is_to_page = *letter == 'A' && word >> 31;
    instruction.distance = *letter == 'A' ? value : AARCH64_INSTRUCTION_BYTES * value;
  }
  return instruction;
}

/* ---- Text ---- */

#if !__has_include(<capstone/capstone.h>)

const char *aarch64_text(uint32_t word, bool omits_place) {
  fail("this build of graft cannot disassemble AArch64 instructions\n"
       "  install libcapstone-dev, and build graft again");
}

#else

#include <capstone/capstone.h>

#define CAPSTONE_FUNCTIONS(F) F(cs_open) F(cs_malloc) F(cs_disasm_iter)

static struct {
  void *library;
  CAPSTONE_FUNCTIONS(DECLARE_OPTIONAL_FUNCTION)
  csh handle;
  cs_insn *instruction;
} capstone;

static void open_capstone(void) {
  const cs_arch aarch64 = (cs_arch)1; /* CS_ARCH_ARM64, which version 6 renames */
  capstone.library = require_library(format_text("libcapstone.so.%d", CS_API_MAJOR),
                                     "disassembling AArch64 instructions");
#define BIND(name) *(void **)&capstone.name = require_function(capstone.library, #name);
  CAPSTONE_FUNCTIONS(BIND)
  if (capstone.cs_open(aarch64, CS_MODE_LITTLE_ENDIAN, &capstone.handle) != CS_ERR_OK ||
      !(capstone.instruction = capstone.cs_malloc(capstone.handle)))
    fail("Capstone was built without AArch64");
}

/* Compilers put these in most functions, and Capstone 4 calls them all `hint`. */
static const char *hint_name(uint32_t word) {
  static const char *const names[] = {
      [7] = "xpaclri", [25] = "paciasp", [27] = "pacibsp", [29] = "autiasp", [31] = "autibsp",
      [32] = "bti",    [34] = "bti c",   [36] = "bti j",   [38] = "bti jc",
  };
  uint32_t number = word >> 5 & 0x7f;
  return (word & 0xfffff01f) == 0xd503201f && number < COUNT_OF(names) ? names[number] : NULL;
}

const char *aarch64_text(uint32_t word, bool omits_place) {
  if (!capstone.library)
    open_capstone();
  if (hint_name(word))
    return hint_name(word);
  const uint8_t *bytes = (const uint8_t *)&word;
  size_t size = sizeof word;
  uint64_t address = 0;
  if (!capstone.cs_disasm_iter(capstone.handle, &bytes, &size, &address, capstone.instruction))
    return format_text(".inst %#010x", word);
  const char *operands = capstone.instruction->op_str;
  int length = (int)strlen(operands);
  if (omits_place) {
    const char *comma = strrchr(operands, ',');
    length = comma ? (int)(comma + 1 - operands) : 0;
  }
  return format_text("%s%s%.*s", capstone.instruction->mnemonic, length ? " " : "", length,
                     operands);
}

#endif
