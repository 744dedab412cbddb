/* The reference interpreter: the meaning of each instruction, as plainly as it can be said. It is
 * also the only source of traps, since compiled code comes here whenever one of its checks fails.
 */
#include "arch/bpf/emit/steps.h"
#include "backend/bpf/helpers/helpers.h"
#include "backend/bpf/observe.h"

#include <inttypes.h>

enum outcome {
  GO_ON, /* at run->state.pc */
  CALL,  /* the function at run->state.pc */
  RETURN,
  STOP, /* the run is over, with a trap or without */
};

static int64_t sign_extend(uint64_t value, unsigned bits) {
  return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

static uint64_t keep_low(uint64_t value, unsigned bits) {
  return value << (64 - bits) >> (64 - bits);
}

static uint64_t divide(const struct instruction *in, uint64_t a, uint64_t b, unsigned bits) {
  bool wants_remainder = operation_of(in) == ALU_MOD;
  if (b == 0)
    return wants_remainder ? a : 0;
  if (in->offset == 0)
    return wants_remainder ? a % b : a / b;
  int64_t dividend = sign_extend(a, bits), divisor = sign_extend(b, bits);
  if (divisor == -1)
    return wants_remainder ? 0 : -a;
  return wants_remainder ? dividend % divisor : dividend / divisor;
}

/* `a` and `b` have only their low `bits`. */
static uint64_t calculate(const struct instruction *in, uint64_t a, uint64_t b, unsigned bits) {
  switch (operation_of(in)) {
  case ALU_ADD:
    return a + b;
  case ALU_SUB:
    return a - b;
  case ALU_MUL:
    return a * b;
  case ALU_OR:
    return a | b;
  case ALU_AND:
    return a & b;
  case ALU_XOR:
    return a ^ b;
  case ALU_LSH:
    return a << (b & (bits - 1));
  case ALU_RSH:
    return a >> (b & (bits - 1));
  case ALU_ARSH:
    return sign_extend(a, bits) >> (b & (bits - 1));
  case ALU_NEG:
    return -a;
  case ALU_MOV:
    return in->offset ? (uint64_t)sign_extend(b, in->offset) : b;
  default:
    return divide(in, a, b, bits);
  }
}

static uint64_t second_operand(const graft_bpf_call *run, const struct instruction *in) {
  return in->opcode & SOURCE_REGISTER ? run->state.registers[in->src] : (uint64_t)in->imm;
}

static void execute_alu(graft_bpf_call *run, const struct instruction *in) {
  uint64_t *dst = &run->state.registers[in->dst];
  if (in->opcode == (CLASS_ALU32 | ALU_END)) {
    *dst = keep_low(*dst, in->imm);
  } else if (operation_of(in) == ALU_END) {
    *dst = __builtin_bswap64(*dst) >> (64 - in->imm);
  } else {
    unsigned bits = class_of(in) == CLASS_ALU64 ? 64 : 32;
    uint64_t operand = keep_low(second_operand(run, in), bits);
    *dst = keep_low(calculate(in, keep_low(*dst, bits), operand, bits), bits);
  }
}

static bool is_taken(graft_bpf_call *run, const struct instruction *in) {
  unsigned bits = class_of(in) == CLASS_JMP ? 64 : 32;
  uint64_t a = keep_low(run->state.registers[in->dst], bits),
           b = keep_low(second_operand(run, in), bits);
  switch (operation_of(in)) {
  case JUMP_EQ:
    return a == b;
  case JUMP_NE:
    return a != b;
  case JUMP_SET:
    return a & b;
  case JUMP_GT:
    return a > b;
  case JUMP_GE:
    return a >= b;
  case JUMP_LT:
    return a < b;
  case JUMP_LE:
    return a <= b;
  case JUMP_SGT:
    return sign_extend(a, bits) > sign_extend(b, bits);
  case JUMP_SGE:
    return sign_extend(a, bits) >= sign_extend(b, bits);
  case JUMP_SLT:
    return sign_extend(a, bits) < sign_extend(b, bits);
  case JUMP_SLE:
    return sign_extend(a, bits) <= sign_extend(b, bits);
  case JUMP_MAY:
    return --run->state.may_gotos_left < 0;
  default:
    return true;
  }
}

/* Threads share memory, and compiled code moves an aligned value whole. */
static uint64_t read_memory(const void *from, unsigned size) {
  uint64_t value = 0;
  if ((uintptr_t)from & (size - 1))
    memcpy(&value, from, size);
  else if (size == 1)
    value = __atomic_load_n((const uint8_t *)from, __ATOMIC_ACQUIRE);
  else if (size == 2)
    value = __atomic_load_n((const uint16_t *)from, __ATOMIC_ACQUIRE);
  else if (size == 4)
    value = __atomic_load_n((const uint32_t *)from, __ATOMIC_ACQUIRE);
  else
    value = __atomic_load_n((const uint64_t *)from, __ATOMIC_ACQUIRE);
  return value;
}

static void write_memory(void *to, unsigned size, uint64_t value) {
  if ((uintptr_t)to & (size - 1))
    memcpy(to, &value, size);
  else if (size == 1)
    __atomic_store_n((uint8_t *)to, value, __ATOMIC_RELEASE);
  else if (size == 2)
    __atomic_store_n((uint16_t *)to, value, __ATOMIC_RELEASE);
  else if (size == 4)
    __atomic_store_n((uint32_t *)to, value, __ATOMIC_RELEASE);
  else
    __atomic_store_n((uint64_t *)to, value, __ATOMIC_RELEASE);
}

static bool replace_memory(void *memory, unsigned size, uint64_t old, uint64_t new) {
  return size == 4 ? __sync_bool_compare_and_swap((uint32_t *)memory, old, new)
                   : __sync_bool_compare_and_swap((uint64_t *)memory, old, new);
}

static void modify_memory(graft_bpf_call *run, const struct instruction *in, void *memory) {
  unsigned size = access_bytes(in);
  uint64_t old = 0, new = 0, operand = run->state.registers[in->src];
  do {
    old = read_memory(memory, size);
    if (in->imm == ATOMIC_XCHG)
      new = operand;
    else if (in->imm == ATOMIC_CMPXCHG)
      new = old == keep_low(run->state.registers[0], size * 8) ? operand : old;
    else
      new = calculate(&(struct instruction){.opcode = in->imm}, old, operand, 64);
  } while (!replace_memory(memory, size, old, new));
  if (in->imm & ATOMIC_FETCH)
    run->state.registers[in->imm == ATOMIC_CMPXCHG ? 0 : in->src] = old;
}

static bool execute_access(graft_bpf_call *run, const struct instruction *in) {
  bool is_atomic = mode_of(in) == MODE_ATOMIC;
  bool is_load = class_of(in) == CLASS_LDX || (is_atomic && in->imm == ATOMIC_LOAD);
  unsigned size = access_bytes(in);
  uint64_t address = run->state.registers[is_load ? in->src : in->dst] + in->offset;
  uint8_t *memory = run_access(run, address, size, !is_load);
  if (!memory)
    return false;
  if (is_atomic && address % size)
    return run_trap(run, "atomic access of %u bytes at 0x%" PRIx64 ", which is not aligned", size,
                    address);

  if (mode_of(in) == MODE_SIGNED)
    run->state.registers[in->dst] = sign_extend(read_memory(memory, size), size * 8);
  else if (is_load)
    run->state.registers[in->dst] = read_memory(memory, size);
  else if (is_atomic && in->imm != ATOMIC_STORE)
    modify_memory(run, in, memory);
  else
    write_memory(memory, size,
                 class_of(in) == CLASS_ST ? (uint64_t)in->imm : run->state.registers[in->src]);
  return true;
}

/* From classic BPF: a big-endian field of the input. If it has none, the result is zero. In a
 * struct
 * __sk_buff, two ranges of negative offsets count from the link header and the network header. */
static bool execute_packet_load(graft_bpf_call *run, const struct instruction *in) {
  static const uint32_t link_header = -0x200000, network_header = -0x100000;
  uint64_t *registers = run->state.registers, start = run->packet;
  unsigned size = access_bytes(in);
  uint32_t offset = in->imm + (mode_of(in) == MODE_PACKET_INDEXED ? registers[in->src] : 0);
  if (run->input_kind == INPUT_SKB && offset >= link_header) {
    start = offset >= network_header ? start + run->network_offset : start - run->hidden_bytes;
    offset -= offset >= network_header ? network_header : link_header;
  }
  registers[0] = 0;
  if (!run->packet || !range_fits(start + offset, size, run_end(run)))
    return false;
  registers[0] =
      __builtin_bswap64(read_memory(run_memory(run, start + offset), size)) >> (64 - size * 8);
  return true;
}

static bool execute_gotox(graft_bpf_call *run, const struct instruction *in) {
  const struct vm *vm = run->vm;
  uint64_t address = run->state.registers[in->dst];
  if (vm->marks[run->state.pc] & MARK_INDEXED) {
    struct jump_table table = vm->index_tables.items[in->imm];
    if (address >= table.count)
      return run_trap(run, "gotox to entry %" PRIu64 " of a table of %" PRIu32, address,
                      table.count);
    int64_t distance = (int32_t)load32(vm_memory(vm, table.address + address * 4));
    address = code_address(run->state.pc + 1 + distance);
  }
  const graft_bpf_program *function = vm_function_at(vm, run->state.pc);
  uint64_t target = pc_at(address);
  if (!function_holds(&function->code, target) || (vm->marks[target] & MARK_INSIDE))
    return run_trap(run, "gotox to 0x%" PRIx64 ", which is not an instruction of this function",
                    address);
  run->state.pc = target;
  return true;
}

static enum outcome call_helper(graft_bpf_call *run, const struct helper *helper) {
  if (!run_call_helper(run, helper))
    return STOP;
  if (UNLIKELY(run->strict))
    strict_note_result(run);
  run->state.pc += !run->has_jumped;
  run->has_jumped = false;
  return GO_ON;
}

static enum outcome call_function(graft_bpf_call *run, uint32_t target) {
  if (run->state.registers[FRAME_POINTER] == run->state.lowest_frame) {
    run_trap(run, "stack overflow: calls are nested %d deep", MAX_CALL_DEPTH);
    return STOP;
  }
  run->state.pc = target;
  return CALL;
}

static enum outcome execute_callx(graft_bpf_call *run, uint64_t value) {
  const struct vm *vm = run->vm;
  const graft_bpf_program *function = vm_function_starting(vm, value);
  if (function)
    return call_function(run, function->code.start);
  if (value && value < CODE_BASE) {
    uint32_t index = vm_find_helper(vm, value < EXTERN_BASE ? value : EXTERN_NUMBER | value);
    struct helper builtin;
    if (index != GRAFT_NONE)
      return call_helper(run, &vm->helpers.items[index]);
    if (builtin_helper(value, &builtin))
      return call_helper(run, &builtin);
  }
  run_trap(run, "callx to 0x%" PRIx64 ", which is neither a function nor a helper", value);
  return STOP;
}

static enum outcome execute_control(graft_bpf_call *run, const struct instruction *in) {
  switch (in->opcode) {
  case OP_EXIT:
    return RETURN;
  case OP_GOTOX:
    return execute_gotox(run, in) ? GO_ON : STOP;
  case OP_CALLX:
    return execute_callx(run, run->state.registers[in->dst]);
  case OP_CALL:
    return in->src == CALL_HELPER ? call_helper(run, &run->vm->helpers.items[in->imm])
                                  : call_function(run, run->state.pc + distance_of(in));
  default:
    break;
  }
  bool jumps = is_taken(run, in);
  if (UNLIKELY(run->vm->coverage) && jumps)
    coverage_note_jump(run);
  run->state.pc += jumps ? distance_of(in) : 1;
  return GO_ON;
}

static enum outcome step(graft_bpf_call *run) {
  const struct vm *vm = run->vm;
  const struct instruction *in = &vm->code[run->state.pc];
  if (UNLIKELY(in->opcode == 0)) {
    run_trap(run, "it ran off the end of the function");
    return STOP;
  }
  if (vm->options.max_steps && run->state.steps_left-- == 0) {
    run_trap(run, "the budget of %" PRIu64 " steps is used up", vm->options.max_steps);
    return STOP;
  }
  if (UNLIKELY(vm->is_observed) && !observe(run, in))
    return STOP;
  if (is_jump_class(in))
    return execute_control(run, in);

  if (class_of(in) == CLASS_ALU32 || class_of(in) == CLASS_ALU64)
    execute_alu(run, in);
  else if (in->opcode == OP_LDDW)
    run->state.registers[in->dst] = wide_immediate(in);
  else if (!(class_of(in) == CLASS_LD ? execute_packet_load(run, in) : execute_access(run, in)))
    return STOP;
  run->state.pc += in->opcode == OP_LDDW ? 2 : 1;
  return GO_ON;
}

uint64_t vm_interpret(graft_bpf_call *run, uint32_t pc, const uint64_t arguments[5],
                      uint64_t frame) {
  struct frame {
    uint64_t saved[5]; /* r6 to r10 */
    struct origins origins;
    uint32_t call;
  } frames[MAX_CALL_DEPTH];
  struct bpf_run *state = &run->state;
  uint64_t *registers = state->registers;
  memset(registers, 0, sizeof state->registers);
  memcpy(&registers[1], arguments, 5 * sizeof *registers);
  registers[FRAME_POINTER] = frame;
  state->pc = pc;
  if (run->strict)
    strict_note_arguments(run);

  for (unsigned depth = 0;;) {
    pc = state->pc;
    enum outcome outcome = step(run);
    if (outcome == CALL) {
      frames[depth].call = pc;
      frames[depth].origins = strict_origins(run);
      memcpy(frames[depth++].saved, &registers[6], sizeof frames->saved);
      registers[FRAME_POINTER] -= run->vm->frame_bytes;
    } else if (outcome == RETURN && depth > 0) {
      memcpy(&registers[6], frames[--depth].saved, sizeof frames->saved);
      memset(&registers[1], 0, 5 * sizeof *registers);
      strict_restore(run, &frames[depth].origins, 6);
      state->pc = frames[depth].call + 1;
    } else if (outcome != GO_ON) {
      return registers[0];
    }
  }
}

/* It is never asked to make a local call that can succeed, nor to exit: those are leaders, and it
 * gives them back while there is a step left for them. */
uint64_t vm_interpret_for_compiled_code(struct bpf_run *state) {
  graft_bpf_call *run = (graft_bpf_call *)state;
  const struct vm *vm = run->vm;
  if (vm->debts)
    state->steps_left -= vm->debts[state->pc];
  for (;;) {
    if (step(run) != GO_ON)
      return 0;
    bool has_steps = !vm->debts || state->steps_left >= steps_needed(&vm->code[state->pc]);
    if ((vm->marks[state->pc] & MARK_LEADER) && has_steps)
      break;
  }
  if (vm->debts)
    state->steps_left += vm->debts[state->pc];
  return vm->native + vm->native_offsets[state->pc];
}
