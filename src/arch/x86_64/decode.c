/* An instruction is prefixes, an opcode, perhaps a ModRM byte that describes an operand (with a SIB
 * byte and a displacement if it says so), and perhaps an immediate. The opcode decides which of
 * those follow, so one letter for each opcode is enough:
 *
 *   .  nothing             m  ModRM                  p  this is a prefix
 *   b  8-bit immediate     B  ModRM and b            2  the next byte is in the second map
 *   z  16 or 32 bits       Z  ModRM and z            3  another opcode byte, and then m
 *   v  16, 32 or 64 bits   t  ModRM; test has more   4  another opcode byte, and then B
 *   w  16 bits             s  8-bit branch           V  a VEX or EVEX prefix, which names a map
 *   e  24 bits             r  32-bit branch          x  invalid
 *   a  an address */
#include "arch/x86_64/decode.h"

/* clang-format off */
static const char first_map[] =
    "mmmmbzxxmmmmbzx2" "mmmmbzxxmmmmbzxx" "mmmmbzpxmmmmbzpx" "mmmmbzpxmmmmbzpx"
    "pppppppppppppppp" "................" "xxVmppppzZbB...." "ssssssssssssssss"
    "BZxBmmmmmmmmmmmm" "..........x....." "aaaa....bz......" "bbbbbbbbvvvvvvvv"
    "BBw.VVBZe.w..bx." "mmmmxxx.mmmmmmmm" "ssssbbbbrrxs...." "p.pp..tt......mm";
static const char second_map[] =
    "mmmmx.....x.xm.B" "mmmmmmmmmmmmmmmm" "mmmmxxxxmmmmmmmm" "......x.3x4xxxxx"
    "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "BBBBmmm.mmxxmmmm"
    "rrrrrrrrrrrrrrrr" "mmmmmmmmmmmmmmmm" "...mBmxx...mBmmm" "mmmmmmmmmmBmmmmm"
    "mmBmBBBm........" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm";
/* clang-format on */

enum {
  LONGEST_INSTRUCTION = 15,
  /* Decoding reads fewer bytes than this, so only an instruction's end needs a check. */
  READABLE_BYTES = 2 * LONGEST_INSTRUCTION + 2,
  SECOND_MAP = 0x100, /* added to an opcode */
  OTHER_MAP = 0x200,
};

struct decoder {
  const uint8_t *bytes; /* READABLE_BYTES of them */
  unsigned at;
  unsigned opcode;
  uint8_t rex, modrm;
  uint8_t distance_bytes; /* 1 or 4 if it has a distance */
  bool has_repeat_prefix; /* which makes an SSE instruction work on one float */
  bool has_short_operand, has_wide_operand, has_short_address;
};

static void read_prefixes(struct decoder *decoder) {
  for (; first_map[decoder->bytes[decoder->at]] == 'p' && decoder->at < LONGEST_INSTRUCTION;
       decoder->at++) {
    uint8_t prefix = decoder->bytes[decoder->at];
    decoder->has_short_operand |= prefix == 0x66;
    decoder->has_short_address |= prefix == 0x67;
    decoder->has_repeat_prefix |= prefix == 0xf3;
    decoder->has_wide_operand = (prefix & 0xf8) == 0x48;
    decoder->rex = (prefix & 0xf0) == 0x40 ? prefix : 0;
  }
}

/* Returns the opcode's letter. */
static char read_opcode(struct decoder *decoder) {
  uint8_t first = decoder->bytes[decoder->at++];
  char shape = first_map[first];
  unsigned map = 1;
  decoder->opcode = first;
  if (shape == 'V') {
    if (first != 0xc5)
      map = decoder->bytes[decoder->at] & (first == 0xc4 ? 0x1f : 0x07);
    decoder->at += first == 0xc5 ? 1 : first == 0xc4 ? 2 : 3;
  } else if (shape != '2') {
    return shape;
  }
  uint8_t second = decoder->bytes[decoder->at++];
  decoder->opcode = (map == 1 ? SECOND_MAP : OTHER_MAP) + second;
  if (shape == 'V' && map == 4) /* APX */
    return 'x';
  if (shape == 'V' && (map != 1 || second_map[second] == 'x'))
    return map == 3 ? 'B' : 'm';
  shape = second_map[second];
  if (shape != '3' && shape != '4')
    return shape;
  decoder->at++;
  return shape == '3' ? 'm' : 'B';
}

static enum operand_use use_of_memory_operand(unsigned opcode) {
  switch (opcode) {
  case 0x8d: /* lea */
    return USE_ADDRESS;
  case 0x88: /* the forms of mov */
  case 0x89:
  case 0xc6:
  case 0xc7:
  case SECOND_MAP + 0x11:
  case SECOND_MAP + 0x29:
  case SECOND_MAP + 0x7f:
  case SECOND_MAP + 0xd6:
    return USE_STORE;
  default:
    return USE_ACCESS;
  }
}

/* Returns ModRM's middle field, which extends some opcodes. */
static unsigned read_operand(struct decoder *decoder, struct instruction *instruction) {
  uint8_t modrm = decoder->modrm = decoder->bytes[decoder->at++];
  unsigned mode = modrm >> 6;
  unsigned base = modrm & 7;
  if (mode == 0 && base == 5) {
    instruction->field = decoder->at;
    decoder->distance_bytes = 4;
    instruction->access_bytes = decoder->has_repeat_prefix ? 4 : 8;
    instruction->use = use_of_memory_operand(decoder->opcode);
  }
  if (mode != 3 && base == 4)
    base = decoder->bytes[decoder->at++] & 7;
  decoder->at += mode == 1 ? 1 : mode == 2 || (mode == 0 && base == 5) ? 4 : 0;
  return modrm >> 3 & 7;
}

static uint8_t immediate_bytes(const struct decoder *decoder, char shape, unsigned extension) {
  uint8_t full = decoder->has_short_operand && !decoder->has_wide_operand ? 2 : 4;
  switch (shape) {
  case 'b':
  case 'B':
  case 's':
    return 1;
  case 'w':
    return 2;
  case 'e':
    return 3;
  case 'r':
    return 4;
  case 'z':
  case 'Z':
    return full;
  case 'v':
    return decoder->has_wide_operand ? 8 : full;
  case 'a':
    return decoder->has_short_address ? 4 : 8;
  case 't':
    return extension > 1 ? 0 : decoder->opcode == 0xf6 ? 1 : full;
  default:
    return 0;
  }
}

static void describe_distance(const struct decoder *decoder, struct instruction *instruction) {
  const uint8_t *field = decoder->bytes + instruction->field;
  bool is_short = decoder->distance_bytes == 1;
  bool is_branch = instruction->use == USE_CALL || instruction->use == USE_JUMP;
  instruction->is_relative = true;
  instruction->bias = instruction->length - instruction->field;
  instruction->distance =
      instruction->length + (int64_t)(is_short ? (int8_t)*field : (int32_t)load32(field));
  instruction->edge_kind = is_short    ? GRAFT_EDGE_KEEP_ALIVE
                           : is_branch ? GRAFT_X86_BRANCH32
                                       : GRAFT_EDGE_DELTA32;
}

/* Arithmetic on %rsp sizes the frame, and older GCCs start an initialiser with comparisons. Neither
 * says anything about the statement that follows. */
static bool is_bookkeeping(const struct decoder *decoder, unsigned extension) {
  enum {
    COMPARE = 7,
    RSP_AS_REGISTER = 0xc4
  };
  return (decoder->opcode == 0x81 || decoder->opcode == 0x83) &&
         (extension == COMPARE || (decoder->modrm & 0xc7) == RSP_AS_REGISTER);
}

static bool read_instruction(struct decoder *decoder, size_t available,
                             struct instruction *instruction) {
  *instruction = (struct instruction){0};
  read_prefixes(decoder);
  char shape = read_opcode(decoder);
  bool has_modrm = shape == 'm' || shape == 'B' || shape == 'Z' || shape == 't';
  unsigned extension = has_modrm ? read_operand(decoder, instruction) : 0;
  uint8_t immediate = immediate_bytes(decoder, shape, extension);
  instruction->length = decoder->at + immediate;
  if (shape == 'x' || instruction->length > available)
    return false;
  if (shape == 'r' || shape == 's') {
    instruction->field = decoder->at;
    instruction->use = decoder->opcode == 0xe8 ? USE_CALL : USE_JUMP;
    decoder->distance_bytes = immediate;
  } else if (immediate && !is_bookkeeping(decoder, extension)) {
    instruction->immediate =
        load64(decoder->bytes + decoder->at) & UINT64_MAX >> (64 - 8 * immediate);
  }
  if (decoder->distance_bytes)
    describe_distance(decoder, instruction);
  instruction->is_indirect_call = decoder->opcode == 0xff && (extension == 2 || extension == 3);
  instruction->is_padding = decoder->opcode == SECOND_MAP + 0x1f;
  return true;
}

/* The parts of an instruction that name its registers. */
struct encoding {
  unsigned opcode;
  uint8_t rex, modrm;
};

static bool decode(struct bytes code, struct instruction *instruction, struct encoding *encoding) {
  uint8_t padded[READABLE_BYTES] = {0};
  size_t available = min_u64(code.size, LONGEST_INSTRUCTION);
  struct decoder decoder = {.bytes = code.data};
  if (code.size < READABLE_BYTES)
    decoder.bytes = memcpy(padded, code.data, available);
  bool is_valid = read_instruction(&decoder, available, instruction);
  *encoding = (struct encoding){decoder.opcode, decoder.rex, decoder.modrm};
  return is_valid;
}

bool x86_decode(struct bytes code, struct instruction *instruction) {
  struct encoding encoding;
  return decode(code, instruction, &encoding);
}

/* Unoptimised code loads each argument into any register, and then moves it to its own. */
size_t x86_find_first_argument(struct bytes code) {
  enum {
    RDI = 7,
    REGISTERS = 16
  };
  size_t loaded_at[REGISTERS];
  struct encoding encoding;
  struct instruction instruction;
  memset(loaded_at, 0xff, sizeof loaded_at);
  for (size_t at = 0;
       decode((struct bytes){code.data + at, code.size - at}, &instruction, &encoding);
       at += instruction.length) {
    unsigned reg = (encoding.modrm >> 3 & 7) | (encoding.rex & 4) << 1;
    unsigned operand = (encoding.modrm & 7) | (encoding.rex & 1) << 3;
    bool is_between_registers = encoding.modrm >> 6 == 3;
    if (encoding.opcode == 0x8d || encoding.opcode == 0x8b) /* lea, or a load as from the GOT */
      loaded_at[reg] = instruction.is_relative ? at : SIZE_MAX;
    else if ((encoding.opcode & ~7U) == 0xb8) /* mov $address, %reg */
      loaded_at[(encoding.opcode & 7) | (encoding.rex & 1) << 3] = at;
    else if (is_between_registers)
      loaded_at[operand] = encoding.opcode == 0x89 ? loaded_at[reg] : SIZE_MAX;
  }
  return loaded_at[RDI];
}
