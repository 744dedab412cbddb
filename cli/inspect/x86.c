#include "inspect/x86.h"

#include "report.h"

#ifndef GRAFT_HAVE_ZYDIS

bool x86_decode(const uint8_t *bytes, size_t size, struct x86_instruction *instruction) {
  fail("this build of graft cannot decode x86-64 instructions\n"
       "  install libzydis-dev, and build graft again");
}

#else

#include <Zydis/Zydis.h>

#define ZYDIS_FUNCTIONS(F)                                                                         \
  F(ZydisDecoderInit)                                                                              \
  F(ZydisDecoderDecodeFull)                                                                        \
  F(ZydisFormatterInit)                                                                            \
  F(ZydisFormatterSetProperty)                                                                     \
  F(ZydisFormatterFormatInstruction)                                                               \
  F(ZydisMnemonicGetString)

static struct {
  void *library;
  ZYDIS_FUNCTIONS(DECLARE_OPTIONAL_FUNCTION)
  ZydisDecoder decoder;
  ZydisFormatter formatter;
} zydis;

static void open_zydis(void) {
  /* Zydis 4.1's macros for the parts of its version lack parentheses. */
  uint64_t version = ZYDIS_VERSION;
  zydis.library = require_library(
      format_text("libZydis.so.%d.%d", (int)(version >> 48), (uint16_t)(version >> 32)),
      "decoding x86-64 instructions");
#define BIND(name) *(void **)&zydis.name = require_function(zydis.library, #name);
  ZYDIS_FUNCTIONS(BIND)
  zydis.ZydisDecoderInit(&zydis.decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  zydis.ZydisFormatterInit(&zydis.formatter, ZYDIS_FORMATTER_STYLE_INTEL);
  static const ZydisFormatterProperty turned_off[] = {
      ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE,
      ZYDIS_FORMATTER_PROP_ADDR_PADDING_RELATIVE, ZYDIS_FORMATTER_PROP_DISP_PADDING,
      ZYDIS_FORMATTER_PROP_IMM_PADDING};
  for (size_t i = 0; i < COUNT_OF(turned_off); i++)
    zydis.ZydisFormatterSetProperty(&zydis.formatter, turned_off[i], 0);
}

/* LLVM lists a register that is read and written twice: among the results, and where it stands. */
static bool is_tied(const ZydisDecodedInstruction *decoded, const ZydisDecodedOperand *operand) {
  if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER ||
      operand->visibility != ZYDIS_OPERAND_VISIBILITY_EXPLICIT)
    return false;
  switch (decoded->mnemonic) {
  case ZYDIS_MNEMONIC_BSF: /* these leave all or part of the result as it was */
  case ZYDIS_MNEMONIC_BSR:
  case ZYDIS_MNEMONIC_CVTSI2SD:
  case ZYDIS_MNEMONIC_CVTSI2SS:
  case ZYDIS_MNEMONIC_CVTSD2SS:
  case ZYDIS_MNEMONIC_CVTSS2SD:
  case ZYDIS_MNEMONIC_SQRTSD:
  case ZYDIS_MNEMONIC_SQRTSS:
  case ZYDIS_MNEMONIC_MOVHPS:
  case ZYDIS_MNEMONIC_MOVHPD:
  case ZYDIS_MNEMONIC_MOVLPS:
  case ZYDIS_MNEMONIC_MOVLPD:
    return operand->id == 0;
  default:
    return (operand->actions & ZYDIS_OPERAND_ACTION_CONDWRITE) ||
           (operand->actions & ZYDIS_OPERAND_ACTION_READWRITE) == ZYDIS_OPERAND_ACTION_READWRITE;
  }
}

static void add_memory(struct x86_instruction *instruction, const ZydisDecodedInstruction *decoded,
                       const ZydisDecodedOperandMem *memory) {
  if (decoded->attributes & ZYDIS_ATTRIB_HAS_MODRM) {
    add_register_operand(&instruction->operands); /* the base */
    add_value_operand(&instruction->operands, memory->scale ? memory->scale : 1);
    add_register_operand(&instruction->operands); /* the index */
  }
  add_value_operand(&instruction->operands, memory->disp.value);
  add_register_operand(&instruction->operands); /* the segment */
}

/* Operands are in Intel order, without the ones that the opcode implies. */
static void number_operands(struct x86_instruction *instruction,
                            const ZydisDecodedInstruction *decoded,
                            const ZydisDecodedOperand *operands) {
  bool is_exchange =
      decoded->mnemonic == ZYDIS_MNEMONIC_XCHG || decoded->mnemonic == ZYDIS_MNEMONIC_XADD;
  if (is_exchange || (decoded->operand_count_visible && is_tied(decoded, &operands[0])))
    add_register_operand(&instruction->operands);
  if (is_exchange && operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY)
    add_register_operand(&instruction->operands);
  for (const ZydisDecodedOperand *operand = operands;
       operand < operands + decoded->operand_count_visible; operand++) {
    if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY)
      add_memory(instruction, decoded, &operand->mem);
    else if (operand->visibility != ZYDIS_OPERAND_VISIBILITY_EXPLICIT ||
             (operand->encoding == ZYDIS_OPERAND_ENCODING_MASK &&
              operand->reg.value == ZYDIS_REGISTER_K0))
      continue;
    else if (operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
      add_value_operand(&instruction->operands, operand->imm.value.s);
    else
      add_register_operand(&instruction->operands);
  }
}

static void find_distance(struct x86_instruction *instruction, const ZydisDecodedOperand *operand) {
  if (operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE && operand->imm.is_relative) {
    instruction->has_distance = instruction->is_branch = true;
    instruction->distance = operand->imm.value.s;
  } else if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY &&
             operand->mem.base == ZYDIS_REGISTER_RIP) {
    instruction->has_distance = true;
    instruction->distance = operand->mem.disp.value;
  }
}

bool x86_decode(const uint8_t *bytes, size_t size, struct x86_instruction *instruction) {
  if (!zydis.library)
    open_zydis();
  ZydisDecodedInstruction decoded;
  ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
  if (!ZYAN_SUCCESS(zydis.ZydisDecoderDecodeFull(&zydis.decoder, bytes, size, &decoded, operands)))
    return false;
  *instruction = (struct x86_instruction){
      .length = decoded.length, .mnemonic = zydis.ZydisMnemonicGetString(decoded.mnemonic)};
  number_operands(instruction, &decoded, operands);
  for (size_t i = 0; i < decoded.operand_count_visible; i++)
    find_distance(instruction, &operands[i]);
  return ZYAN_SUCCESS(zydis.ZydisFormatterFormatInstruction(
      &zydis.formatter, &decoded, operands, decoded.operand_count_visible, instruction->text,
      sizeof instruction->text, ZYDIS_RUNTIME_ADDRESS_NONE, NULL));
}

#endif
