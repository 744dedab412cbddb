/* The compiler from BPF to x86-64.
 *
 * It makes one pass, with every BPF register in a fixed machine register, and compiles only what
 * happens when all goes well. When a check fails, the code hands the instruction to the
 * interpreter, which either traps or carries on to the next leader and comes back. So a check may
 * be stricter than the rule, to be cheap, and the two engines cannot disagree about an error.
 *
 * The pass writes a draft that leaves out whatever depends on distances, and notes a joint at each
 * such place. assemble.c then picks the shortest jumps and writes the real code. */
#ifndef GRAFT_ARCH_X86_64_HOST_BPF_COMPILE_H
#define GRAFT_ARCH_X86_64_HOST_BPF_COMPILE_H

#include "arch/x86_64/host/bpf/encodings.h"
#include "backend/bpf/vm.h"

#define RUN_FIELD(field) x86_at(RUN, offsetof(graft_bpf_call, field))

enum {
  NATIVE_ALIGNMENT = 32,
  FIRST_OFFSET = NATIVE_ALIGNMENT, /* so that no leader has offset zero */
  LOOP_ALIGNMENT = 16,
  DRAFT_SLACK = 32, /* bytes after a draft that may be read */
};

enum joint_kind {
  JOINT_LEADER,
  JOINT_ALIGNED_LEADER,
  JOINT_JUMP,
  JOINT_CALL,
  JOINT_BAIL,  /* a jump to a stub that has the interpreter take over at `target` */
  JOINT_TABLE, /* the distance to a native copy of vm->address_tables[target] */
};

/* A leader sets only draft_offset, target and kind; draft_lay_out decides the padding. */
struct joint {
  uint32_t draft_offset;
  uint32_t target;       /* an instruction */
  uint32_t generous_end; /* of a jump, if all joints take the most room that they can */
  uint16_t opcode;
  uint8_t kind;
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

enum rights {
  NO_WINDOW,
  READABLE,
  WRITABLE, /* and readable */
};

struct compiler {
  struct vm *vm;
  struct arena *arena;
  struct draft *draft;
  const graft_bpf_program *function;
  const struct instruction *code; /* these four are the machine's */
  const uint8_t *marks;
  uint32_t *native_offsets;
  bool counts_steps;
  uint8_t *start, *at; /* of the draft, and its end */
  struct joint *next_joint;
  uint32_t added; /* the most bytes that the joints so far can take */
  size_t pc;

  /* Since the last leader. */
  uint8_t rights[16]; /* by register, in its window */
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
  uint32_t offset = compiler->at - compiler->start, added = compiler->added += padding + size;
  struct joint *joint = compiler->next_joint++;
  joint->draft_offset = offset;
  joint->target = target;
  joint->generous_end = offset + added;
  joint->opcode = kind == JOINT_CALL ? BYTE_CALL : x86_long_jump(condition);
  joint->kind = kind;
  joint->lead = lead_size;
  joint->size = size;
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
  compiler->rights[bpf_register] = NO_WINDOW;
}

/* Notes that `to` now holds `from` + `offset`. */
void shift_window(struct compiler *compiler, unsigned to, unsigned from, int32_t offset);

static inline void move_window(struct compiler *compiler, unsigned to, unsigned from,
                               int32_t offset) {
  if (compiler->rights[from])
    shift_window(compiler, to, from, offset);
  else
    forget_window(compiler, to);
}

/* Notes that the register now holds `value`. */
static inline void set_constant_window(struct compiler *compiler, unsigned bpf_register,
                                       uint64_t value) {
  const struct vm *vm = compiler->vm;
  if (value < MEMORY_BASE || value >= vm->static_end) {
    forget_window(compiler, bpf_register);
    return;
  }
  compiler->windows[bpf_register] =
      (struct window){0, (int32_t)min_u64(vm->static_end - value, INT32_MAX)};
  compiler->rights[bpf_register] = value >= vm->writable_base ? WRITABLE : READABLE;
}

/* The registers that an instruction may read, and those that it may write. Not for calls. */
unsigned registers_read(const struct instruction *in);
unsigned registers_written(const struct instruction *in);

/* Whether a short search proves that from `pc` on nothing reads these registers' values. */
bool are_dead(struct compiler *compiler, unsigned registers, uint32_t pc);

/* These compile the instruction at compiler->pc, and return how many they took. */
typedef size_t instruction_compiler(struct compiler *compiler, const struct instruction *in);
extern instruction_compiler *const instruction_compilers[256]; /* by opcode */

size_t compile_condition(struct compiler *compiler, const struct instruction *in);
size_t compile_control(struct compiler *compiler, const struct instruction *in);
/* Zero if no dispatch through an address table starts here. */
size_t compile_dispatch(struct compiler *compiler, const struct instruction *in);
size_t compile_division(struct compiler *compiler, const struct instruction *in);
size_t compile_load(struct compiler *compiler, const struct instruction *in);
size_t compile_store(struct compiler *compiler, const struct instruction *in);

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
