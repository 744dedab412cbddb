/* The compiler from BPF to x86-64.
 *
 * It makes one pass, with every BPF register in a fixed machine register, and compiles only what
 * happens when all goes well. When a check fails, the code hands the instruction to the
 * interpreter, which either traps or carries on to the next leader and comes back. So a check may
 * be stricter than the rule, to be cheap, and the two engines cannot disagree about an error.
 *
 * The pass writes a draft that leaves out whatever depends on distances, and notes a joint at each
 * such place. assemble.c then picks the shortest jumps and writes the real code. */
#ifndef GRAFT_VM_COMPILE_H
#define GRAFT_VM_COMPILE_H

#include "vm/vm.h"
#include "vm/x86.h"

/* gates.S has the same assignment. rax and rcx are scratch. */
enum {
  ORIGIN = RDX, /* run->origin; multiplying and dividing load it again */
  RUN = RBP,
};

static inline unsigned machine_register(unsigned bpf_register) {
  static const uint8_t registers[16] = {RSI, RDI, R8, R9, R10, R11, RBX, R13, R14, R15, R12};
  return registers[bpf_register];
}

#define RUN_FIELD(field) x86_at(RUN, offsetof(graft_bpf_call, field))

enum {
  NATIVE_ALIGNMENT = 32,
  FIRST_OFFSET = NATIVE_ALIGNMENT, /* so that no leader has offset zero */
  LOOP_ALIGNMENT = 16,
  DRAFT_SLACK = 32, /* bytes after a draft that may be read */
};

enum joint_kind {
  JOINT_LEADER,
  JOINT_JUMP,
  JOINT_CALL,
  JOINT_BAIL,  /* a jump to a stub that has the interpreter take over at `target` */
  JOINT_TABLE, /* the distance to a native copy of vm->address_tables[target] */
};

struct joint {
  uint32_t draft_offset;
  uint32_t target; /* an instruction */
  uint8_t kind;
  uint8_t condition;
  uint8_t lead; /* the bytes just before a jump that the processor fuses with it */
  uint8_t size;
  uint8_t padding;
};

/* Of an address table, with native addresses. */
struct table_copy {
  const graft_bpf_program *function; /* that jumps through it; NULL if there is no copy */
  uint32_t stub;                     /* where its holes lead */
  uint32_t offset;
  bool was_tried;
};

struct draft {
  VECTOR(uint8_t) bytes;
  VECTOR(struct joint) joints;
  uint32_t bail_count;
  struct table_copy *tables; /* by address table */

  /* Offsets in the real code. Stubs follow the instructions, and tables the stubs. */
  uint32_t stubs_offset;
  uint32_t size;
};

/* The offsets [low, high) from a register that are known to be readable. */
struct window {
  int32_t low, high;
};

struct compiler {
  struct vm *vm;
  struct arena *arena;
  struct draft *draft;
  const graft_bpf_program *function;
  const struct instruction *code; /* these two are the machine's */
  const uint8_t *marks;
  uint8_t *at; /* the end of the draft */
  struct joint *next_joint;
  uint32_t added; /* the most bytes that the joints so far can take */
  uint32_t pc;

  /* Since the last leader. */
  unsigned readable, writable; /* a bit for each register that has a window */
  struct window windows[REGISTER_COUNT];

  uint32_t dead_pc; /* the last answer of are_dead that others may share */
  uint16_t dead_registers;
};

static inline uint64_t table_target(const struct vm *vm, const struct address_table *table,
                                    uint32_t index) {
  return pc_at(load64(vm_memory(vm, table->address + (uint64_t)index * 8)));
}

/* Of arithmetic or a jump. The 64-bit classes are the odd ones. */
static inline unsigned width_of(const struct instruction *in) {
  return (in->opcode & 1) * WIDE;
}

/* A jump, a call or a table's distance. `lead` is where the comparison fused with it starts. */
static inline void add_joint(struct compiler *compiler, enum joint_kind kind,
                             enum x86_condition condition, uint32_t target, const uint8_t *lead) {
  unsigned size = kind == JOINT_TABLE ? 4 : condition == ALWAYS ? 5 : 6;
  unsigned lead_size = compiler->at - lead, padding = lead_size + size;
  *compiler->next_joint++ = (struct joint){compiler->at - compiler->draft->bytes.items,
                                           target,
                                           kind,
                                           condition,
                                           lead_size,
                                           size,
                                           padding};
  compiler->added += padding + size;
}

/* Leaves this instruction to the interpreter if the comparison from `lead` on says so. */
static inline void bail_if(struct compiler *compiler, enum x86_condition condition,
                           const uint8_t *lead) {
  add_joint(compiler, JOINT_BAIL, condition, compiler->pc, lead);
  compiler->draft->bail_count++;
}

/* The instruction `distance` ahead if it can be fused with those before it, or else a zero. Ask for
 * each distance in turn. */
static inline const struct instruction *peek(const struct compiler *compiler, uint32_t distance) {
  static const struct instruction none;
  size_t pc = compiler->pc + distance;
  return compiler->marks[pc] & MARK_LEADER ? &none : &compiler->code[pc];
}

static inline void forget_window(struct compiler *compiler, unsigned bpf_register) {
  compiler->readable &= ~(1U << bpf_register);
}

/* Notes that `to` now holds `from` + `offset`. */
void shift_window(struct compiler *compiler, unsigned to, unsigned from, int32_t offset);

static inline void move_window(struct compiler *compiler, unsigned to, unsigned from,
                               int32_t offset) {
  if (compiler->readable >> from & 1)
    shift_window(compiler, to, from, offset);
  else
    forget_window(compiler, to);
}

/* Notes that the register now holds `value`. */
void set_constant_window(struct compiler *compiler, unsigned bpf_register, uint64_t value);

/* The registers that an instruction may read, and those that it may write. Not for calls. */
unsigned registers_read(const struct instruction *in);
unsigned registers_written(const struct instruction *in);

/* Whether a short search proves that from `pc` on nothing reads these registers' values. */
bool are_dead(struct compiler *compiler, unsigned registers, uint32_t pc);

/* These compile the instruction at compiler->pc, and return how many they took. */
typedef uint32_t instruction_compiler(struct compiler *compiler, const struct instruction *in);
extern instruction_compiler *const instruction_compilers[256]; /* by opcode */

uint32_t compile_control(struct compiler *compiler, const struct instruction *in);
/* Zero if no dispatch through an address table starts here. */
uint32_t compile_dispatch(struct compiler *compiler, const struct instruction *in);
uint32_t compile_division(struct compiler *compiler, const struct instruction *in);
uint32_t compile_load(struct compiler *compiler, const struct instruction *in);
uint32_t compile_store(struct compiler *compiler, const struct instruction *in);

/* The steps that compiled code has charged for the instructions from `pc` to the next leader. */
uint32_t steps_to_leader(const struct vm *vm, uint32_t pc);

/* Makes a draft in `scratch`, and fills in vm->native_offsets. */
bool vm_compile(struct vm *vm, struct arena *scratch, struct draft *draft);

/* Decides the size and the place of everything. */
void draft_lay_out(struct draft *draft, const struct vm *vm);

/* Writes draft->size bytes that will run at vm->native. */
void draft_assemble(const struct draft *draft, const struct vm *vm, uint8_t *memory);

/* Where a function's compiled code is, for profilers and debuggers. */
uint64_t vm_native_range(const graft_bpf_program *function, uint64_t *size);

/* Runs from run->pc, a leader, to the program's end or a trap. */
void vm_run_compiled(graft_bpf_call *run);

#endif
