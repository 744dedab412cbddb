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
#include "vm/compile.h"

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
  compiler->readable |= 1U << to;
  compiler->writable = (compiler->writable & ~(1U << to)) | (compiler->writable >> from & 1) << to;
}

static void set_window(struct compiler *compiler, unsigned reg, struct window window,
                       bool is_writable) {
  compiler->windows[reg] = window;
  compiler->readable |= 1U << reg;
  compiler->writable = (compiler->writable & ~(1U << reg)) | (unsigned)is_writable << reg;
}

void set_constant_window(struct compiler *compiler, unsigned bpf_register, uint64_t value) {
  const struct vm *vm = compiler->vm;
  if (value < MEMORY_BASE || value >= vm->static_end) {
    forget_window(compiler, bpf_register);
    return;
  }
  struct window rest = {0, (int32_t)min_u64(vm->static_end - value, INT32_MAX)};
  set_window(compiler, bpf_register, rest, value >= vm->writable_base);
}

/* The furthest end that one check can cover along with [start, end). */
static int32_t furthest_end(const struct compiler *compiler, unsigned base, int32_t start,
                            int32_t end) {
  const struct instruction *in = &compiler->code[compiler->pc];
  const uint8_t *mark = &compiler->marks[compiler->pc], *last = mark + LOOKAHEAD;
  do {
    unsigned class = class_of(in);
    if (class != CLASS_LD && class <= CLASS_STX &&
        (class == CLASS_LDX ? in->src : in->dst) == base) {
      int32_t next_end = in->offset + (int32_t)access_bytes(in);
      if (next_end > end && next_end - start <= MARGIN_BYTES)
        end = next_end;
    }
    if (in->dst == base && class != CLASS_ST && class != CLASS_STX && !is_jump_class(in))
      break;
    in++;
  } while (++mark < last && !(*mark & MARK_LEADER));
  return end;
}

static void emit_check(struct compiler *compiler, unsigned base, int32_t end, bool is_write) {
  int32_t first = (int32_t)(is_write ? compiler->vm->writable_base : MEMORY_BASE) + MARGIN_BYTES;
  uint8_t *compare =
      x86_memory(compiler->at, WIDE | X_LEA, RAX, x86_at(machine_register(base), end - 1 - first));
  unsigned opcode = WIDE | x86_into_register(DO_CMP);
  compiler->at = is_write ? x86_memory(compare, opcode, RAX, RUN_FIELD(writable_span))
                          : x86_memory(compare, opcode, RAX, RUN_FIELD(readable_span));
  bail_if(compiler, IF_ABOVE_EQUAL, compare);
  if (base != FRAME_POINTER)
    set_window(compiler, base, (struct window){end - MARGIN_BYTES, end}, is_write);
}

static inline void check_access(struct compiler *compiler, unsigned base,
                                const struct instruction *in, bool is_write) {
  int32_t start = in->offset, end = start + (int32_t)access_bytes(in);
  const struct window *known = &compiler->windows[base];
  if (!((is_write ? compiler->readable & compiler->writable : compiler->readable) >> base & 1) ||
      start < known->low || end > known->high)
    emit_check(compiler, base, furthest_end(compiler, base, start, end), is_write);
}

static void check_alignment(struct compiler *compiler, unsigned base,
                            const struct instruction *in) {
  uint8_t *test = x86_memory(compiler->at, X_LEA, RAX, x86_at(machine_register(base), in->offset));
  compiler->at = x86_byte(x86_registers(test, X_UNARY8, DO_TEST, RAX), access_bytes(in) - 1);
  bail_if(compiler, IF_NOT_EQUAL, test);
}

static inline uint8_t *emit_load(uint8_t *at, const struct instruction *in,
                                 struct x86_address address) {
  /* By size: 32, 16, 8 and 64 bits. */
  static const unsigned opcodes[2][4] = {{X_LOAD, X_MOVZX16, X_MOVZX8, WIDE | X_LOAD},
                                         {WIDE | X_MOVSXD, WIDE | X_MOVSX16, WIDE | X_MOVSX8}};
  unsigned opcode = opcodes[mode_of(in) == MODE_SIGNED][(in->opcode & SIZE_64) >> 3];
  return x86_memory(at, opcode, machine_register(in->dst), address);
}

static inline uint8_t *emit_store(uint8_t *at, const struct instruction *in,
                                  struct x86_address address) {
  unsigned size = access_bytes(in), width = size == 8 ? WIDE : 0;
  if (size == 2)
    at = x86_byte(at, PREFIX_16_BITS);
  if (class_of(in) == CLASS_STX)
    return x86_memory(at, size == 1 ? X_STORE8 : width | X_STORE, machine_register(in->src),
                      address);
  at = x86_memory(at, size == 1 ? X_STORE8_IMM : width | X_STORE_IMM, 0, address);
  return x86_immediate(at, in->imm, size == 8 ? 4 : size);
}

static uint8_t *emit_atomic(uint8_t *at, const struct instruction *in, struct x86_address address) {
  static const uint8_t groups[] = {[ALU_ADD >> 4] = DO_ADD,
                                   [ALU_OR >> 4] = DO_OR,
                                   [ALU_AND >> 4] = DO_AND,
                                   [ALU_XOR >> 4] = DO_XOR};
  unsigned width = access_bytes(in) == 8 ? WIDE : 0, src = machine_register(in->src);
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

static struct x86_address address_in(unsigned base, const struct instruction *in) {
  return (struct x86_address){ORIGIN, machine_register(base), 0, in->offset};
}

uint32_t compile_load(struct compiler *compiler, const struct instruction *in) {
  check_access(compiler, in->src, in, false);
  compiler->at = emit_load(compiler->at, in, address_in(in->src, in));
  forget_window(compiler, in->dst);
  return 1;
}

/* On x86-64 every load acquires and every store releases. */
__attribute__((noinline)) static uint32_t compile_atomic(struct compiler *compiler,
                                                         const struct instruction *in) {
  check_alignment(compiler, in->imm == ATOMIC_LOAD ? in->src : in->dst, in);
  if (in->imm == ATOMIC_LOAD)
    return compile_load(compiler, in);
  check_access(compiler, in->dst, in, true);
  compiler->at = (in->imm == ATOMIC_STORE ? emit_store : emit_atomic)(compiler->at, in,
                                                                      address_in(in->dst, in));
  if (in->imm & ATOMIC_FETCH)
    forget_window(compiler, in->imm == ATOMIC_CMPXCHG ? 0 : in->src);
  return 1;
}

uint32_t compile_store(struct compiler *compiler, const struct instruction *in) {
  if (mode_of(in) == MODE_ATOMIC)
    return compile_atomic(compiler, in);
  check_access(compiler, in->dst, in, true);
  compiler->at = emit_store(compiler->at, in, address_in(in->dst, in));
  return 1;
}
