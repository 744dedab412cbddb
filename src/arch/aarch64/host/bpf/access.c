/* Loads, stores and atomics, and the checks that confine them. arch/bpf/emit/bounds.h decides on a
 * check, which becomes
 *
 *   add  x9, register, displacement
 *   ldr  x10, [run->span]
 *   cmp  x9, x10
 *   b.hs bail */
#include "arch/aarch64/host/bpf/compile.h"

/* Each takes the logarithm of its size in bits 30 and 31. */
enum {
  LDAR = 0x08dffc00,
  STLR = 0x089ffc00,
  LDAXR = 0x085ffc00,
  STLXR = 0x0800fc00,
};

static void check_access(struct compiler *compiler, struct access access) {
  struct bounds_check check = bounds_check_for(&compiler->bounds, compiler->pc, access);
  if (!check.is_needed)
    return;
  emit_with_constant(compiler, WIDE | A_ADD, SCRATCH, machine_register(access.base),
                     check.displacement);
  if (check.is_write)
    LOAD_FROM_RUN(compiler, SECOND_SCRATCH, writable_span);
  else
    LOAD_FROM_RUN(compiler, SECOND_SCRATCH, readable_span);
  emit_registers(compiler, WIDE | A_SUBS, ZERO, SCRATCH, SECOND_SCRATCH);
  bail_if(compiler, IF_HS);
}

/* A load-exclusive and store-exclusive loop on the address in x9, and then a full barrier. */
static void emit_read_modify_write(struct compiler *compiler, const struct instruction *in,
                                   uint32_t size_bits) {
  static const uint32_t opcodes[16] = {[ALU_ADD >> 4] = A_ADD,
                                       [ALU_OR >> 4] = A_ORR,
                                       [ALU_AND >> 4] = A_AND,
                                       [ALU_XOR >> 4] = A_EOR};
  enum {
    OLD = SECOND_SCRATCH,
    NEW = THIRD_SCRATCH,
    STATUS = FOURTH_SCRATCH,
    CBNZ = 0x35000000,
  };
  uint32_t width = access_bytes(in) == 8 ? WIDE : 0, again = compiler->words.count;
  unsigned operand = machine_register(in->src), stored = operand;
  emit(compiler, size_bits | LDAXR | SCRATCH << 5 | OLD);
  if (in->imm == ATOMIC_CMPXCHG) {
    emit_registers(compiler, width | A_SUBS, ZERO, OLD, machine_register(0));
    emit(compiler, A_B_COND | 3 << 5 | IF_NE); /* to the barrier */
  } else if (in->imm != ATOMIC_XCHG) {
    emit_registers(compiler, width | opcodes[in->imm >> 4], stored = NEW, OLD, operand);
  }
  emit_registers(compiler, size_bits | STLXR, stored, SCRATCH, STATUS);
  emit(compiler, CBNZ | ((again - compiler->words.count) & 0x7ffff) << 5 | STATUS);
  emit(compiler, 0xd5033bbf); /* dmb ish */
  if (in->imm & ATOMIC_FETCH)
    emit_move(compiler, width, in->imm == ATOMIC_CMPXCHG ? machine_register(0) : operand, OLD);
}

/* x9 holds the host's address for the base register. */
static void compile_atomic(struct compiler *compiler, const struct instruction *in) {
  uint32_t size_bits = (uint32_t)__builtin_ctz(access_bytes(in)) << 30;
  emit_with_constant(compiler, WIDE | A_ADD, SCRATCH, SCRATCH, in->offset);
  emit_with_constant(compiler, A_ANDS, ZERO, SCRATCH, access_bytes(in) - 1);
  bail_if(compiler, IF_NE);
  if (in->imm == ATOMIC_LOAD)
    emit(compiler, size_bits | LDAR | SCRATCH << 5 | machine_register(in->dst));
  else if (in->imm == ATOMIC_STORE)
    emit(compiler, size_bits | STLR | SCRATCH << 5 | machine_register(in->src));
  else
    emit_read_modify_write(compiler, in, size_bits);
}

void compile_access(struct compiler *compiler, const struct instruction *in) {
  bool is_atomic = mode_of(in) == MODE_ATOMIC;
  bool is_load = class_of(in) == CLASS_LDX || (is_atomic && in->imm == ATOMIC_LOAD);
  unsigned base = is_load ? in->src : in->dst, size = access_bytes(in);
  check_access(compiler,
               (struct access){base, in->offset, (int32_t)size, is_load ? READABLE : WRITABLE});
  emit_registers(compiler, WIDE | A_ADD, SCRATCH, ORIGIN, machine_register(base));
  if (is_atomic) {
    compile_atomic(compiler, in);
  } else if (is_load) {
    emit_transfer(compiler, mode_of(in) == MODE_SIGNED ? LOAD_SIGNED : LOAD, size,
                  machine_register(in->dst), SCRATCH, in->offset);
  } else if (class_of(in) == CLASS_STX) {
    emit_transfer(compiler, STORE, size, machine_register(in->src), SCRATCH, in->offset);
  } else {
    emit_constant(compiler, SECOND_SCRATCH, (uint64_t)in->imm);
    emit_transfer(compiler, STORE, size, SECOND_SCRATCH, SCRATCH, in->offset);
  }
}
