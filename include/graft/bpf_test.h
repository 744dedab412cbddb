/* Standing in for the kernel while BPF programs are tested: mocks, a task to trace, a clock and
 * random numbers that repeat, and coverage.
 *
 * Helpers and kfuncs are mocked with graft_bpf_add_helper and graft_bpf_add_function, from
 * <graft/bpf.h>. */
#ifndef GRAFT_BPF_TEST_H
#define GRAFT_BPF_TEST_H

#include <graft/bpf.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Mocks ---- */

/* The number of one of the kernel's helpers, named with or without "bpf_"; zero if there is none.
 */
GRAFT_API uint32_t graft_bpf_helper_number(const char *name);

/* Mocks the map of that name, whatever its type: a call of any of the kernel's helpers on that map
 * goes to `helper` instead. A helper that the host supplies itself gets the call first. */
GRAFT_API bool graft_bpf_add_map(graft_link *link, const char *name, graft_bpf_helper helper,
                                 void *context);

/* The next four are for use inside a helper. */

/* The number of the helper that the program called; zero for an extern function. */
GRAFT_API uint32_t graft_bpf_called_helper(const graft_bpf_call *call);

/* The map that an argument names. If it names none, NULL, and the run traps. */
GRAFT_API graft_bpf_map *graft_bpf_map_argument(graft_bpf_call *call, uint64_t argument);

/* The program's address for its packet or data as it is now, and the size; zero if it has none. */
GRAFT_API uint64_t graft_bpf_packet_address(const graft_bpf_call *call, size_t *size);

/* The program's address for `size` zero bytes that last until the run ends, for a mock that returns
 * a pointer. Fill them through graft_bpf_writable. Past 64 KiB in a run it is zero, and the run
 * traps. */
GRAFT_API uint64_t graft_bpf_allocate(graft_bpf_call *call, size_t size);

/* ---- What was linked only to trap ---- */

typedef enum graft_bpf_unsupported_kind {
  GRAFT_BPF_UNSUPPORTED_HELPER = 1,
  GRAFT_BPF_UNSUPPORTED_KFUNC = 2,
  GRAFT_BPF_UNSUPPORTED_VARIABLE = 3, /* a __ksym, or a __kconfig with no value */
  GRAFT_BPF_UNSUPPORTED_MAP = 4,
} graft_bpf_unsupported_kind;

typedef struct graft_bpf_unsupported {
  size_t size;
  uint64_t kind;           /* a graft_bpf_unsupported_kind */
  const char *name;        /* such as "bpf_fib_lookup", or the map's */
  uint64_t number;         /* of a helper, or of a map's type */
  const char *description; /* such as "helper 69 (bpf_fib_lookup)" */
} graft_bpf_unsupported;

/* Describes what GRAFT_BPF_TRAP_UNSUPPORTED let through, each thing once, from index zero until it
 * returns false. Set unsupported->size first. Any thread. */
GRAFT_API bool graft_bpf_get_unsupported(const graft_module *module, size_t index,
                                         graft_bpf_unsupported *unsupported);

/* ---- Tracing ---- */

/* Memory of the kernel or of the traced process. This struct will not grow. */
typedef struct graft_bpf_region {
  uint64_t address; /* the module's own addresses are below 4 GiB, so choose higher ones */
  const void *bytes;
  size_t size;
} graft_bpf_region;

/* What graft_bpf_run_options.task points at, for the length of the run. Without one, every field
 * reads as zero. */
struct graft_bpf_task {
  size_t size;
  uint32_t pid;  /* in the kernel's sense: the thread */
  uint32_t tgid; /* the process */
  uint32_t uid;
  uint32_t gid;
  const char *comm; /* its first 15 bytes count */
  uint64_t cgroup_id;
  uint64_t address;       /* of its task_struct, for bpf_get_current_task */
  uint64_t function;      /* for bpf_get_func_ip */
  uint64_t attach_cookie; /* for bpf_get_attach_cookie */

  /* Return addresses, the innermost first. */
  const uint64_t *kernel_stack;
  size_t kernel_stack_depth;
  const uint64_t *user_stack;
  size_t user_stack_depth;

  /* The probe_read helpers read these, and so do a program's own loads. Nothing writes to them. */
  const graft_bpf_region *regions;
  size_t region_count;
};

/* ---- Runs that repeat ----
 *
 * Any thread may make these calls. */

/* From now on bpf_get_prandom_u32 gives the sequence that this seed decides. */
GRAFT_API void graft_bpf_set_seed(graft_module *module, uint64_t seed);

/* Stops all of the module's clocks at this time, until the next call. */
GRAFT_API void graft_bpf_set_clock(graft_module *module, uint64_t nanoseconds);

/* Runs the callback of each bpf_timer that is due, the earliest first. Timers fire nowhere else.
 * One that a callback starts waits for the next call. False if a callback traps. */
GRAFT_API bool graft_bpf_run_timers(graft_module *module, graft_error **error);

/* ---- Coverage ---- */

typedef struct graft_bpf_coverage {
  size_t size;
  const graft_bpf_program *function;
  uint64_t instruction; /* as llvm-objdump numbers it */
  const char *file;     /* NULL if no line record covers it */
  uint64_t line;
  uint64_t count;     /* of the times that it ran */
  uint64_t is_branch; /* a conditional jump */
  uint64_t taken;     /* of the times that such a jump was taken */
} graft_bpf_coverage;

/* Describes the instructions of a module linked with GRAFT_BPF_COVERAGE, in address order, from
 * index zero until it returns false. Set coverage->size first. Any thread. */
GRAFT_API bool graft_bpf_get_coverage(const graft_module *module, size_t index,
                                      graft_bpf_coverage *coverage);

#ifdef __cplusplus
}
#endif

#endif
