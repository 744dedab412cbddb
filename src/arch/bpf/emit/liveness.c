#include "arch/bpf/emit/liveness.h"

enum {
  SEARCH_STEPS = 32,
  SEARCH_BRANCHES = 4,
};

/* These two are not for calls. */
static unsigned registers_read(const struct instruction *in) {
  unsigned dst = 1U << in->dst, src = 1U << in->src;
  unsigned operand = in->opcode & SOURCE_REGISTER ? src : 0;
  switch (class_of(in)) {
  case CLASS_LD:
    return in->opcode == OP_LDDW ? 0 : ~0U;
  case CLASS_LDX:
    return src;
  case CLASS_ST:
    return dst;
  case CLASS_STX:
    return dst | src | (in->imm == ATOMIC_CMPXCHG);
  case CLASS_ALU32:
  case CLASS_ALU64:
    return operation_of(in) == ALU_MOV ? operand : dst | operand;
  default:
    return operation_of(in) == JUMP_ALWAYS ? 0 : dst | operand;
  }
}

static unsigned registers_written(const struct instruction *in) {
  switch (class_of(in)) {
  case CLASS_ST:
  case CLASS_JMP:
  case CLASS_JMP32:
    return 0;
  case CLASS_STX:
    return mode_of(in) == MODE_ATOMIC ? registers_read(in) : 0;
  default:
    return 1U << in->dst;
  }
}

struct path {
  uint32_t pc;
  unsigned registers;
};

/* Moves the path on by one instruction, and drops the registers that it overwrites. False if it may
 * read one of them. */
static bool follow(const struct instruction *code, struct path *path) {
  const struct instruction *in = &code[path->pc];
  if (in->opcode == OP_EXIT) {
    /* The caller zeroes r1 to r5, and has its own r6 to r9. */
    path->registers &= 1;
    return !path->registers;
  }
  if (in->opcode == OP_GOTOX || in->opcode == OP_CALL || in->opcode == OP_CALLX ||
      (registers_read(in) & path->registers))
    return false;
  path->registers &= ~registers_written(in);
  if (in->opcode == OP_GOTO || in->opcode == OP_GOTOL)
    path->pc += distance_of(in);
  else
    path->pc += in->opcode == OP_LDDW ? 2 : 1;
  return true;
}

bool are_dead(struct liveness *liveness, unsigned registers, uint32_t pc) {
  struct path waiting[SEARCH_BRANCHES] = {{pc, registers}};
  struct path join = {0};
  unsigned steps = 0;
  for (unsigned count = 1; count > 0;) {
    struct path path = waiting[--count];
    while (path.registers &&
           (path.pc != liveness->dead_pc || (path.registers & ~liveness->dead_registers))) {
      const struct instruction *in = &liveness->code[path.pc];
      if (is_relative(in) && operation_of(in) != JUMP_ALWAYS) {
        if (count == SEARCH_BRANCHES)
          return false;
        waiting[count++] = (struct path){path.pc + distance_of(in), path.registers};
      }
      if (++steps > SEARCH_STEPS || !follow(liveness->code, &path))
        return false;
      if (in->opcode == OP_GOTO && !join.registers)
        join = path;
    }
  }
  /* The cases of a switch mostly jump to the same place. */
  if (join.registers) {
    liveness->dead_pc = join.pc;
    liveness->dead_registers = join.registers;
  }
  return true;
}
