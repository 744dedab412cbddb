/* An opcode has a class in its low three bits. Above them, arithmetic and jumps have a bit that
 * picks a register over the immediate and a four-bit operation; loads and stores have a two-bit
 * size and a three-bit mode. RFC 9669 has the tables. */
#include "inspect/bpf.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct slot {
  uint8_t opcode;
  uint8_t dst : 4;
  uint8_t src : 4;
  int16_t offset;
  int32_t imm;
};

enum {
  LD,
  LDX,
  ST,
  STX,
  ALU32,
  JMP,
  JMP32,
  ALU64
};

enum {
  USES_REGISTER = 0x08,
  LDDW = 0x18,
  GOTO = 0x05,
  GOTOL = 0x06,
  GOTOX = 0x0d,
  CALL = 0x85,
  CALLX = 0x8d,
  EXIT = 0x95,
  MAY_GOTO = 0xe5,
};

static unsigned class_of(struct slot slot) {
  return slot.opcode & 7;
}

static char register_letter(struct slot slot) {
  return class_of(slot) == ALU32 || class_of(slot) == JMP32 ? 'w' : 'r';
}

static const char *number(int32_t value) {
  return format_text("%s0x%llx", value < 0 ? "-" : "", llabs(value));
}

static const char *source(struct slot slot) {
  return slot.opcode & USES_REGISTER ? format_text("%c%d", register_letter(slot), slot.src)
                                     : number(slot.imm);
}

static const char *spell_arithmetic(struct slot slot) {
  enum {
    DIV = 3,
    NEG = 8,
    MOD = 9,
    MOV = 11,
    END = 13
  };
  static const char *const operators[16] = {
      "+=", "-=", "*=", "/=", "|=", "&=", "<<=", ">>=", NULL, "%=", "^=", "=", "s>>="};
  unsigned operation = slot.opcode >> 4;
  const char *target = format_text("%c%d", register_letter(slot), slot.dst);
  if (operation == NEG)
    return format_text("%s = -%s", target, target);
  if (operation == END) {
    const char *order = slot.opcode & USES_REGISTER ? "be" : "le";
    return format_text("r%d = %s%d r%d", slot.dst, class_of(slot) == ALU64 ? "bswap" : order,
                       slot.imm, slot.dst);
  }
  if (operation == MOV && slot.offset)
    return format_text("%s = (s%d)%s", target, slot.offset, source(slot));
  bool is_signed = (operation == DIV || operation == MOD) && slot.offset == 1;
  if (!operators[operation])
    return NULL;
  return format_text("%s %s%s %s", target, is_signed ? "s" : "", operators[operation],
                     source(slot));
}

static const char *spell_jump(struct slot slot, struct bpf_instruction *instruction) {
  static const char *const conditions[16] = {NULL,  "==", ">",  ">=", "&",  "!=", "s>",
                                             "s>=", NULL, NULL, "<",  "<=", "s<", "s<="};
  if (slot.opcode == EXIT)
    return "exit";
  if (slot.opcode == GOTOX || slot.opcode == CALLX)
    return format_text("%s r%d", slot.opcode == GOTOX ? "gotox" : "callx", slot.dst);
  if (slot.opcode == CALL && slot.src != 1)
    return format_text("call %s", number(slot.imm));

  bool is_long = slot.opcode == CALL || slot.opcode == GOTOL;
  instruction->is_branch = true;
  instruction->distance = (int64_t)sizeof slot * (is_long ? slot.imm : slot.offset);
  if (is_long)
    return slot.opcode == CALL ? "call" : "gotol";
  if (slot.opcode == GOTO || slot.opcode == MAY_GOTO)
    return slot.opcode == GOTO ? "goto" : "may_goto";
  const char *condition = conditions[slot.opcode >> 4];
  if (!condition)
    return NULL;
  return format_text("if %c%d %s %s goto", register_letter(slot), slot.dst, condition,
                     source(slot));
}

static unsigned access_bits(struct slot slot) {
  static const unsigned bits[] = {32, 16, 8, 64};
  return bits[slot.opcode >> 3 & 3];
}

static const char *address(struct slot slot, unsigned base) {
  return format_text("r%u %c 0x%x", base, slot.offset < 0 ? '-' : '+', abs(slot.offset));
}

static const char *pointer(struct slot slot, char sign, unsigned base) {
  return format_text("(%c%u *)(%s)", sign, access_bits(slot), address(slot, base));
}

static const char *spell_atomic(struct slot slot, char letter) {
  enum {
    FETCH = 0x01,
    XCHG = 0xe1,
    CMPXCHG = 0xf1,
    LOAD_ACQUIRE = 0x100,
    STORE_RELEASE = 0x110
  };
  static const struct {
    int32_t code;
    const char *name, *assignment;
  } operations[] = {
      {0x00, "add", "+="}, {0x40, "or", "|="}, {0x50, "and", "&="}, {0xa0, "xor", "^="}};
  const char *value = format_text("%c%d", letter, slot.src);
  const char *place = pointer(slot, 'u', slot.dst);
  const char *width = access_bits(slot) == 64 ? "_64" : "32_32";
  if (slot.imm == XCHG)
    return format_text("%s = xchg%s(%s, %s)", value, width, address(slot, slot.dst), value);
  if (slot.imm == CMPXCHG)
    return format_text("%c0 = cmpxchg%s(%s, %c0, %s)", letter, width, address(slot, slot.dst),
                       letter, value);
  if (slot.imm == LOAD_ACQUIRE)
    return format_text("%c%d = load_acquire(%s)", letter, slot.dst, pointer(slot, 'u', slot.src));
  if (slot.imm == STORE_RELEASE)
    return format_text("store_release(%s, %s)", place, value);
  for (size_t i = 0; i < COUNT_OF(operations); i++) {
    if (slot.imm == operations[i].code)
      return format_text("lock *%s %s %s", place, operations[i].assignment, value);
    if (slot.imm == (operations[i].code | FETCH))
      return format_text("%s = atomic_fetch_%s(%s, %s)", value, operations[i].name, place, value);
  }
  return NULL;
}

static const char *spell_access(struct slot slot) {
  enum {
    PACKET = 0x20,
    PACKET_INDEXED = 0x40,
    MEMORY = 0x60,
    SIGNED = 0x80,
    ATOMIC = 0xc0
  };
  char letter = access_bits(slot) == 64 ? 'r' : 'w';
  switch (slot.opcode & 0xe7) {
  case LD | PACKET:
    return format_text("r0 = *(u%u *)skb[%s]", access_bits(slot), number(slot.imm));
  case LD | PACKET_INDEXED:
    return format_text("r0 = *(u%u *)skb[r%d]", access_bits(slot), slot.src);
  case LDX | MEMORY:
    return format_text("%c%d = *%s", letter, slot.dst, pointer(slot, 'u', slot.src));
  case LDX | SIGNED:
    return format_text("r%d = *%s", slot.dst, pointer(slot, 's', slot.src));
  case ST | MEMORY:
    return format_text("*%s = %s", pointer(slot, 'u', slot.dst), number(slot.imm));
  case STX | MEMORY:
    return format_text("*%s = %c%d", pointer(slot, 'u', slot.dst), letter, slot.src);
  case STX | ATOMIC:
    return spell_atomic(slot, letter);
  default:
    return NULL;
  }
}

bool bpf_decode(const uint8_t *bytes, size_t size, struct bpf_instruction *instruction) {
  struct slot slots[2];
  *instruction = (struct bpf_instruction){.length = sizeof *slots * (bytes[0] == LDDW ? 2 : 1)};
  if (size < instruction->length)
    return false;
  memcpy(slots, bytes, instruction->length);
  struct slot slot = slots[0];
  if (slot.opcode == LDDW)
    instruction->text = format_text("r%d = 0x%" PRIx64 " ll", slot.dst,
                                    (uint64_t)(uint32_t)slots[1].imm << 32 | (uint32_t)slot.imm);
  else if (class_of(slot) == ALU32 || class_of(slot) == ALU64)
    instruction->text = spell_arithmetic(slot);
  else if (class_of(slot) == JMP || class_of(slot) == JMP32)
    instruction->text = spell_jump(slot, instruction);
  else
    instruction->text = spell_access(slot);
  return instruction->text;
}
