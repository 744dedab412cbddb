/* Constants, addresses and branches, which take more instructions when their operands are large. */
#include "arch/aarch64/host/bpf/compile.h"

void emit_constant(struct compiler *compiler, unsigned to, uint64_t value) {
  enum {
    MOVN = 0x12800000,
    MOVZ = 0x52800000,
    MOVK = 0x72800000,
  };
  /* The first instruction fills the other three halfwords with the sign. */
  bool is_negative = value >> 63;
  uint32_t fill = is_negative ? 0xffff : 0;
  emit(compiler, WIDE | (is_negative ? MOVN : MOVZ) | ((value & 0xffff) ^ fill) << 5 | to);
  for (uint32_t half = 1; half < 4; half++) {
    uint32_t bits = value >> 16 * half & 0xffff;
    if (bits != fill)
      emit(compiler, WIDE | MOVK | half << 21 | bits << 5 | to);
  }
}

void emit_with_constant(struct compiler *compiler, uint32_t opcode, unsigned to, unsigned first,
                        int64_t value) {
  enum {
    LARGEST_IMMEDIATE = 0xfff,
    TO_IMMEDIATE_FORM =
        0x1a000000, /* the bits in which add, sub and subs differ from those forms */
  };
  uint32_t operation = opcode & ~WIDE;
  if (operation == A_ADD && value < 0 && value >= -LARGEST_IMMEDIATE) {
    opcode ^= A_ADD ^ A_SUB;
    value = -value;
  }
  bool has_immediate_form = operation == A_ADD || operation == A_SUB || operation == A_SUBS;
  if (has_immediate_form && value >= 0 && value <= LARGEST_IMMEDIATE) {
    emit(compiler, (opcode ^ TO_IMMEDIATE_FORM) | (uint32_t)value << 10 | first << 5 | to);
    return;
  }
  emit_constant(compiler, CONSTANT_SCRATCH, (uint64_t)value);
  emit_registers(compiler, opcode, to, first, CONSTANT_SCRATCH);
}

void emit_with_operand(struct compiler *compiler, uint32_t opcode, unsigned to,
                       const struct instruction *in) {
  unsigned first = machine_register(in->dst);
  if (in->opcode & SOURCE_REGISTER)
    emit_registers(compiler, width_of(in) | opcode, to, first, machine_register(in->src));
  else
    emit_with_constant(compiler, width_of(in) | opcode, to, first, in->imm);
}

void emit_transfer(struct compiler *compiler, enum transfer transfer, unsigned size, unsigned value,
                   unsigned base, int32_t offset) {
  enum {
    UNSCALED = 0x38000000,
    SCALED = 0x39000000,
    INDEXED = 0x38206800,
  };
  uint32_t word = (uint32_t)__builtin_ctz(size) << 30 | transfer << 22 | base << 5 | value;
  if (offset >= -0x100 && offset < 0x100) {
    emit(compiler, word | UNSCALED | ((uint32_t)offset & 0x1ff) << 12);
  } else if (offset > 0 && (uint32_t)offset % size == 0 && (uint32_t)offset / size < 0x1000) {
    emit(compiler, word | SCALED | (uint32_t)offset / size << 10);
  } else {
    emit_constant(compiler, CONSTANT_SCRATCH, (uint64_t)offset);
    emit(compiler, word | INDEXED | CONSTANT_SCRATCH << 16);
  }
}

static void emit_branch(struct compiler *compiler, uint32_t opcode, enum condition condition,
                        struct fixup fixup) {
  if (condition != ALWAYS && compiler->is_large)
    emit(compiler, A_B_COND | 2 << 5 | (condition ^ 1));
  else if (condition != ALWAYS)
    opcode = A_B_COND | condition;
  fixup.word = compiler->words.count;
  compiler->fixups.items[compiler->fixups.count++] = fixup;
  emit(compiler, opcode);
}

void emit_jump(struct compiler *compiler, enum condition condition, uint32_t target) {
  emit_branch(compiler, A_B, condition, (struct fixup){.target = target});
}

void emit_call(struct compiler *compiler, uint32_t target) {
  emit_branch(compiler, 0x94000000 /* bl */, ALWAYS, (struct fixup){.target = target});
}

void bail_if(struct compiler *compiler, enum condition condition) {
  uint32_t count = compiler->stubs.count;
  if (!count || compiler->stubs.items[count - 1] != compiler->pc)
    compiler->stubs.items[compiler->stubs.count++] = compiler->pc;
  emit_branch(compiler, A_B, condition,
              (struct fixup){.target = compiler->stubs.count - 1, .is_bail = true});
}
