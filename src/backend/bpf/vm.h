/* The BPF machine: one linked module, and the state of its runs. arch/bpf/emit/program.h draws the
 * module's address space. */
#ifndef GRAFT_BACKEND_BPF_VM_H
#define GRAFT_BACKEND_BPF_VM_H

#include "arch/bpf/emit/emitter.h"
#include "backend/bpf/space.h"
#include "format/btf/btf.h"
#include "os/lock.h"

#include <graft/bpf_test.h>

enum {
  MAX_INSTRUCTIONS = 1 << 22,
  MAX_STATIC_BYTES = 1 << 30, /* of constants and data */
  MIN_FRAME_BYTES = 512,
  MAX_FRAME_BYTES = 1 << 15,
  MAX_CALL_DEPTH = 128, /* in frames, the program's own included */
  MAX_CALLBACK_DEPTH = 8,
  MAX_TAIL_CALLS = 33,
  MAX_RESERVATIONS = 64,
  MAY_GOTO_BUDGET = 1 << 23,
  SCRATCH_BYTES = 64 << 10, /* for graft_bpf_allocate */
  SPIN_LOCKS = 16,
  EXTERN_VARIABLE_BYTES = 4096, /* the addresses that a variable with no definition takes */
};

/* What is kept of an object, for messages. Without -g it has only a name. */
struct source {
  const char *name;
  struct btf btf;
  struct bytes ext; /* its .BTF.ext */
};

struct graft_bpf_type {
  const struct btf *btf;
  uint32_t id; /* zero if it is unknown */
};

/* What a run makes of its data. */
enum input_kind {
  INPUT_NONE,
  INPUT_BYTES, /* r1 points at them */
  INPUT_XDP,   /* a packet, behind a struct xdp_md */
  INPUT_SKB,   /* a packet, behind a struct __sk_buff */
};

/* Every function, in address order. One with several names is there for each, and is empty for all
 * but the last. */
struct graft_bpf_program {
  struct vm *vm;
  const char *name;
  const struct source *source;
  const char *section;
  struct bpf_function code;
  uint32_t input_start; /* where its object has it, in instructions of the section */
  graft_bpf_type context_type;
  uint8_t type;       /* the kernel's number */
  uint8_t input_kind; /* never INPUT_NONE */
  bool is_global;
  bool is_outside_text;
};

struct variable {
  const char *name;
  graft_bpf_type type;
  uint64_t address;
  uint64_t size;
};

/* With an extern function's address, its number: no `call` of a helper can hold that. */
#define EXTERN_NUMBER ((uint64_t)1 << 32)

/* After checking, `call` with CALL_HELPER holds an index in vm->helpers. */
struct helper {
  graft_bpf_helper function;
  void *context;
  const char *name;
  uint64_t number;
  bool is_hosts;
};

/* Something that is linked only so that a run can trap on it. */
struct unsupported {
  graft_bpf_unsupported shown;
  uint64_t address; /* of a variable */
};

struct vm {
  struct arena arena; /* holds this struct, and all that lasts as long */
  struct space_pool *pool;
  struct space space;
  graft_bpf_options options;
  int64_t step_budget; /* max_steps, cut to what a signed counter holds */

  struct instruction *code; /* and after the last, one that traps */
  uint8_t *marks;           /* mark bits */
  uint32_t count;
  uint32_t frame_bytes, stack_bytes, scratch_bytes;
  uint64_t writable_base;
  uint64_t data_end;
  uint64_t static_end;      /* of the declared maps' values, where the cpus start */
  uint64_t map_table_bytes; /* what the maps need beside their values */

  struct source *sources;      /* by object, and then one for the host's blocks */
  uint32_t source_count;       /* of objects */
  graft_bpf_type target_types; /* of CO-RE; its `btf` is NULL if there are none */
  VECTOR(graft_bpf_program) functions;
  VECTOR(const graft_bpf_program *) programs; /* the functions that a host is likely to run */
  VECTOR(struct variable) variables;          /* in address order */
  VECTOR(struct helper) helpers;
  VECTOR(struct jump_table) index_tables;
  VECTOR(struct jump_table) address_tables; /* in address order */
  VECTOR(struct unsupported) unsupported;
  const graft_bpf_program *entry;
  struct coverage *coverage; /* NULL unless it is asked for */
  bool is_observed;          /* by coverage or strict mode */

  VECTOR(graft_bpf_map *) maps; /* the declared ones, in address order */
  graft_bpf_map **map_index;    /* the same, hashed by handle */
  uint32_t map_index_mask;
  bool has_mocked_map;

  /* Zero and NULL under the interpreter. */
  uint64_t native;
  uint32_t *native_offsets;
  const int32_t *debts;
  uint64_t (*enter)(struct bpf_run *, uint64_t, const uint64_t[5], uint64_t); /* the emitter's */

  uint32_t cpu_limit; /* of a module with per-CPU maps; otherwise zero */
  _Atomic(graft_bpf_call *) first_cpu;

  struct lock lock; /* guards `arena`, `space`, cpus_end, and additions to cpus and to made maps */
  uint64_t cpus_end;

  /* The maps that the host has made. Their values lie among the cpus' shares. */
  _Atomic(graft_bpf_map **) made_maps;
  _Atomic uint32_t made_map_count;
  uint32_t made_map_room;
  _Atomic uint64_t made_maps_end; /* or else static_end */

  atomic_bool has_seed, has_fixed_clock;
  _Atomic uint64_t random, clock;
  atomic_bool spin_locks[SPIN_LOCKS];
};

struct reservation {
  graft_bpf_map *ring;
  uint64_t address;
  uint32_t size;
  uint32_t record;
};

/* After a plain run of an XDP program, what its next one on that CPU needs. Of the CPU's other
 * fields, that run changes only where the packet ends. */
struct short_cut {
  const graft_bpf_program *program; /* NULL if the CPU must be laid out again */
  uint64_t arguments[5];
  void *context;
  packet_entry *enter; /* the emitter's, or else run_plain_xdp */
};

/* A virtual CPU, and the run that has it. Its share of memory is scratch memory, a stack, the
 * context and the data, in that order. */
struct graft_bpf_call {
  struct bpf_run state;

  struct vm *vm;
  const graft_bpf_program *program;
  const struct helper *helper; /* that is running */
  const graft_bpf_task *task;  /* as the host sized it; may be NULL */

  uint64_t context; /* also the top of the stack */
  uint64_t context_size;
  uint64_t metadata, packet; /* as helpers have moved them; see also run_end */
  uint64_t lowest_shown;     /* of an XDP packet: the bytes below are an earlier run's */
  uint64_t data_size; /* at the start; run_plain_xdp leaves that of an earlier short packet */
  uint8_t input_kind;
  uint8_t hidden_bytes; /* of a __sk_buff: the Ethernet header, if it lies before `packet` */
  uint16_t network_offset;
  bool is_encapsulated;
  struct short_cut short_cut;

  /* These are zero when a run starts. Whatever changes one sets state.needs_cleanup. */
  uint32_t tail_calls;
  uint32_t scratch_used;
  uint32_t reservation_count;
  atomic_bool *spin_lock;
  graft_error *error;
  graft_bpf_redirect redirect;

  bool has_jumped; /* the helper that just ran has set the pc */
  uint8_t callback_depth;
  uint64_t random;
  struct strict *strict; /* NULL unless the mode is on */

  atomic_bool is_busy;
  _Atomic(graft_bpf_call *) next;
  uint64_t base;     /* of its share of memory */
  uint64_t capacity; /* from `context` to the end of that */
  struct reservation reservations[MAX_RESERVATIONS];
};

static inline uint8_t *vm_memory(const struct vm *vm, uint64_t address) {
  return vm->space.memory + (address - MEMORY_BASE);
}

/* The same, in one load less. */
static inline uint8_t *run_memory(const graft_bpf_call *run, uint64_t address) {
  return (uint8_t *)(run->state.origin + address);
}

/* Of the input. */
static inline uint64_t run_end(const graft_bpf_call *run) {
  return run->state.readable_span + (MEMORY_BASE + MARGIN_BYTES);
}

static inline void run_set_end(graft_bpf_call *run, uint64_t end) {
  run->state.readable_span = end - (MEMORY_BASE + MARGIN_BYTES);
  run->state.writable_span = end - (run->vm->writable_base + MARGIN_BYTES);
}

/* The machine of a module, or NULL if that holds no BPF. */
struct vm *vm_of(const graft_module *module);

/* The function of that name, a global one if there is a choice; or NULL. */
graft_bpf_program *vm_function_named(const struct vm *vm, const char *name);

/* The last function that starts at or before `pc`. */
graft_bpf_program *vm_function_at(const struct vm *vm, uint32_t pc);

/* The function that starts at this address, or NULL. */
const graft_bpf_program *vm_function_starting(const struct vm *vm, uint64_t address);

/* Starts an error with "prog.o: instruction 7 in 'main' (prog.c:3): ". Returns false. */
PRINTF_LIKE(5)
bool vm_fail_at(const struct vm *vm, graft_error **error, graft_error_kind kind, uint32_t pc,
                const char *format, ...);

/* Fails the run at its pc, unless it has failed already. Returns false. */
PRINTF_LIKE(2) bool run_trap(graft_bpf_call *run, const char *format, ...);

/* The host's pointer to memory that the run may use, or NULL after a trap. */
uint8_t *run_access(graft_bpf_call *run, uint64_t address, uint64_t size, bool is_write);

/* Traps with "read of 4 bytes at 0x8, WHERE 'NAME'". `name` may be empty. Returns false. */
bool run_fail_access(graft_bpf_call *run, uint64_t address, uint64_t size, bool is_write,
                     const char *where, const char *name);

/* The bytes from an address to the end of the task's region, or else of the program's memory, that
 * holds it. None if there is no such memory; it never traps. */
struct bytes run_probe(const graft_bpf_call *run, uint64_t address);

/* The run's task, with every field. */
graft_bpf_task run_task(const graft_bpf_call *run);

/* Refuses bad instructions; marks the rest, and ties calls to their helpers. Fails with the
 * arena's error. */
bool vm_check(struct vm *vm, struct arena *scratch);

/* Runs the function at `pc` to its exit or a trap, as bpf_emitter.enter does. */
uint64_t vm_interpret(graft_bpf_call *run, uint32_t pc, const uint64_t arguments[5],
                      uint64_t frame);

/* What bpf_run.interpret points at. */
uint64_t vm_interpret_for_compiled_code(struct bpf_run *state);

/* Runs run->short_cut.program on a packet of at most XDP_LONGEST_FRAME bytes. */
packet_entry run_plain_xdp;

/* Runs a function of the module from inside a helper, in a frame of its own. False after a trap. */
bool run_callback(graft_bpf_call *run, uint64_t address, const uint64_t arguments[5],
                  uint64_t *result);

/* Takes a virtual CPU for runs with no input, such as those of timers; NULL on failure. The run is
 * run_callback, then run_finish, which hands over the trap if there was one, and release_cpu. */
graft_bpf_call *run_begin(struct vm *vm, graft_error **error);
bool run_finish(graft_bpf_call *run, graft_error **error);

#endif
