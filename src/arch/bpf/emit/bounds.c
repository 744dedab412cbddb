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

/* Whether the register's window does not simply pass this instruction. */
static inline bool affects(const struct instruction *in, unsigned reg) {
  enum {
    WRITE_DST = 1 << CLASS_LD | 1 << CLASS_LDX | 1 << CLASS_ALU32 | 1 << CLASS_ALU64
  };
  /* A load from the packet has r0 as its dst. Opcode zero is the second half of a lddw. */
  if (WRITE_DST >> class_of(in) & 1)
    return reg == in->dst && in->opcode;
  if (class_of(in) == CLASS_JMP)
    return operation_of(in) == JUMP_CALL && (reg == 0 || in->offset <= HELPER_PLAIN);
  if (class_of(in) != CLASS_STX || mode_of(in) != MODE_ATOMIC)
    return false;
  if (in->imm == ATOMIC_LOAD)
    return reg == in->dst;
  return (in->imm & ATOMIC_FETCH) && reg == (in->imm == ATOMIC_CMPXCHG ? 0 : in->src);
}

/* Follows the register's value back from `pc` to where a window is known for it. */
__attribute__((always_inline)) static inline struct window window_of(const struct bounds *bounds,
                                                                     uint32_t pc, unsigned reg) {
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

__attribute__((cold)) bool bounds_is_below(const struct bounds *bounds, uint32_t pc, unsigned reg,
                                           uint32_t limit) {
  uint32_t first = pc - min_u64(pc - bounds->leader, LOOKBEHIND);
  bool is_low_half_below = false, is_high_half_zero = false;
  while (pc > first && !(is_low_half_below && is_high_half_zero)) {
    const struct instruction *in = &bounds->program->code[--pc];
    bool has_small_constant = in->imm >= 0 && (uint32_t)in->imm < limit;
    if (!affects(in, reg)) {
      /* The jump was not taken. */
      bool is_limit =
          is_jump_class(in) && (in->opcode & ~7) == JUMP_GT && in->dst == reg && has_small_constant;
      is_low_half_below |= is_limit;
      is_high_half_zero |= is_limit && class_of(in) == CLASS_JMP;
    } else if (in->opcode == (CLASS_ALU32 | ALU_MOV | SOURCE_REGISTER) && in->offset == 0) {
      reg = in->src;
      is_high_half_zero = true;
    } else if (in->opcode == (CLASS_ALU32 | ALU_AND) || in->opcode == (CLASS_ALU64 | ALU_AND)) {
      return has_small_constant || (is_low_half_below && class_of(in) == CLASS_ALU32);
    } else {
      bool is_narrow = class_of(in) == CLASS_LDX
                           ? mode_of(in) == MODE_MEMORY && access_bytes(in) < 8
                           : class_of(in) == CLASS_ALU32 && operation_of(in) != ALU_END;
      return is_low_half_below && is_narrow;
    }
  }
  return is_low_half_below && is_high_half_zero;
}

static inline bool is_store(const struct instruction *in) {
  return class_of(in) == CLASS_ST || class_of(in) == CLASS_STX;
}

/* Takes in what a later instruction does through the same base, which has grown by `added`. A store
 * behind a branch adds no rights, since the branch may be what keeps it from a constant. */
static inline void stretch(struct access *access, const struct instruction *in, int64_t added,
                           bool is_certain) {
  if (class_of(in) == CLASS_LDX ? in->src != access->base
                                : in->dst != access->base || !is_store(in))
    return;
  int64_t size = added + in->offset + access_bytes(in) - access->offset;
  if (size > access->size && size <= MARGIN_BYTES)
    access->size = (int32_t)size;
  if (is_store(in) && is_certain && mode_of(in) == MODE_MEMORY)
    access->rights = WRITABLE;
}

/* Stretches an access over those ahead that one check can cover with it. This only saves checks: a
 * check that fails for a later access merely sends this one to the interpreter. The case of a
 * switch may go on in a copy, so from there it looks past gotos and leaders. */
static struct access look_ahead(const struct bounds *bounds, uint32_t pc, struct access access) {
  const struct bpf_program *program = bounds->program;
  if (class_of(&program->code[pc]) == CLASS_LDX && program->code[pc].dst == access.base)
    return access;
  int64_t added = 0;
  bool is_certain = true;
  bool may_be_copied = bounds->is_copy || is_case(program->marks[bounds->leader]);
  for (size_t left = LOOKAHEAD; --left && ++pc < program->count;) {
    const struct instruction *in = &program->code[pc];
    if ((program->marks[pc] & MARK_LEADER) && !may_be_copied)
      break;
    stretch(&access, in, added, is_certain);
    if (in->opcode == OP_GOTO && may_be_copied)
      pc += in->offset;
    else if (in->opcode == (CLASS_ALU64 | ALU_ADD) && in->dst == access.base)
      added += in->imm;
    else if (in->opcode == OP_CALL ? in->offset <= HELPER_PLAIN || access.base == 0
                                   : in->dst == access.base && !is_store(in) && !is_jump_class(in))
      break;
    else if (is_jump_class(in) && in->opcode != OP_CALL)
      is_certain = may_be_copied = false;
  }
  return access;
}

__attribute__((noinline)) static struct bounds_check new_check(struct bounds *bounds, uint32_t pc,
                                                               struct access access) {
  access = look_ahead(bounds, pc, access);
  int32_t end = access.offset + access.size;
  bounds->windows[access.base] = (struct window){end - MARGIN_BYTES, end, access.rights};
  bool is_write = access.rights == WRITABLE;
  int32_t span_start =
      (int32_t)(is_write ? bounds->program->writable_base : MEMORY_BASE) + MARGIN_BYTES;
  return (struct bounds_check){end - 1 - span_start, true, is_write};
}

struct bounds_check bounds_check_for(struct bounds *bounds, uint32_t pc, struct access access) {
  struct window window = window_of(bounds, pc, access.base);
  bounds->after_access[access.base] = pc + 1;
  if (window.rights < access.rights || access.offset < window.low ||
      access.offset + access.size > window.high)
    return new_check(bounds, pc, access);
  bounds->windows[access.base] = window;
  return (struct bounds_check){0};
}

__attribute__((cold)) void bounds_start_copy(struct bounds *bounds, uint32_t pc, uint32_t target) {
  struct bounds before = *bounds;
  /* An emitter may make one piece of a skip and what it skips, so that both ways end here. */
  if (pc >= 2 && is_skip(&bounds->program->code[pc - 2]))
    before.leader = pc;
  for (unsigned reg = 0; reg < FRAME_POINTER; reg++) {
    bounds->windows[reg] = window_of(&before, pc, reg);
    bounds->after_access[reg] = target + 1;
  }
  bounds->leader = target;
  bounds->is_copy = true;
}
