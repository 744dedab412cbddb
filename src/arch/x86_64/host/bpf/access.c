/* Loads, stores and atomics, and the checks that confine them. arch/bpf/emit/bounds.h decides on a
 * check, which becomes
 *
 *   lea rax, [register + displacement]
 *   cmp rax, [run->span]
 *   jae bail
 *
 * The address of the access does not depend on the check, so the processor need not wait for it.
 * Keeping the span in a register gains 4% on Zen 4, but costs some loops 12% on Zen 3. */
#include "arch/x86_64/host/bpf/compile.h"

/* Of the address that is `base` + `offset`. */
__attribute__((noinline)) static void emit_check(struct compiler *compiler, unsigned base,
                                                 int32_t offset, struct bounds_check check) {
  uint8_t *compare =
      emit_far_address(compiler->at, encodings.operands[base], base, offset + check.displacement);
  compiler->at = x86_memory(compare, WIDE | x86_into_register(DO_CMP), RAX,
                            check.is_write ? RUN_FIELD(writable_span) : RUN_FIELD(readable_span));
  bail_if(compiler, IF_ABOVE_EQUAL, compare);
}

void check_access(struct compiler *compiler, struct access access) {
  struct bounds_check check = bounds_check_for(&compiler->bounds, compiler->pc, access);
  if (check.is_needed)
    emit_check(compiler, access.base, 0, check);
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

static const unsigned load_opcodes[32] = {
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

size_t compile_load(struct compiler *compiler, const struct instruction *in) {
  check_access(compiler, (struct access){in->src, in->offset, (int32_t)access_bytes(in), READABLE});
  compiler->at =
      emit_access(compiler->at, load_opcodes[in->opcode >> 3], in->dst, in->src, in->offset);
  return 1;
}

size_t compile_indexed_load(struct compiler *compiler, const struct instruction *in) {
  const struct instruction *load = in + 3;
  unsigned index = in[2].src;
  struct access access = {load->src, load->offset, (int32_t)access_bytes(load), READABLE};
  struct bounds_check check = bounds_check_for(&compiler->bounds, compiler->pc + 3, access);
  if (check.is_needed)
    emit_check(compiler, index, in->imm, check);
  compiler->at = emit_access(compiler->at, load_opcodes[load->opcode >> 3], load->dst, index,
                             in->imm + load->offset);
  return 4;
}

static void check_store(struct compiler *compiler, const struct instruction *in) {
  check_access(compiler, (struct access){in->dst, in->offset, (int32_t)access_bytes(in), WRITABLE});
}

/* On x86-64 every load acquires and every store releases. */
__attribute__((cold, noinline)) static size_t compile_atomic(struct compiler *compiler,
                                                             const struct instruction *in) {
  check_alignment(compiler, in->imm == ATOMIC_LOAD ? in->src : in->dst, in);
  if (in->imm == ATOMIC_LOAD)
    return compile_load(compiler, in);
  check_store(compiler, in);
  if (in->imm == ATOMIC_STORE)
    compiler->at = emit_store(compiler->at, in);
  else
    compiler->at = restore_rcx(compiler, emit_atomic(save_rcx(compiler, compiler->at), in));
  return 1;
}

size_t compile_store(struct compiler *compiler, const struct instruction *in) {
  if (mode_of(in) == MODE_ATOMIC)
    return compile_atomic(compiler, in);
  check_store(compiler, in);
  compiler->at = emit_store(compiler->at, in);
  return 1;
}
