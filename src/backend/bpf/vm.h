/* The BPF machine: one linked module, and the state of its runs.
 *
 * A module has its own address space. Only the last part is memory; it is one range of the host's,
 * so a single comparison confines an access, with no guard pages and no signal handler.
 *
 *   0             null, and the numbers of helpers, for callx
 *   EXTERN_BASE   the host's functions, 8 addresses apart
 *   CODE_BASE     instructions
 *   MEMORY_BASE   margin, constants | margin, data, map values | cpu 0 | cpu 1 | ...
 *                                   ^ writable_base                    ^ the end, to a run on cpu 0
 *
 * Each run takes a `cpu`, whose share of memory is a stack and then the run's input, so the end of
 * the input is the end of what that run can reach. Return addresses, saved registers and the
 * structure of maps are all outside, where no program can touch them. */
#ifndef GRAFT_BACKEND_BPF_VM_H
#define GRAFT_BACKEND_BPF_VM_H

#include "arch/bpf/bpf.h"
#include "backend/bpf/space.h"
#include "format/btf/btf.h"
#include "os/lock.h"

#include <graft/bpf.h>

enum {
  EXTERN_BASE = 0x100000,
  CODE_BASE = 0x1000000,
  MEMORY_BASE = 0x10000000,
  MAX_INSTRUCTIONS = 1 << 22,
  MAX_STATIC_BYTES = 1 << 30, /* of constants and data */
  MARGIN_BYTES = 128,         /* compile_access.c tells why */
  MIN_FRAME_BYTES = 512,
  MAX_FRAME_BYTES = 1 << 15,
  MAX_CALL_DEPTH = 128, /* in frames, the program's own included */
  MAX_TAIL_CALLS = 33,
  MAX_RESERVATIONS = 64,
  MAY_GOTO_BUDGET = 1 << 23,
};

/* What the checker learned of an instruction. */
enum mark {
  MARK_LEADER = 1 << 0,   /* compiled code can be entered here */
  MARK_FUNCTION = 1 << 1, /* a function starts here */
  MARK_INSIDE = 1 << 2,   /* the second half of a lddw, or padding */
  MARK_INDEXED = 1 << 3,  /* a gotox that takes an index; its immediate picks an index_table */
  MARK_LOOP = 1 << 4,     /* a backward jump leads here */
};

/* What is kept of an object, for messages. Without -g it has only a name. */
struct source {
  const char *name;
  struct btf btf;
  struct bytes lines;
};

/* Every function, in address order. One with several names is there for each, and is empty for all
 * but the last. */
struct graft_bpf_program {
  struct vm *vm;
  const char *name;
  const struct source *source;
  const char *section;
  uint32_t start, end;  /* in instructions */
  uint32_t input_start; /* where its object has it, in instructions of the section */
  uint16_t clobbers;    /* a bit for each register that it may change before it returns */
  uint8_t height;       /* the longest chain of calls from it, while that is short */
  bool is_global;
  bool is_outside_text;
  bool is_xdp;
};

struct graft_bpf_type {
  const struct btf *btf;
  uint32_t id; /* zero if it is unknown */
};

struct variable {
  const char *name;
  graft_bpf_type type;
  uint64_t address;
  uint64_t size;
};

/* Of 4-byte distances from a gotox. */
struct index_table {
  uint32_t address;
  uint32_t count;
};

/* Of 8-byte code addresses. Neither a program nor the host can change one. */
struct address_table {
  uint32_t address;
  uint32_t count;
};

/* With an extern function's address, its number: no `call` of a helper can hold that. */
#define EXTERN_NUMBER ((uint64_t)1 << 32)

/* After checking, `call` with CALL_HELPER holds an index in vm->helpers. */
struct helper {
  graft_bpf_helper function;
  void *context;
  const char *name;
  uint64_t number;
};

struct vm {
  struct arena arena; /* holds this struct, and all that lasts as long */
  struct space_pool *pool;
  struct space space;
  graft_bpf_options options;

  struct instruction *code; /* and after the last, one that traps */
  uint8_t *marks;           /* mark bits */
  uint32_t count;
  uint32_t frame_bytes, stack_bytes;
  uint64_t writable_base;
  uint64_t static_end;      /* of the map values, where the cpus start */
  uint64_t map_table_bytes; /* what the maps need beside their values */

  struct source *sources; /* by object, and then one for the host's blocks */
  VECTOR(graft_bpf_program) functions;
  VECTOR(struct variable) variables;
  VECTOR(graft_bpf_map *) maps;
  VECTOR(struct helper) helpers;
  VECTOR(struct index_table) index_tables;
  VECTOR(struct address_table) address_tables; /* in address order */
  const graft_bpf_program *entry;

  /* Zero and NULL under the interpreter. */
  uint64_t native;
  uint32_t *native_offsets; /* by instruction: where a leader's code is in `native`, or zero */

  uint32_t cpu_limit; /* of a module with per-CPU maps; otherwise zero */
  _Atomic(graft_bpf_call *) first_cpu;
  struct lock lock; /* guards `space`, cpus_end, and additions to the cpus */
  uint64_t cpus_end;
};

struct reservation {
  graft_bpf_map *ring;
  uint64_t address;
  uint32_t record;
};

/* A cpu, and the run that has it. Compiled code knows the fields up to `pc`. */
struct graft_bpf_call {
  uint64_t readable_span; /* the bytes from the end of a margin to `end` */
  uint64_t writable_span;
  uintptr_t origin; /* the host's address for address zero */
  uint64_t steps_left;
  int64_t may_gotos_left;
  uint64_t lowest_frame; /* the last value that r10 may have */
  uint64_t native;
  const uint32_t *native_offsets;
  const uint8_t *marks;
  void (*interpreter_gate)(void);
  void (*helper_gate)(void);
  void *host_stack;
  uint64_t registers[REGISTER_COUNT];
  uint32_t pc;

  uint32_t tail_calls;
  struct vm *vm;
  graft_error *error;
  const struct helper *helper; /* that is running */
  uint64_t context;            /* r1 at the start */
  uint64_t packet, end;        /* the input, as XDP helpers have moved it */
  bool is_xdp;
  uint64_t furthest_end;
  uint64_t random;
  uint32_t reservation_count;
  struct reservation reservations[MAX_RESERVATIONS];

  uint32_t cpu;
  atomic_bool is_busy;
  _Atomic(graft_bpf_call *) next;
  uint64_t base; /* of its share of memory */
  uint64_t capacity;
};

static inline uint64_t code_address(uint64_t pc) {
  return CODE_BASE + pc * INSTRUCTION_BYTES;
}

/* The instruction at a code address; far above any count if there is none. */
static inline uint64_t pc_at(uint64_t address) {
  uint64_t offset = address - CODE_BASE;
  return offset >> 3 | offset << 61;
}

static inline bool function_holds(const graft_bpf_program *function, uint64_t pc) {
  return pc >= function->start && pc < function->end;
}

static inline uint8_t *vm_memory(const struct vm *vm, uint64_t address) {
  return vm->space.memory + (address - MEMORY_BASE);
}

/* The last function that starts at or before `pc`. */
graft_bpf_program *vm_function_at(const struct vm *vm, uint32_t pc);

/* The function that starts at this address, or NULL. */
const graft_bpf_program *vm_function_starting(const struct vm *vm, uint64_t address);

/* Starts an error with "prog.o: instruction 7 in 'main' (prog.c:3): ". Returns false. */
PRINTF_LIKE(5)
bool vm_fail_at(const struct vm *vm, graft_error **error, graft_error_kind kind, uint32_t pc,
                const char *format, ...);

/* Fails the run at run->pc, unless it has failed already. Returns false. */
PRINTF_LIKE(2) bool run_trap(graft_bpf_call *run, const char *format, ...);

/* The host's pointer to memory that the run may use, or NULL after a trap. */
uint8_t *run_access(graft_bpf_call *run, uint64_t address, uint64_t size, bool is_write);

void run_set_end(graft_bpf_call *run, uint64_t end);

/* Refuses bad instructions; marks the rest, and ties calls to their helpers. Fails with the
 * arena's error. */
bool vm_check(struct vm *vm, struct arena *scratch);

/* Runs from run->pc to the program's end or a trap. */
void vm_interpret(graft_bpf_call *run);

/* Runs from run->pc on behalf of compiled code. Returns true at the next leader, and false if the
 * run is over. It is never asked to make a local call that can succeed, nor to exit. */
bool vm_interpret_to_leader(graft_bpf_call *run);

#endif
