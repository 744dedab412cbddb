/* Loads, stores and atomics, and the checks that confine them.
 *
 * A check is one unsigned comparison of where an access ends:
 *
 *   lea rax, [register + end - 1 - (base + MARGIN_BYTES)]
 *   cmp rax, [run->span]
 *   jae bail
 *
 * The access does not wait for it. Since memory starts with an unused margin, passing proves that
 * all the MARGIN_BYTES before that end are in range. So the compiler checks the furthest end that
 * the instructions ahead will need, and keeps that window until the register changes. r10 and the
 * addresses of globals have windows from the start. */
#include "arch/x86_64/host/bpf/compile.h"

enum {
  LOOKAHEAD = 24,
};

void shift_window(struct compiler *compiler, unsigned to, unsigned from, int32_t offset) {
  struct window window = compiler->windows[from];
  int64_t low = (int64_t)window.low - offset, high = (int64_t)window.high - offset;
  if (low != (int32_t)low || high != (int32_t)high) {
    forget_window(compiler, to);
    return;
  }
  compiler->windows[to] = (struct window){(int32_t)low, (int32_t)high};
  compiler->rights[to] = compiler->rights[from];
}

/* What a check asks for. */
struct need {
  int32_t end;
  enum rights rights;
};

/* Widens the need of the access at `start` to those ahead that one check can cover with it. A store
 * behind a branch adds no rights, since the branch may be what keeps it from a constant. */
static struct need look_ahead(const struct compiler *compiler, unsigned base, int32_t start,
                              struct need need) {
  const struct instruction *in = &compiler->code[compiler->pc];
  const uint8_t *marks = &compiler->marks[compiler->pc];
  bool is_certain = true;
  if (class_of(in) == CLASS_LDX && in->dst == base)
    return need;
  for (size_t ahead = 1; ahead < LOOKAHEAD && !(marks[ahead] & MARK_LEADER); ahead++) {
    const struct instruction *next = in + ahead;
    unsigned class = class_of(next);
    bool is_store = class == CLASS_ST || class == CLASS_STX;
    if (class == CLASS_LDX ? next->src == base : next->dst == base && is_store) {
      int32_t next_end = next->offset + (int32_t)access_bytes(next);
      if (next_end > need.end && next_end - start <= MARGIN_BYTES)
        need.end = next_end;
      if (is_store && is_certain && next->offset == start && mode_of(next) == MODE_MEMORY)
        need.rights = WRITABLE;
    }
    if (is_jump_class(next))
      is_certain = false;
    else if (next->dst == base && !is_store)
      break;
  }
  return need;
}

__attribute__((always_inline)) static inline void emit_check(struct compiler *compiler,
                                                             unsigned base,
                                                             const struct instruction *in,
                                                             enum rights rights) {
  struct need need = {in->offset + (int32_t)access_bytes(in), rights};
  need = look_ahead(compiler, base, in->offset, need);
  bool is_write = need.rights == WRITABLE;
  int32_t first = (int32_t)(is_write ? compiler->vm->writable_base : MEMORY_BASE) + MARGIN_BYTES;
  uint8_t *compare =
      emit_far_address(compiler->at, forms.operands[base], base, need.end - 1 - first);
  unsigned opcode = WIDE | x86_into_register(DO_CMP);
  compiler->at = is_write ? x86_memory(compare, opcode, RAX, RUN_FIELD(writable_span))
                          : x86_memory(compare, opcode, RAX, RUN_FIELD(readable_span));
  bail_if(compiler, IF_ABOVE_EQUAL, compare);
  if (base != FRAME_POINTER) {
    compiler->windows[base] = (struct window){need.end - MARGIN_BYTES, need.end};
    compiler->rights[base] = need.rights;
  }
}

static inline bool is_in_window(const struct compiler *compiler, unsigned base,
                                const struct instruction *in, enum rights rights) {
  const struct window *known = &compiler->windows[base];
  return compiler->rights[base] >= rights && in->offset >= known->low &&
         in->offset + (int32_t)access_bytes(in) <= known->high;
}

static void check_alignment(struct compiler *compiler, unsigned base,
                            const struct instruction *in) {
  uint8_t *test = x86_memory(compiler->at, X_LEA, RAX, x86_at(machine_register(base), in->offset));
  compiler->at = x86_byte(x86_registers(test, X_UNARY8, DO_TEST, RAX), access_bytes(in) - 1);
  bail_if(compiler, IF_NOT_EQUAL, test);
}

static struct x86_address address_in(const struct instruction *in) {
  return (struct x86_address){ORIGIN, machine_register(in->dst), 0, in->offset};
}

static inline uint8_t *emit_store(uint8_t *at, const struct instruction *in) {
  unsigned size = access_bytes(in), width = size == 8 ? WIDE : 0;
  if (size == 2)
    at = x86_byte(at, PREFIX_16_BITS);
  if (class_of(in) == CLASS_STX)
    return emit_access(at, size == 1 ? X_STORE8 : width | X_STORE, in->src, in->dst, in->offset);
  at = x86_memory(at, size == 1 ? X_STORE8_IMM : width | X_STORE_IMM, 0, address_in(in));
  return x86_immediate(at, in->imm, size == 8 ? 4 : size);
}

static uint8_t *emit_atomic(uint8_t *at, const struct instruction *in) {
  static const uint8_t groups[] = {[ALU_ADD >> 4] = DO_ADD,
                                   [ALU_OR >> 4] = DO_OR,
                                   [ALU_AND >> 4] = DO_AND,
                                   [ALU_XOR >> 4] = DO_XOR};
  unsigned width = access_bytes(in) == 8 ? WIDE : 0, src = machine_register(in->src);
  struct x86_address address = address_in(in);
  switch (in->imm) {
  case ATOMIC_XCHG:
    return x86_memory(at, width | X_XCHG, src, address);
  case ALU_ADD | ATOMIC_FETCH:
    return x86_memory(x86_byte(at, PREFIX_LOCK), width | X_XADD, src, address);
  case ATOMIC_CMPXCHG:
    at = x86_move(at, width, RAX, machine_register(0));
    at = x86_memory(x86_byte(at, PREFIX_LOCK), width | X_CMPXCHG, src, address);
    return x86_move(at, width, machine_register(0), RAX);
  default:
    break;
  }
  enum x86_group operation = groups[in->imm >> 4];
  if (!(in->imm & ATOMIC_FETCH))
    return x86_memory(x86_byte(at, PREFIX_LOCK), width | x86_into_operand(operation), src, address);

  uint8_t *again = x86_memory(at, width | X_LOAD, RAX, address);
  at = x86_move(again, width, RCX, RAX);
  at = x86_arithmetic(at, width, operation, RCX, src);
  at = x86_memory(x86_byte(at, PREFIX_LOCK), width | X_CMPXCHG, RCX, address);
  at = x86_short_jump(at, IF_NOT_EQUAL, 0);
  x86_aim(at, again);
  return x86_move(at, width, src, RAX);
}

static size_t compile_safe_load(struct compiler *compiler, const struct instruction *in) {
  static const unsigned opcodes[32] = {
      [(MODE_MEMORY | SIZE_8) >> 3] = X_MOVZX8,
      [(MODE_MEMORY | SIZE_16) >> 3] = X_MOVZX16,
      [(MODE_MEMORY | SIZE_32) >> 3] = X_LOAD,
      [(MODE_MEMORY | SIZE_64) >> 3] = WIDE | X_LOAD,
      [(MODE_ATOMIC | SIZE_8) >> 3] = X_MOVZX8,
      [(MODE_ATOMIC | SIZE_16) >> 3] = X_MOVZX16,
      [(MODE_ATOMIC | SIZE_32) >> 3] = X_LOAD,
      [(MODE_ATOMIC | SIZE_64) >> 3] = WIDE | X_LOAD,
      [(MODE_SIGNED | SIZE_8) >> 3] = WIDE | X_MOVSX8,
      [(MODE_SIGNED | SIZE_16) >> 3] = WIDE | X_MOVSX16,
      [(MODE_SIGNED | SIZE_32) >> 3] = WIDE | X_MOVSXD,
  };
  unsigned dst = in->dst;
  compiler->at = emit_access(compiler->at, opcodes[in->opcode >> 3], dst, in->src, in->offset);
  forget_window(compiler, dst);
  return 1;
}

__attribute__((noinline)) static size_t compile_checked_load(struct compiler *compiler,
                                                             const struct instruction *in) {
  emit_check(compiler, in->src, in, READABLE);
  return compile_safe_load(compiler, in);
}

size_t compile_load(struct compiler *compiler, const struct instruction *in) {
  return is_in_window(compiler, in->src, in, READABLE) ? compile_safe_load(compiler, in)
                                                       : compile_checked_load(compiler, in);
}

static void check_store(struct compiler *compiler, const struct instruction *in) {
  if (!is_in_window(compiler, in->dst, in, WRITABLE))
    emit_check(compiler, in->dst, in, WRITABLE);
}

/* On x86-64 every load acquires and every store releases. */
__attribute__((noinline)) static size_t compile_atomic(struct compiler *compiler,
                                                       const struct instruction *in) {
  check_alignment(compiler, in->imm == ATOMIC_LOAD ? in->src : in->dst, in);
  if (in->imm == ATOMIC_LOAD)
    return compile_load(compiler, in);
  check_store(compiler, in);
  compiler->at = (in->imm == ATOMIC_STORE ? emit_store : emit_atomic)(compiler->at, in);
  if (in->imm & ATOMIC_FETCH)
    forget_window(compiler, in->imm == ATOMIC_CMPXCHG ? 0 : in->src);
  return 1;
}

size_t compile_store(struct compiler *compiler, const struct instruction *in) {
  if (mode_of(in) == MODE_ATOMIC)
    return compile_atomic(compiler, in);
  check_store(compiler, in);
  compiler->at = emit_store(compiler->at, in);
  return 1;
}
