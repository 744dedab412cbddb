#include "arch/bpf/emit/bounds.h"

#include "arch/bpf/emit/lookup.h"

/* In instructions. */
enum {
  LOOKAHEAD = 24,
  LOOKBEHIND = 128,
};

static const struct window no_window;

void bounds_init(struct bounds *bounds, const struct bpf_program *program) {
  *bounds = (struct bounds){.program = program};
}

/* The window of a register that holds `offset` more than the one that has `window`. */
static inline struct window shifted(struct window window, int64_t offset) {
  int64_t low = window.low - offset, high = window.high - offset;
  if (low != (int32_t)low || high != (int32_t)high)
    return no_window;
  return (struct window){(int32_t)low, (int32_t)high, window.rights};
}

static inline struct window constant_window(const struct bpf_program *program, uint64_t value) {
  if (value < MEMORY_BASE || value >= program->static_end)
    return no_window;
  return (struct window){0, (int32_t)min_u64(program->static_end - value, INT32_MAX),
                         value >= program->writable_base ? WRITABLE : READABLE};
}

/* Of a result that is not null. */
static struct window lookup_window(const struct bpf_lookup *lookup) {
  if (!lookup->is_certain)
    return no_window;
  return (struct window){0, (int32_t)min_u64(lookup->stride, INT32_MAX), WRITABLE};
}

/* Whether the register's window does not simply pass this instruction. Local calls and callx are
 * followed by a leader. */
static inline bool affects(const struct instruction *in, unsigned reg) {
  switch (class_of(in)) {
  case CLASS_ST:
  case CLASS_JMP32:
    return false;
  case CLASS_JMP:
    return in->opcode == OP_CALL && (reg == 0 || in->offset <= HELPER_PLAIN);
  case CLASS_STX:
    if (mode_of(in) != MODE_ATOMIC)
      return false;
    if (in->imm == ATOMIC_LOAD)
      return reg == in->dst;
    return (in->imm & ATOMIC_FETCH) && reg == (in->imm == ATOMIC_CMPXCHG ? 0 : in->src);
  default:
    /* A load from the packet has r0 as its dst. Opcode zero is the second half of a lddw. */
    return reg == in->dst && in->opcode;
  }
}

/* Follows the register's value back from `pc` to where a window is known for it. */
static inline struct window window_of(const struct bounds *bounds, uint32_t pc, unsigned reg) {
  const struct bpf_program *program = bounds->program;
  uint32_t first = pc - min_u64(pc - bounds->leader, LOOKBEHIND);
  int64_t offset = 0;       /* that has been added since */
  bool is_not_null = false; /* a jump has since been taken if `reg` was */
  while (reg != FRAME_POINTER) {
    if (bounds->after_access[reg] == pc + 1)
      return shifted(bounds->windows[reg], offset);
    if (pc == first)
      return no_window;
    const struct instruction *in = &program->code[--pc];
    if (!affects(in, reg)) {
      is_not_null |= in->opcode == (CLASS_JMP | JUMP_EQ) && in->dst == reg && in->imm == 0;
    } else if (in->opcode == (CLASS_ALU64 | ALU_MOV | SOURCE_REGISTER) && in->offset == 0) {
      reg = in->src;
    } else if (in->opcode == (CLASS_ALU64 | ALU_ADD)) {
      offset += in->imm;
      is_not_null = false;
    } else if (in->opcode == OP_LDDW) {
      return shifted(constant_window(program, wide_immediate(in)), offset);
    } else if (in->opcode == OP_CALL && in->offset > HELPER_PLAIN && is_not_null) {
      return shifted(lookup_window(&program->lookups[in->offset - 1]), offset);
    } else {
      return no_window;
    }
  }
  return shifted((struct window){-(int32_t)program->frame_bytes, 0, WRITABLE}, offset);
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
  struct window *window = &bounds->windows[access.base];
  *window = window_of(bounds, pc, access.base);
  bounds->after_access[access.base] = pc + 1;
  if (window->rights >= access.rights && access.offset >= window->low &&
      access.offset + access.size <= window->high)
    return (struct bounds_check){0};

  access = look_ahead(program, pc, access);
  int32_t end = access.offset + access.size;
  *window = (struct window){end - MARGIN_BYTES, end, access.rights};
  bool is_write = access.rights == WRITABLE;
  int32_t span_start = (int32_t)(is_write ? program->writable_base : MEMORY_BASE) + MARGIN_BYTES;
  return (struct bounds_check){end - 1 - span_start, true, is_write};
}
