/* The AArch64 edge kinds, and their fixups. <graft/aarch64.h> describes the kinds. */
#include "arch/aarch64/aarch64.h"

#include "link/edge_kinds.h"
#include "link/fixup.h"

/* Where an instruction keeps its immediate. */
enum encoding {
  IN_IMM26 = 1,    /* b, bl */
  IN_IMM19,        /* b.cond, cbz, ldr of a literal */
  IN_IMM14,        /* tbz */
  IN_ADR,          /* adr, adrp: 21 bits in two parts */
  IN_IMM12,        /* add, ldr, str */
  IN_LOW12,        /* the same, for the low 12 bits of the value, which are then scaled */
  IN_LDR_AS_ADD,   /* the same, and the 64-bit ldr becomes an add */
  IN_IMM16,        /* movz, movk */
  IN_SIGNED_IMM16, /* the same, but a movz or movn becomes whichever suits the value's sign */
};

/* Clearing all other bits turns `ldr xT, [xN, #i]` into `add xT, xN, #0`. */
#define LDR_TO_ADD 0x910003ffU

#define K(name) GRAFT_AARCH64_##name
#define ELF(name, ...) [K(name)] = {#name, "R_AARCH64_" #name, __VA_ARGS__}
#define OWN(name, relocation, ...) [K(name)] = {#name, relocation, __VA_ARGS__}

#define FIELD(ENCODING, FORMULA, RANGE, value_bits, low_bits, all_traits)                          \
  .width = INSTRUCTION_BYTES, .encoding = IN_##ENCODING, .formula = FORMULA_##FORMULA,             \
  .range = RANGE_##RANGE, .bits = (value_bits), .shift = (low_bits), .traits = (all_traits)

#define BRANCH(ENCODING, bits, traits)                                                             \
  FIELD(ENCODING, DELTA, SIGNED, bits, 2, EDGE_ALIGNED | EDGE_JUMPS | (traits))
/* An offset in a page, for an access of 2^scale bytes. */
#define LOW12(FORMULA, RANGE, scale, traits)                                                       \
  FIELD(LOW12, FORMULA, RANGE, 12, scale, EDGE_ALIGNED | (traits))
/* One of the four groups of 16 bits. */
#define MOVE(RANGE, group, traits)                                                                 \
  FIELD(IMM16, ADDRESS, RANGE, 16 * (group) + 16, 16 * (group), traits)
#define SIGNED_MOVE(FORMULA, RANGE, group, traits)                                                 \
  FIELD(SIGNED_IMM16, FORMULA, RANGE, 16 * (group) + 17, 16 * (group), traits)
/* An instruction that refers to an entry for S + A. */
#define TO(ENTRY, kind, traits)                                                                    \
  REQUEST(INSTRUCTION_BYTES, ENTRY, K(kind), EDGE_ADDEND_IN_ENTRY | (traits))

/* clang-format off */
const struct edge_kind aarch64_edge_kinds[AARCH64_EDGE_KIND_COUNT] = {
    COMMON_EDGE_KINDS("R_AARCH64_NONE", "R_AARCH64_ABS64", NULL, NULL, "R_AARCH64_ABS16", NULL,
                      "R_AARCH64_PREL64", "R_AARCH64_PREL32", "R_AARCH64_PREL16", NULL, NULL, NULL),

    ELF(ABS32, INTEGER(4, ADDRESS, EITHER), .traits = EDGE_SHORT),
    ELF(PLT32, INTEGER(4, DELTA, SIGNED), .entry = ENTRY_STUB, .becomes = K(STUB_DELTA32)),
    ELF(GOTREL64, INTEGER(8, FROM_GOT, UNCHECKED)),
    ELF(GOTREL32, INTEGER(4, FROM_GOT, SIGNED)),

    ELF(CALL26, BRANCH(IMM26, 28, EDGE_PLAIN), .entry = ENTRY_STUB, .becomes = K(STUB_CALL26)),
    ELF(JUMP26, BRANCH(IMM26, 28, EDGE_PLAIN), .entry = ENTRY_STUB, .becomes = K(STUB_JUMP26)),
    ELF(CONDBR19, BRANCH(IMM19, 21, EDGE_PLAIN | EDGE_SHORT)),
    ELF(TSTBR14, BRANCH(IMM14, 16, EDGE_PLAIN | EDGE_SHORT)),

    ELF(LD_PREL_LO19, FIELD(IMM19, DELTA, SIGNED, 21, 2, EDGE_ALIGNED | EDGE_SHORT)),
    ELF(ADR_PREL_LO21, FIELD(ADR, DELTA, SIGNED, 21, 0, EDGE_SHORT)),
    ELF(ADR_PREL_PG_HI21, FIELD(ADR, PAGE_DELTA, SIGNED, 33, 12, EDGE_PLAIN | EDGE_SHORT)),
    ELF(ADR_PREL_PG_HI21_NC, FIELD(ADR, PAGE_DELTA, UNCHECKED, 33, 12, 0)),
    ELF(ADD_ABS_LO12_NC, LOW12(ADDRESS, UNCHECKED, 0, EDGE_PLAIN)),
    ELF(LDST8_ABS_LO12_NC, LOW12(ADDRESS, UNCHECKED, 0, EDGE_PLAIN)),
    ELF(LDST16_ABS_LO12_NC, LOW12(ADDRESS, UNCHECKED, 1, EDGE_PLAIN)),
    ELF(LDST32_ABS_LO12_NC, LOW12(ADDRESS, UNCHECKED, 2, EDGE_PLAIN)),
    ELF(LDST64_ABS_LO12_NC, LOW12(ADDRESS, UNCHECKED, 3, EDGE_PLAIN)),
    ELF(LDST128_ABS_LO12_NC, LOW12(ADDRESS, UNCHECKED, 4, EDGE_PLAIN)),

    ELF(MOVW_UABS_G0, MOVE(UNSIGNED, 0, 0)),
    ELF(MOVW_UABS_G0_NC, MOVE(UNCHECKED, 0, EDGE_PLAIN)),
    ELF(MOVW_UABS_G1, MOVE(UNSIGNED, 1, EDGE_SHORT)),
    ELF(MOVW_UABS_G1_NC, MOVE(UNCHECKED, 1, EDGE_PLAIN)),
    ELF(MOVW_UABS_G2, MOVE(UNSIGNED, 2, 0)),
    ELF(MOVW_UABS_G2_NC, MOVE(UNCHECKED, 2, EDGE_PLAIN)),
    ELF(MOVW_UABS_G3, MOVE(UNCHECKED, 3, EDGE_PLAIN)),
    ELF(MOVW_SABS_G0, SIGNED_MOVE(ADDRESS, SIGNED, 0, 0)),
    ELF(MOVW_SABS_G1, SIGNED_MOVE(ADDRESS, SIGNED, 1, EDGE_SHORT)),
    ELF(MOVW_SABS_G2, SIGNED_MOVE(ADDRESS, SIGNED, 2, 0)),
    ELF(MOVW_PREL_G0, SIGNED_MOVE(DELTA, SIGNED, 0, 0)),
    ELF(MOVW_PREL_G0_NC, SIGNED_MOVE(DELTA, UNCHECKED, 0, 0)),
    ELF(MOVW_PREL_G1, SIGNED_MOVE(DELTA, SIGNED, 1, 0)),
    ELF(MOVW_PREL_G1_NC, SIGNED_MOVE(DELTA, UNCHECKED, 1, 0)),
    ELF(MOVW_PREL_G2, SIGNED_MOVE(DELTA, SIGNED, 2, 0)),
    ELF(MOVW_PREL_G2_NC, SIGNED_MOVE(DELTA, UNCHECKED, 2, 0)),
    ELF(MOVW_PREL_G3, SIGNED_MOVE(DELTA, UNCHECKED, 3, 0)),

    ELF(ADR_GOT_PAGE, TO(GOT_SLOT, SLOT_PAGE21, 0)),
    ELF(LD64_GOT_LO12_NC, TO(GOT_SLOT, LDST64_ABS_LO12_NC, 0)),
    ELF(GOT_LD_PREL19, TO(GOT_SLOT, LD_PREL_LO19, 0)),
    ELF(LD64_GOTPAGE_LO15, TO(GOT_SLOT, FROM_GOT_PAGE_LO15, 0)),
    ELF(LD64_GOTOFF_LO15, TO(GOT_SLOT, FROM_GOT_LO15, 0)),
    ELF(MOVW_GOTOFF_G0_NC, TO(GOT_SLOT, FROM_GOT_G0_NC, 0)),
    ELF(MOVW_GOTOFF_G1, TO(GOT_SLOT, FROM_GOT_G1, 0)),
    ELF(GOTPCREL32, REQUEST(4, GOT_SLOT, GRAFT_EDGE_DELTA32, 0)),

    ELF(TLSGD_ADR_PREL21, TO(TLS_INDEX, ADR_PREL_LO21, EDGE_TLS)),
    ELF(TLSGD_ADR_PAGE21, TO(TLS_INDEX, ADR_PREL_PG_HI21, EDGE_TLS)),
    ELF(TLSGD_ADD_LO12_NC, TO(TLS_INDEX, ADD_ABS_LO12_NC, EDGE_TLS)),
    ELF(TLSGD_MOVW_G1, TO(TLS_INDEX, FROM_GOT_G1, EDGE_TLS)),
    ELF(TLSGD_MOVW_G0_NC, TO(TLS_INDEX, FROM_GOT_G0_NC, EDGE_TLS)),
    ELF(TLSLD_ADR_PREL21, TO(TLS_MODULE, ADR_PREL_LO21, EDGE_ANY_TARGET)),
    ELF(TLSLD_ADR_PAGE21, TO(TLS_MODULE, ADR_PREL_PG_HI21, EDGE_ANY_TARGET)),
    ELF(TLSLD_ADD_LO12_NC, TO(TLS_MODULE, ADD_ABS_LO12_NC, EDGE_ANY_TARGET)),
    ELF(TLSLD_MOVW_G1, TO(TLS_MODULE, FROM_GOT_G1, EDGE_ANY_TARGET)),
    ELF(TLSLD_MOVW_G0_NC, TO(TLS_MODULE, FROM_GOT_G0_NC, EDGE_ANY_TARGET)),
    ELF(TLSLD_LD_PREL19, TO(TLS_MODULE, LD_PREL_LO19, EDGE_ANY_TARGET)),
    ELF(TLSIE_ADR_GOTTPREL_PAGE21, TO(TP_SLOT, ADR_PREL_PG_HI21, STATIC_TLS)),
    ELF(TLSIE_LD64_GOTTPREL_LO12_NC, TO(TP_SLOT, LDST64_ABS_LO12_NC, STATIC_TLS)),
    ELF(TLSIE_LD_GOTTPREL_PREL19, TO(TP_SLOT, LD_PREL_LO19, STATIC_TLS)),
    ELF(TLSIE_MOVW_GOTTPREL_G1, TO(TP_SLOT, FROM_GOT_G1, STATIC_TLS)),
    ELF(TLSIE_MOVW_GOTTPREL_G0_NC, TO(TP_SLOT, FROM_GOT_G0_NC, STATIC_TLS)),
    ELF(TLSDESC_ADR_PAGE21, TO(TLS_DESCRIPTOR, ADR_PREL_PG_HI21, EDGE_TLS)),
    ELF(TLSDESC_LD64_LO12, TO(TLS_DESCRIPTOR, LDST64_ABS_LO12_NC, EDGE_TLS)),
    ELF(TLSDESC_ADD_LO12, TO(TLS_DESCRIPTOR, ADD_ABS_LO12_NC, EDGE_TLS)),
    ELF(TLSDESC_LD_PREL19, TO(TLS_DESCRIPTOR, LD_PREL_LO19, EDGE_TLS)),
    ELF(TLSDESC_ADR_PREL21, TO(TLS_DESCRIPTOR, ADR_PREL_LO21, EDGE_TLS)),
    ELF(TLSDESC_OFF_G1, TO(TLS_DESCRIPTOR, FROM_GOT_G1, EDGE_TLS)),
    ELF(TLSDESC_OFF_G0_NC, TO(TLS_DESCRIPTOR, FROM_GOT_G0_NC, EDGE_TLS)),

    ELF(TLSLD_MOVW_DTPREL_G2, SIGNED_MOVE(TLS_OFFSET, SIGNED, 2, OWN_TLS)),
    ELF(TLSLD_MOVW_DTPREL_G1, SIGNED_MOVE(TLS_OFFSET, SIGNED, 1, OWN_TLS)),
    ELF(TLSLD_MOVW_DTPREL_G1_NC, SIGNED_MOVE(TLS_OFFSET, UNCHECKED, 1, OWN_TLS)),
    ELF(TLSLD_MOVW_DTPREL_G0, SIGNED_MOVE(TLS_OFFSET, SIGNED, 0, OWN_TLS)),
    ELF(TLSLD_MOVW_DTPREL_G0_NC, SIGNED_MOVE(TLS_OFFSET, UNCHECKED, 0, OWN_TLS)),
    ELF(TLSLD_ADD_DTPREL_HI12, FIELD(IMM12, TLS_OFFSET, UNSIGNED, 24, 12, OWN_TLS)),
    ELF(TLSLD_ADD_DTPREL_LO12, LOW12(TLS_OFFSET, UNSIGNED, 0, OWN_TLS)),
    ELF(TLSLD_ADD_DTPREL_LO12_NC, LOW12(TLS_OFFSET, UNCHECKED, 0, OWN_TLS)),
    ELF(TLSLD_LDST8_DTPREL_LO12, LOW12(TLS_OFFSET, UNSIGNED, 0, OWN_TLS)),
    ELF(TLSLD_LDST8_DTPREL_LO12_NC, LOW12(TLS_OFFSET, UNCHECKED, 0, OWN_TLS)),
    ELF(TLSLD_LDST16_DTPREL_LO12, LOW12(TLS_OFFSET, UNSIGNED, 1, OWN_TLS)),
    ELF(TLSLD_LDST16_DTPREL_LO12_NC, LOW12(TLS_OFFSET, UNCHECKED, 1, OWN_TLS)),
    ELF(TLSLD_LDST32_DTPREL_LO12, LOW12(TLS_OFFSET, UNSIGNED, 2, OWN_TLS)),
    ELF(TLSLD_LDST32_DTPREL_LO12_NC, LOW12(TLS_OFFSET, UNCHECKED, 2, OWN_TLS)),
    ELF(TLSLD_LDST64_DTPREL_LO12, LOW12(TLS_OFFSET, UNSIGNED, 3, OWN_TLS)),
    ELF(TLSLD_LDST64_DTPREL_LO12_NC, LOW12(TLS_OFFSET, UNCHECKED, 3, OWN_TLS)),
    ELF(TLSLD_LDST128_DTPREL_LO12, LOW12(TLS_OFFSET, UNSIGNED, 4, OWN_TLS)),
    ELF(TLSLD_LDST128_DTPREL_LO12_NC, LOW12(TLS_OFFSET, UNCHECKED, 4, OWN_TLS)),
    ELF(TLS_DTPREL, INTEGER(8, TLS_OFFSET, UNCHECKED), .traits = EDGE_TLS),
    ELF(TLS_DTPMOD, INTEGER(8, TLS_KEY, UNCHECKED), .traits = EDGE_TLS),

    ELF(TLSLE_MOVW_TPREL_G2, SIGNED_MOVE(TP_OFFSET, SIGNED, 2, STATIC_TLS)),
    ELF(TLSLE_MOVW_TPREL_G1, SIGNED_MOVE(TP_OFFSET, SIGNED, 1, STATIC_TLS)),
    ELF(TLSLE_MOVW_TPREL_G1_NC, SIGNED_MOVE(TP_OFFSET, UNCHECKED, 1, STATIC_TLS)),
    ELF(TLSLE_MOVW_TPREL_G0, SIGNED_MOVE(TP_OFFSET, SIGNED, 0, STATIC_TLS)),
    ELF(TLSLE_MOVW_TPREL_G0_NC, SIGNED_MOVE(TP_OFFSET, UNCHECKED, 0, STATIC_TLS)),
    ELF(TLSLE_ADD_TPREL_HI12, FIELD(IMM12, TP_OFFSET, UNSIGNED, 24, 12, STATIC_TLS)),
    ELF(TLSLE_ADD_TPREL_LO12, LOW12(TP_OFFSET, UNSIGNED, 0, STATIC_TLS)),
    ELF(TLSLE_ADD_TPREL_LO12_NC, LOW12(TP_OFFSET, UNCHECKED, 0, STATIC_TLS)),
    ELF(TLSLE_LDST8_TPREL_LO12, LOW12(TP_OFFSET, UNSIGNED, 0, STATIC_TLS)),
    ELF(TLSLE_LDST8_TPREL_LO12_NC, LOW12(TP_OFFSET, UNCHECKED, 0, STATIC_TLS)),
    ELF(TLSLE_LDST16_TPREL_LO12, LOW12(TP_OFFSET, UNSIGNED, 1, STATIC_TLS)),
    ELF(TLSLE_LDST16_TPREL_LO12_NC, LOW12(TP_OFFSET, UNCHECKED, 1, STATIC_TLS)),
    ELF(TLSLE_LDST32_TPREL_LO12, LOW12(TP_OFFSET, UNSIGNED, 2, STATIC_TLS)),
    ELF(TLSLE_LDST32_TPREL_LO12_NC, LOW12(TP_OFFSET, UNCHECKED, 2, STATIC_TLS)),
    ELF(TLSLE_LDST64_TPREL_LO12, LOW12(TP_OFFSET, UNSIGNED, 3, STATIC_TLS)),
    ELF(TLSLE_LDST64_TPREL_LO12_NC, LOW12(TP_OFFSET, UNCHECKED, 3, STATIC_TLS)),
    ELF(TLSLE_LDST128_TPREL_LO12, LOW12(TP_OFFSET, UNSIGNED, 4, STATIC_TLS)),
    ELF(TLSLE_LDST128_TPREL_LO12_NC, LOW12(TP_OFFSET, UNCHECKED, 4, STATIC_TLS)),
    ELF(TLS_TPREL, INTEGER(8, TP_OFFSET, UNCHECKED), .traits = STATIC_TLS),

    OWN(STUB_CALL26, "R_AARCH64_CALL26", BRANCH(IMM26, 28, EDGE_RELAXABLE), .becomes = K(CALL26)),
    OWN(STUB_JUMP26, "R_AARCH64_JUMP26", BRANCH(IMM26, 28, EDGE_RELAXABLE), .becomes = K(JUMP26)),
    OWN(STUB_DELTA32, "R_AARCH64_PLT32",
        INTEGER(4, DELTA, SIGNED), .traits = EDGE_RELAXABLE, .becomes = GRAFT_EDGE_DELTA32),
    OWN(SLOT_PAGE21, "R_AARCH64_ADR_GOT_PAGE",
        FIELD(ADR, PAGE_DELTA, SIGNED, 33, 12, EDGE_RELAXABLE), .becomes = K(ADR_PREL_PG_HI21)),
    OWN(RELAXED_ADD, NULL, FIELD(LDR_AS_ADD, ADDRESS, UNCHECKED, 12, 0, 0)),
    OWN(FROM_GOT_PAGE_LO15, "R_AARCH64_LD64_GOTPAGE_LO15",
        FIELD(IMM12, FROM_GOT_PAGE, UNSIGNED, 15, 3, EDGE_ALIGNED)),
    OWN(FROM_GOT_LO15, "R_AARCH64_LD64_GOTOFF_LO15",
        FIELD(IMM12, FROM_GOT, UNSIGNED, 15, 3, EDGE_ALIGNED)),
    OWN(FROM_GOT_G0_NC, "R_AARCH64_MOVW_GOTOFF_G0_NC", SIGNED_MOVE(FROM_GOT, UNCHECKED, 0, 0)),
    OWN(FROM_GOT_G1, "R_AARCH64_MOVW_GOTOFF_G1", SIGNED_MOVE(FROM_GOT, SIGNED, 1, 0)),
    OWN(TLS_DESCRIPTOR, NULL, .width = 16, .formula = FORMULA_TLS_DESCRIPTOR, .traits = EDGE_TLS),
    OWN(TLV_DESCRIPTOR, NULL, .width = 24, .formula = FORMULA_TLV_DESCRIPTOR, .traits = EDGE_TLS),
    OWN(TLV_PAGE21, NULL, TO(TLV_SLOT, SLOT_PAGE21, EDGE_TLS)),
    OWN(TLV_LOAD_LO12, NULL, TO(TLV_SLOT, LDST64_ABS_LO12_NC, EDGE_TLS)),
    OWN(GOT_POINTER64, NULL, REQUEST(8, GOT_SLOT, GRAFT_EDGE_POINTER64, 0)),
};
/* clang-format on */

/* Replaces `count` bits of the instruction, from bit `lowest` up. */
static inline uint32_t with_bits(uint32_t instruction, unsigned lowest, unsigned count,
                                 uint64_t value) {
  uint32_t mask = ((1U << count) - 1) << lowest;
  return (instruction & ~mask) | ((uint32_t)value << lowest & mask);
}

static inline uint32_t with_signed_imm16(uint32_t instruction, uint64_t bits, bool is_negative) {
  enum {
    IS_MOVK = 1 << 29,
    IS_MOVZ_BIT = 30 /* if it is not a movk; clear for movn, which inverts its immediate */
  };
  if (instruction & IS_MOVK)
    return with_bits(instruction, 5, 16, bits);
  instruction = with_bits(instruction, IS_MOVZ_BIT, 1, !is_negative);
  return with_bits(instruction, 5, 16, is_negative ? ~bits : bits);
}

static uint32_t encoded(const struct edge_kind *kind, uint32_t instruction, uint64_t value) {
  uint64_t bits = value >> kind->shift;
  switch (kind->encoding) {
  case IN_IMM26:
    return with_bits(instruction, 0, 26, bits);
  case IN_IMM19:
    return with_bits(instruction, 5, 19, bits);
  case IN_IMM14:
    return with_bits(instruction, 5, 14, bits);
  case IN_ADR:
    return with_bits(with_bits(instruction, 29, 2, bits), 5, 19, bits >> 2);
  case IN_IMM12:
    return with_bits(instruction, 10, 12, bits);
  case IN_LOW12:
    return with_bits(instruction, 10, 12, (value & 0xfff) >> kind->shift);
  case IN_LDR_AS_ADD:
    return with_bits(instruction & LDR_TO_ADD, 10, 12, value);
  case IN_IMM16:
    return with_bits(instruction, 5, 16, bits);
  default:
    /* The top group leaves no higher bits for a movn to set. */
    return with_signed_imm16(instruction, bits, (int64_t)value < 0 && kind->shift < 48);
  }
}

bool aarch64_encode(const struct edge_kind *kind, uint8_t *field, uint64_t value) {
  store32(field, encoded(kind, load32(field), value));
  return true;
}

/* ---- The fast path ----
 *
 * The kinds in code follow each other unpredictably, so a branch on the kind would often be
 * mispredicted. Instead each common one has a recipe, and one sequence with no branch applies any.
 */

struct recipe {
  uint64_t place_mask;  /* the value is S + A - (P & place_mask) */
  uint64_t forbidden;   /* each of these bits must equal the one below it, or zero for bit 0 */
  uint64_t used;        /* the bits that go into the instruction */
  uint64_t factor;      /* used bits * factor >> FACTOR_BITS lines them up with `field` */
  uint32_t field, kept; /* the instruction's bits that come from the value, and that stay */
};

enum {
  FACTOR_BITS = 14
};

/* Takes bit `from` of the value to bit `to` of the instruction. The sum of two makes two copies. */
#define MOVES(from, to) (1ULL << (FACTOR_BITS + (to) - (from)))
#define SIGNED_IN(bits, alignment) .forbidden = (~0ULL << (bits) | ((alignment) - 1))

static const struct recipes {
  uint64_t none; /* so that no recipe is at offset zero */
  struct recipe branch, page, add, relaxed_add, load64;
} recipes = {
    .branch = {~0ULL, SIGNED_IN(28, 4), .used = ~0ULL, .factor = MOVES(2, 0), .field = 0x03ffffff,
               .kept = 0xfc000000},
    .page = {~0xfffULL, SIGNED_IN(33, 1), .used = 0x1fffff000,
             .factor = MOVES(14, 5) + MOVES(12, 29), .field = 0x60ffffe0, .kept = 0x9f00001f},
    .add = {.used = 0xfff, .factor = MOVES(0, 10), .field = 0x003ffc00, .kept = 0xffc003ff},
    .relaxed_add = {.used = 0xfff, .factor = MOVES(0, 10), .field = 0x003ffc00, .kept = LDR_TO_ADD},
    .load64 = {.forbidden = 7,
               .used = 0xfff,
               .factor = MOVES(3, 10),
               .field = 0x003ffc00,
               .kept = 0xffc003ff},
};

#define FOR(name) offsetof(struct recipes, name)

/* Zero for none. An offset in bytes saves scaling an index. */
static const uint16_t recipe_of_kind[AARCH64_EDGE_KIND_COUNT] = {
    [K(CALL26)] = FOR(branch),
    [K(JUMP26)] = FOR(branch),
    [K(STUB_CALL26)] = FOR(branch),
    [K(STUB_JUMP26)] = FOR(branch),
    [K(ADR_PREL_PG_HI21)] = FOR(page),
    [K(SLOT_PAGE21)] = FOR(page),
    [K(ADD_ABS_LO12_NC)] = FOR(add),
    [K(RELAXED_ADD)] = FOR(relaxed_add),
    [K(LDST64_ABS_LO12_NC)] = FOR(load64),
};

/* False, with nothing written, if the edge has no recipe or does not fit it. */
TEMPLATE bool follow_recipe(const struct edge *edge, const uint64_t *addresses, uint8_t *memory,
                            uint64_t start) {
  size_t offset = recipe_of_kind[edge->kind];
  if (UNLIKELY(!offset))
    return false;
  const struct recipe *recipe = (const void *)((const char *)&recipes + offset);
  uint64_t value = addresses[edge->target] + (uint64_t)edge->addend -
                   ((start + edge->offset) & recipe->place_mask);
  if (UNLIKELY((value ^ value << 1) & recipe->forbidden))
    return false;
  uint32_t bits = (uint32_t)((value & recipe->used) * recipe->factor >> FACTOR_BITS);
  uint8_t *field = memory + edge->offset;
  store32(field, (load32(field) & recipe->kept) | (bits & recipe->field));
  return true;
}

/* Returns the first edge for which follow_recipe fails, or `end`. The loop has a function of its
 * own so that no register is spent on what the other edges need. */
__attribute__((noinline)) static const struct edge *
follow_recipes(const struct edge *edge, const struct edge *end, const uint64_t *addresses,
               uint8_t *memory, uint64_t start, size_t prefetch_distance) {
  for (; edge < end && follow_recipe(edge, addresses, memory, start); edge++)
    prefetch_at(edge, prefetch_distance);
  return edge;
}

#define TRY(kind) try_fixup(&aarch64_edge_kinds[kind], aarch64_encode, fixup)

/* These come in runs, in data and unwind records. */
static inline bool try_common_data(unsigned kind, struct fixup fixup) {
  if (kind == GRAFT_EDGE_DELTA32)
    return TRY(GRAFT_EDGE_DELTA32);
  if (kind == GRAFT_EDGE_POINTER64)
    return TRY(GRAFT_EDGE_POINTER64);
  return kind == GRAFT_EDGE_BACK_DELTA32 && TRY(GRAFT_EDGE_BACK_DELTA32);
}

bool aarch64_fix_up(graft_graph *graph, graft_block index, uint8_t *memory,
                    const struct tls_runtime *tls) {
  const struct block *block = &graph->blocks.items[index];
  if (!GRAFT_FAST_PATHS || block_protection(graph, block) != GRAFT_CODE)
    return fix_up_block(graph, index, memory, tls, try_common_data);
  const struct edge *first = block_edges(graph, block);
  const struct edge *end = first + block->edge_count;
  for (const struct edge *edge = first;; edge++) {
    edge = follow_recipes(edge, end, graph->addresses, memory, block->address,
                          graph->prefetch_distance);
    if (edge == end)
      return true;
    if (!fix_up_edge(graph, (struct edge_ref){index, (uint32_t)(edge - first)}, memory, tls))
      return false;
  }
}

bool aarch64_copy_and_fix_up(graft_graph *graph, graft_block index, uint8_t *memory,
                             const struct tls_runtime *tls) {
  const struct block *block = &graph->blocks.items[index];
  if (block_protection(graph, block) != GRAFT_CODE)
    return copy_and_fix_up_block(graph, index, memory, tls, try_common_data);
  struct gradual_copy copy = {memory, block->content, block->size, 0};
  const uint64_t *addresses = graph->addresses;
  uint64_t start = block->address;
  const struct edge *first = block_edges(graph, block);
  for (const struct edge *edge = first, *end = first + block->edge_count; edge < end; edge++) {
    prefetch_ahead(edge);
    copy_for_edge(&copy, edge->offset);
    if (UNLIKELY(!follow_recipe(edge, addresses, memory, start)) &&
        !fix_up_edge(graph, (struct edge_ref){index, (uint32_t)(edge - first)}, memory, tls))
      return false;
  }
  copy_up_to(&copy, copy.size);
  return true;
}
