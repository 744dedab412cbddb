/* The compiler from BPF to x86-64. arch/bpf/emit/emitter.h says what it must do.
 *
 * It makes one pass, with every BPF register in a fixed machine register. The pass fills a code
 * buffer that leaves out whatever depends on distances, and notes a label or a fixup at each such
 * place. assemble.c then picks the shortest jumps and writes the real code.
 *
 * Only the way from a case of a switch to the next gotox is compiled more than once.
 *
 * To bail is to jump to a stub that hands the instruction to the interpreter.
 *
 * Indirect jumps and calls into compiled code have the `notrack` prefix, as those of a C compiler's
 * switch have, so it needs no landing pads under IBT. Every target is checked first. */
#ifndef GRAFT_ARCH_X86_64_HOST_BPF_COMPILE_H
#define GRAFT_ARCH_X86_64_HOST_BPF_COMPILE_H

#include "arch/bpf/emit/bounds.h"
#include "arch/bpf/emit/dispatch.h"
#include "arch/bpf/emit/emitter.h"
#include "arch/bpf/emit/steps.h"
#include "arch/x86_64/host/bpf/encodings.h"

#define RUN_FIELD(field) x86_at(RUN, offsetof(struct bpf_run, field))

/* The words of bpf_run.emitter. */
enum {
  INTERPRETER_TRAMPOLINE,
  HELPER_TRAMPOLINE,
  HOST_STACK,
};

enum {
  LINE_BYTES = 64,    /* a processor fetches from one such line at a time */
  FIRST_OFFSET = 32,  /* so that no leader has offset zero */
  RETURN_OFFSET = 16, /* of a `ret` that any exit can share */
  FUNCTION_ALIGNMENT = 16,
  WHOLE_LOOKUP_LENGTH = 5,
  BUFFER_SLACK = 32, /* bytes after a code buffer that may be read */
};

enum fixup_kind {
  LABEL,
  FUNCTION_LABEL,
  LOOP_LABEL,
  FIXUP_JUMP,
  FIXUP_CALL,
  FIXUP_BAIL,   /* a jump to a stub that has the interpreter take over at `target` */
  FIXUP_CHARGE, /* a jump to `target` by way of a stub that corrects the step counter */
  FIXUP_TABLE,  /* the distance to the native copy of address table number `target` */
};

/* A label sets only buffer_offset, target and kind; buffer_lay_out decides the padding. */
struct fixup {
  uint32_t buffer_offset;
  uint32_t target; /* an instruction */
  union {
    uint32_t worst_case_end; /* of a jump, if all fixups take the most room that they can */
    int32_t charge;
  };
  uint16_t opcode;
  uint8_t kind;
  uint8_t fused_size; /* of the comparison just before a jump, which the processor fuses with it */
  uint8_t size;
  uint8_t padding;
};

/* Of an address table, with native addresses. */
struct table_copy {
  const struct bpf_function *function; /* that jumps through it; NULL if there is no copy */
  uint32_t stub;                       /* where its holes lead */
  uint32_t offset;
  uint32_t after_dispatch; /* the instruction after the one jump that may use it, or zero */
  bool are_registers_dead, has_holes; /* as in that jump's struct dispatch */
};

struct code_buffer {
  VECTOR(uint8_t) bytes;
  VECTOR(struct fixup) fixups;
  uint32_t stub_count;       /* that of a FIXUP_CHARGE counts twice */
  struct table_copy *tables; /* by address table */

  /* Offsets in the real code. Stubs follow the instructions, and tables the stubs. */
  uint32_t stubs_offset;
  uint32_t size;
};

struct compiler {
  const struct bpf_program *program;
  struct arena *arena;
  struct code_buffer *buffer;
  const struct bpf_function *function;
  const struct instruction *code; /* these four are the program's */
  const uint8_t *marks;
  uint32_t *native_offsets;
  const int32_t *debts;
  uint8_t *start, *at; /* of the code buffer, and its end */
  struct fixup *next_fixup;
  uint32_t added; /* the most bytes that the fixups so far can take */
  size_t pc;
  int32_t debt;          /* of the step counter, before the instruction at `pc` */
  uint32_t copies_left;  /* for copy_way_to_gotox */
  uint8_t notable_marks; /* that give the next label more to do; in a case, any does */
  bool has_cases;        /* the pass has come by one in this function */
  bool is_copy_tested;   /* against the step budget */
  bool has_failed;
  struct bounds bounds;
  struct liveness liveness;
};

/* Of arithmetic or a jump. The 64-bit classes are the odd ones. */
static inline unsigned width_of(const struct instruction *in) {
  return (in->opcode & 1) * WIDE;
}

/* A jump, a call or a table's distance. `compare` is where the comparison fused with it starts. */
static inline void add_fixup(struct compiler *compiler, enum fixup_kind kind,
                             enum x86_condition condition, uint32_t target,
                             const uint8_t *compare) {
  unsigned size = kind == FIXUP_TABLE ? 4 : condition == ALWAYS ? 5 : 6;
  unsigned fused_size = compiler->at - compare, padding = fused_size + size;
  uint32_t offset = compiler->at - compiler->start, added = compiler->added += padding + size;
  struct fixup *fixup = compiler->next_fixup++;
  fixup->buffer_offset = offset;
  fixup->target = target;
  fixup->worst_case_end = offset + added;
  fixup->opcode = kind == FIXUP_CALL ? BYTE_CALL : x86_long_jump(condition);
  fixup->kind = kind;
  fixup->fused_size = fused_size;
  fixup->size = size;
}

/* Leaves this instruction to the interpreter if the comparison that starts at `compare` says so.
 * Nothing of the instruction may have been done yet, a correction of the step counter included. */
static inline void bail_if(struct compiler *compiler, enum x86_condition condition,
                           const uint8_t *compare) {
  add_fixup(compiler, FIXUP_BAIL, condition, compiler->pc, compare);
  compiler->buffer->stub_count++;
}

/* The instruction `distance` ahead if it can be fused with those before it, or else a zero. Ask for
 * each distance in turn. */
static inline const struct instruction *peek(const struct compiler *compiler, uint32_t distance) {
  static const struct instruction none;
  size_t pc = compiler->pc + distance;
  return compiler->marks[pc] & MARK_LEADER ? &none : &compiler->code[pc];
}

/* ---- The step counter. Without a budget these emit nothing. ---- */

/* Corrects the counter so that the debt will be `debt` once `steps` more instructions have run. It
 * leaves the flags alone. */
void set_debt(struct compiler *compiler, int32_t steps, int32_t debt);

/* The same, for a jump to `target` that is the last of those instructions. */
static inline void prepare_jump(struct compiler *compiler, int32_t steps, uint32_t target) {
  if (UNLIKELY(compiler->debts))
    set_debt(compiler, steps, compiler->debts[target]);
}

/* Bails unless the budget has steps_needed left. */
void check_steps(struct compiler *compiler);

/* Around code that uses rcx as scratch, and does not bail. */
static inline uint8_t *save_rcx(const struct compiler *compiler, uint8_t *at) {
  return compiler->debts ? x86_memory(at, WIDE | X_STORE, COUNTER, RUN_FIELD(steps_left)) : at;
}

static inline uint8_t *restore_rcx(const struct compiler *compiler, uint8_t *at) {
  return compiler->debts ? x86_memory(at, WIDE | X_LOAD, COUNTER, RUN_FIELD(steps_left)) : at;
}

/* ---- Instructions ---- */

/* These compile the instruction at compiler->pc, and return how many places they took. */
typedef size_t instruction_compiler(struct compiler *compiler, const struct instruction *in);
extern instruction_compiler *const instruction_compilers[256]; /* by opcode */

size_t compile_condition(struct compiler *compiler, const struct instruction *in);
size_t compile_control(struct compiler *compiler, const struct instruction *in);
/* Zero if no dispatch through an address table starts here. */
size_t compile_dispatch(struct compiler *compiler);
size_t compile_division(struct compiler *compiler, const struct instruction *in);
size_t compile_load(struct compiler *compiler, const struct instruction *in);
size_t compile_store(struct compiler *compiler, const struct instruction *in);
/* r = ARRAY ll; r += index; r = *(r + offset), where ARRAY + offset fits in 32 bits. */
size_t compile_indexed_load(struct compiler *compiler, const struct instruction *in);
void compile_lookup(struct compiler *compiler, const struct bpf_lookup *lookup);
/* r2 = r10; r2 += KEY; r1 = MAP ll; call. False if these are not that. */
bool compile_whole_lookup(struct compiler *compiler, const struct instruction *in);

/* In place of going on from `from` to `pc`, compiles the instructions from there to a gotox, if
 * they are few. The cases of a switch in a loop then jump straight to each other. */
bool copy_way_to_gotox(struct compiler *compiler, size_t from, size_t pc);

/* Emits the bounds check that an access needs, if any. */
void check_access(struct compiler *compiler, struct access access);

/* A call of the helper that the instruction at `pc` names. */
static inline uint8_t *emit_helper_call(uint8_t *at, uint32_t pc) {
  return x86_memory(x86_constant(at, RAX, pc), X_INDIRECT, DO_CALL,
                    RUN_FIELD(emitter[HELPER_TRAMPOLINE]));
}

/* Decides the size and the place of everything. */
void buffer_lay_out(struct code_buffer *buffer, const struct bpf_program *program);

/* The emitter's `write`. */
void buffer_assemble(const struct bpf_program *program, const struct bpf_translation *translation,
                     uint64_t address, uint8_t *memory);

#endif
