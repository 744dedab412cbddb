#include "arch/bpf/emit/dispatch.h"

static const struct jump_table *find_table(const struct bpf_program *program, uint64_t address) {
  const struct jump_table *table = program->address_tables;
  uint32_t count = program->address_table_count;
  for (; count > 1; count -= count / 2)
    if (table[count / 2].address <= address)
      table += count / 2;
  return count && table->address == address ? table : NULL;
}

bool match_dispatch(const struct bpf_program *program, uint32_t pc, struct dispatch *dispatch) {
  if (pc + DISPATCH_LENGTH > program->count)
    return false;
  for (uint32_t i = 1; i < DISPATCH_LENGTH; i++)
    if (program->marks[pc + i] & (MARK_LEADER | MARK_INDEXED))
      return false;
  const struct instruction *shift = &program->code[pc], *base = shift + 1, *add = shift + 3,
                           *load = shift + 4, *jump = shift + 5;
  if (shift->opcode != (CLASS_ALU64 | ALU_LSH) || shift->imm != 3)
    return false;
  if (base->opcode != OP_LDDW || base->dst == shift->dst)
    return false;
  if (add->opcode != (CLASS_ALU64 | ALU_ADD | SOURCE_REGISTER) || add->dst != base->dst ||
      add->src != shift->dst)
    return false;
  if (load->opcode != (CLASS_LDX | MODE_MEMORY | SIZE_64) || load->src != base->dst || load->offset)
    return false;
  if (jump->opcode != OP_GOTOX || jump->dst != load->dst)
    return false;
  *dispatch = (struct dispatch){
      find_table(program, wide_immediate(base)), shift->dst, base->dst, load->dst, false, false};
  return dispatch->table;
}

bool can_copy_table(const struct bpf_program *program, const struct bpf_function *function,
                    struct liveness *liveness, struct dispatch *dispatch) {
  unsigned registers = 1U << dispatch->index | 1U << dispatch->entry | 1U << dispatch->target;
  dispatch->are_registers_dead = true;
  for (uint32_t i = 0; i < dispatch->table->count; i++) {
    uint64_t target = table_target(program, dispatch->table, i);
    if (!function_holds(function, target))
      dispatch->has_holes = true;
    else if (!(program->marks[target] & MARK_LABEL))
      return false;
    else if (dispatch->are_registers_dead)
      dispatch->are_registers_dead = are_dead(liveness, registers, target);
  }
  return dispatch->are_registers_dead || !dispatch->has_holes;
}

uint32_t way_to_gotox(const struct bpf_program *program, const struct bpf_function *function,
                      uint32_t pc) {
  uint32_t end = 0;
  for (unsigned left = LONGEST_WAY_TO_GOTOX; left && function_holds(function, pc); left--) {
    const struct instruction *in = &program->code[pc++];
    if (in->opcode == OP_CALL || in->opcode == OP_CALLX || in->opcode == OP_EXIT || is_skip(in))
      break;
    if (falls_through(in))
      continue;
    end = end ? end : pc;
    if (in->opcode == OP_GOTOX)
      return end;
    pc += distance_of(in) - 1;
  }
  return 0;
}
