#include "arch/bpf/emit/bounds.h"

#include "arch/bpf/emit/lookup.h"

enum {
  LOOKAHEAD = 24, /* instructions */
};

void bounds_init(struct bounds *bounds, const struct bpf_program *program) {
  *bounds = (struct bounds){.program = program, .rights[FRAME_POINTER] = WRITABLE};
  bounds->windows[FRAME_POINTER] = (struct window){-(int32_t)program->frame_bytes, 0};
}

/* Register `to` now holds register `from` + `offset`. */
static void note_sum(struct bounds *bounds, unsigned to, unsigned from, int32_t offset) {
  struct window window = bounds->windows[from];
  int64_t low = (int64_t)window.low - offset, high = (int64_t)window.high - offset;
  bool fits = low == (int32_t)low && high == (int32_t)high;
  bounds->windows[to] = (struct window){(int32_t)low, (int32_t)high};
  bool may_be_null = bounds->rights[from] == WRITABLE_UNLESS_NULL;
  bounds->rights[to] = fits && !(may_be_null && offset) ? bounds->rights[from] : NO_WINDOW;
}

static void note_constant(struct bounds *bounds, unsigned to, uint64_t value) {
  const struct bpf_program *program = bounds->program;
  if (value < MEMORY_BASE || value >= program->static_end) {
    bounds->rights[to] = NO_WINDOW;
    return;
  }
  bounds->windows[to] =
      (struct window){0, (int32_t)min_u64(program->static_end - value, INT32_MAX)};
  bounds->rights[to] = value >= program->writable_base ? WRITABLE : READABLE;
}

static void note_lookup(struct bounds *bounds, const struct bpf_lookup *lookup) {
  bounds->windows[0] = (struct window){0, (int32_t)min_u64(lookup->stride, INT32_MAX)};
  bounds->rights[0] = lookup->is_certain ? WRITABLE_UNLESS_NULL : NO_WINDOW;
}

/* What an instruction does to the windows. Local calls and callx are followed by a leader. */
static inline void follow(struct bounds *bounds, const struct instruction *in) {
  switch (class_of(in)) {
  case CLASS_ALU64:
    if (in->opcode == (CLASS_ALU64 | ALU_MOV | SOURCE_REGISTER) && in->offset == 0)
      note_sum(bounds, in->dst, in->src, 0);
    else if (in->opcode == (CLASS_ALU64 | ALU_ADD))
      note_sum(bounds, in->dst, in->dst, in->imm);
    else
      bounds->rights[in->dst] = NO_WINDOW;
    break;
  case CLASS_ALU32:
  case CLASS_LDX:
    bounds->rights[in->dst] = NO_WINDOW;
    break;
  case CLASS_LD:
    if (in->opcode == OP_LDDW)
      note_constant(bounds, in->dst, wide_immediate(in));
    else if (in->opcode) /* a load from the packet, and not the second half of a lddw */
      bounds->rights[0] = NO_WINDOW;
    break;
  case CLASS_STX:
    if (mode_of(in) == MODE_ATOMIC && in->imm == ATOMIC_LOAD)
      bounds->rights[in->dst] = NO_WINDOW;
    else if (mode_of(in) == MODE_ATOMIC && (in->imm & ATOMIC_FETCH))
      bounds->rights[in->imm == ATOMIC_CMPXCHG ? 0 : in->src] = NO_WINDOW;
    break;
  case CLASS_JMP:
    if (in->opcode == OP_CALL && in->offset > HELPER_PLAIN)
      note_lookup(bounds, &bounds->program->lookups[in->offset - 1]);
    else if (in->opcode == OP_CALL)
      memset(bounds->rights, NO_WINDOW, FRAME_POINTER);
    else if (in->opcode == (CLASS_JMP | JUMP_EQ) && in->imm == 0 &&
             bounds->rights[in->dst] == WRITABLE_UNLESS_NULL)
      bounds->rights[in->dst] = WRITABLE; /* where it does not jump */
    break;
  default:
    break;
  }
}

/* Stretches an access over those ahead that one check can cover with it. This only saves checks: a
 * check that fails for a later access merely sends this one to the interpreter. A store behind a
 * branch adds no rights, since the branch may be what keeps it from a constant. */
static struct access look_ahead(const struct bpf_program *program, uint32_t pc,
                                struct access access) {
  const struct instruction *in = &program->code[pc];
  const uint8_t *marks = &program->marks[pc];
  unsigned base = access.base;
  bool is_certain = true;
  if (class_of(in) == CLASS_LDX && in->dst == base)
    return access;
  for (size_t ahead = 1; ahead < LOOKAHEAD && !(marks[ahead] & MARK_LEADER); ahead++) {
    const struct instruction *next = in + ahead;
    unsigned class = class_of(next);
    bool is_store = class == CLASS_ST || class == CLASS_STX;
    if (class == CLASS_LDX ? next->src == base : next->dst == base && is_store) {
      int32_t size = next->offset + (int32_t)access_bytes(next) - access.offset;
      if (size > access.size && size <= MARGIN_BYTES)
        access.size = size;
      if (is_store && is_certain && next->offset == access.offset && mode_of(next) == MODE_MEMORY)
        access.rights = WRITABLE;
    }
    if (next->opcode == OP_CALL)
      break;
    if (is_jump_class(next))
      is_certain = false;
    else if (next->dst == base && !is_store)
      break;
  }
  return access;
}

struct bounds_check bounds_check_for(struct bounds *bounds, uint32_t pc, struct access access) {
  const struct bpf_program *program = bounds->program;
  for (const struct instruction *in = &program->code[bounds->pc]; in < &program->code[pc]; in++)
    follow(bounds, in);
  bounds->pc = pc;

  struct window *window = &bounds->windows[access.base];
  if (bounds->rights[access.base] >= access.rights && access.offset >= window->low &&
      access.offset + access.size <= window->high)
    return (struct bounds_check){0};

  access = look_ahead(program, pc, access);
  int32_t end = access.offset + access.size;
  if (access.base != FRAME_POINTER) {
    *window = (struct window){end - MARGIN_BYTES, end};
    bounds->rights[access.base] = access.rights;
  }
  bool is_write = access.rights == WRITABLE;
  int32_t span_start = (int32_t)(is_write ? program->writable_base : MEMORY_BASE) + MARGIN_BYTES;
  return (struct bounds_check){end - 1 - span_start, true, is_write};
}
