/* Finding a variable's static storage in its location expression.
 *
 * Mostly that is one address. But clang's optimiser splits a struct into a symbol for each field
 * that is used, which makes an expression of pieces, and keeps a variable that takes only two
 * values as a flag, from which the expression computes the value. */
#include "base/name.h"
#include "feature/reload/dwarf/reader.h"

enum operation {
  OP_ADDR = 0x03,
  OP_CONST1U = 0x08, /* then const1s, and likewise for 2, 4 and 8 bytes */
  OP_CONST8S = 0x0f,
  OP_CONSTU = 0x10,
  OP_CONSTS = 0x11,
  OP_DEREF = 0x06,
  OP_MINUS = 0x1c,
  OP_MUL = 0x1e,
  OP_PLUS = 0x22,
  OP_PLUS_UCONST = 0x23,
  OP_LIT0 = 0x30,
  OP_LIT31 = 0x4f,
  OP_PIECE = 0x93,
  OP_DEREF_SIZE = 0x94,
  OP_FORM_TLS_ADDRESS = 0x9b,
  OP_STACK_VALUE = 0x9f,
  OP_ADDRX = 0xa1,
  OP_CONSTX = 0xa2,
  OP_GNU_PUSH_TLS_ADDRESS = 0xe0,
};

/* False for an operation that no static variable needs. */
static bool read_operand(struct cursor *cursor, unsigned operation, uint64_t *operand) {
  *operand = 0;
  if (operation >= OP_CONST1U && operation <= OP_CONST8S) {
    *operand = cursor_unsigned(cursor, (size_t)1 << (operation - OP_CONST1U) / 2);
    return true;
  }
  switch (operation) {
  case OP_ADDR:
    *operand = cursor_unsigned(cursor, 8);
    return true;
  case OP_DEREF_SIZE:
    *operand = cursor_unsigned(cursor, 1);
    return true;
  case OP_CONSTS:
    *operand = (uint64_t)cursor_sleb(cursor);
    return true;
  case OP_CONSTU:
  case OP_PLUS_UCONST:
  case OP_PIECE:
  case OP_ADDRX:
  case OP_CONSTX:
    *operand = cursor_uleb(cursor);
    return true;
  case OP_DEREF:
  case OP_MINUS:
  case OP_MUL:
  case OP_PLUS:
  case OP_STACK_VALUE:
  case OP_FORM_TLS_ADDRESS:
  case OP_GNU_PUSH_TLS_ADDRESS:
    return true;
  default:
    return operation >= OP_LIT0 && operation <= OP_LIT31;
  }
}

/* Reads up to the end of one piece. Leaves piece->address zero if that has no static storage. */
static bool read_piece(const struct dwarf_info *info, const struct die *die, struct cursor *cursor,
                       uint64_t *position, struct dwarf_piece *piece) {
  uint64_t first_operand = 0;
  bool is_loaded = false;
  *piece = (struct dwarf_piece){0};
  for (unsigned count = 0; cursor->offset < cursor->bytes.size; count++) {
    unsigned operation = (unsigned)cursor_unsigned(cursor, 1);
    uint64_t operand;
    if (!read_operand(cursor, operation, &operand) || cursor->overrun)
      return false;
    if (operation == OP_PIECE) {
      piece->position = *position + 1;
      piece->encoding = name_mix(piece->encoding, operand);
      *position += operand;
      break;
    }
    if (operation == OP_ADDRX || operation == OP_CONSTX) {
      struct cursor table = {info->sections.addr, .offset = die->addr_base + 8 * operand};
      operand = cursor_unsigned(&table, 8);
    }
    if (!count) {
      first_operand = operand;
      piece->address = operation == OP_ADDR || operation == OP_ADDRX ? operand : 0;
    } else if (operation == OP_FORM_TLS_ADDRESS || operation == OP_GNU_PUSH_TLS_ADDRESS) {
      piece->address = first_operand;
    } else if (operation == OP_STACK_VALUE && !is_loaded) { /* the address is the value */
      piece->address = 0;
    } else {
      is_loaded |= operation == OP_DEREF || operation == OP_DEREF_SIZE;
      piece->encoding = name_mix(name_mix(piece->encoding, operation), operand);
    }
  }
  return true;
}

bool dwarf_next_piece(const struct dwarf_info *info, const struct die *die, struct cursor *cursor,
                      uint64_t *position, struct dwarf_piece *piece) {
  while (cursor->offset < cursor->bytes.size && read_piece(info, die, cursor, position, piece))
    if (piece->address)
      return true;
  return false;
}
