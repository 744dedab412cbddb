/* Running BPF programs, and reaching their maps and globals.
 *
 *   graft_module *module = graft_load(session, "filter.bpf.o", bytes, size, &error);
 *   const graft_bpf_program *program = graft_bpf_find_program(module, "filter", &error);
 *   graft_bpf_run_options packet = {.size = sizeof packet, .data = frame, .data_size = length};
 *   graft_bpf_run(program, &packet, &verdict, &error);
 *
 * A link of BPF objects makes a BPF module. Its code has an address space of its own, so its
 * pointers are plain numbers to the host, and it sees none of the symbols of native code.
 * graft_lookup gives the host's pointer to one of its variables, and NULL for a function.
 * Programs, maps, types and names live as long as their module.
 *
 * <graft/bpf_test.h> adds what a test needs: mocks, a task to trace, a fixed clock and coverage. */
#ifndef GRAFT_BPF_H
#define GRAFT_BPF_H

#include <graft/graft.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct graft_bpf_program graft_bpf_program; /* a function that a host can run */
typedef struct graft_bpf_map graft_bpf_map;
typedef struct graft_bpf_call graft_bpf_call; /* one call of a host's helper */
typedef struct graft_bpf_type graft_bpf_type; /* of a variable, a key or a value */
typedef struct graft_bpf_task graft_bpf_task; /* in <graft/bpf_test.h> */

/* ---- Linking ----
 *
 * These calls add to a link, as those of graft.h do. A native link ignores all but the last. */

enum graft_bpf_flag {
  /* Use the reference interpreter instead of compiling to machine code. */
  GRAFT_BPF_INTERPRET = 1 << 0,
  /* Link a helper, kfunc, kernel variable or map that neither graft nor the host supplies, and trap
   * by its name if a run reaches it. graft_bpf_get_unsupported lists them. */
  GRAFT_BPF_TRAP_UNSUPPORTED = 1 << 1,
  /* Trap an access that leaves the map value, global, packet or context that its pointer was made
   * from. Implies GRAFT_BPF_INTERPRET. */
  GRAFT_BPF_STRICT = 1 << 2,
  /* Count how often each instruction runs, for graft_bpf_get_coverage. Implies
   * GRAFT_BPF_INTERPRET. */
  GRAFT_BPF_COVERAGE = 1 << 3,
};

typedef struct graft_bpf_options {
  size_t size;
  uint64_t flags;     /* graft_bpf_flag bits */
  uint64_t max_steps; /* the instructions that one run may execute; zero for no limit */
  /* The values that a per-CPU map has for each key; by default, the machine's processors. In a
   * module with such a map, each run has one CPU to itself, and waits if none is free. */
  size_t cpu_count;

  /* Gets the text of each bpf_printk, on the thread that runs it. By default it is dropped. */
  void (*print)(void *context, const char *text);
  void *print_context;
} graft_bpf_options;

GRAFT_API bool graft_bpf_configure(graft_link *link, const graft_bpf_options *options);

/* Gets r1 to r5, and returns r0. It runs on the thread that runs the program, and may call graft,
 * but must not run the programs of its own module if that has a per-CPU map. */
typedef uint64_t (*graft_bpf_helper)(graft_bpf_call *call, const uint64_t arguments[5],
                                     void *context);

/* Supplies the helper of that number, in place of any that graft has. */
GRAFT_API bool graft_bpf_add_helper(graft_link *link, uint32_t number, graft_bpf_helper helper,
                                    void *context);

/* Supplies a function that the objects declare `extern` and none defines, such as a kfunc. */
GRAFT_API bool graft_bpf_add_function(graft_link *link, const char *name, graft_bpf_helper helper,
                                      void *context);

/* Supplies such a variable. It becomes a global of the module that starts as a copy of `value`. */
GRAFT_API bool graft_bpf_add_variable(graft_link *link, const char *name, const void *value,
                                      size_t size);

/* Gives values to __kconfig variables, in the syntax of a kernel's .config: lines such as
 * CONFIG_HZ=250, CONFIG_BPF=y and CONFIG_NAME="text". The last value of a name counts. */
GRAFT_API bool graft_bpf_add_kconfig(graft_link *link, const char *text);

/* Replaces the max_entries that a map is declared with. */
GRAFT_API bool graft_bpf_resize_map(graft_link *link, const char *name, uint32_t max_entries);

/* The kernel's numbers. Only those that get a packet are named here. */
typedef enum graft_bpf_program_type {
  GRAFT_BPF_PROGRAM_FUNCTION = 0, /* a plain function, with no context */
  GRAFT_BPF_PROGRAM_SOCKET_FILTER = 1,
  GRAFT_BPF_PROGRAM_SCHED_CLS = 3,
  GRAFT_BPF_PROGRAM_SCHED_ACT = 4,
  GRAFT_BPF_PROGRAM_XDP = 6,
  GRAFT_BPF_PROGRAM_CGROUP_SKB = 8,
  GRAFT_BPF_PROGRAM_LWT_IN = 10,
  GRAFT_BPF_PROGRAM_LWT_OUT = 11,
  GRAFT_BPF_PROGRAM_LWT_XMIT = 12,
  GRAFT_BPF_PROGRAM_SK_SKB = 14,
  GRAFT_BPF_PROGRAM_LWT_SEG6LOCAL = 19,
  GRAFT_BPF_PROGRAM_FLOW_DISSECTOR = 22,
} graft_bpf_program_type;

/* Sets a program's type, which otherwise follows from the name of its section, or else from the
 * type of its first parameter. */
GRAFT_API bool graft_bpf_set_program_type(graft_link *link, const char *name, uint32_t type);

/* Adds a copy of bare instructions, as a global function. */
GRAFT_API bool graft_bpf_add_code(graft_link *link, const char *name, const void *code,
                                  size_t size);

/* ---- Inside a helper ---- */

/* The host's pointer to `size` bytes of the program's memory, valid until the helper returns. If
 * the program may not reach them, it is NULL and the run traps when the helper returns. */
GRAFT_API const void *graft_bpf_readable(graft_bpf_call *call, uint64_t address, uint64_t size);
GRAFT_API void *graft_bpf_writable(graft_bpf_call *call, uint64_t address, uint64_t size);

/* Makes the run trap with a copy of `message` when the helper returns. */
GRAFT_API void graft_bpf_fail(graft_bpf_call *call, const char *message);

/* ---- Running ---- */

/* Whether the module holds BPF. Any thread. */
GRAFT_API bool graft_module_is_bpf(const graft_module *module);

/* The function of that name. With no name: the link's entry, or else the one global function
 * outside .text, or else the one global function. Any thread. */
GRAFT_API const graft_bpf_program *graft_bpf_find_program(const graft_module *module,
                                                          const char *name, graft_error **error);

/* Any thread. */
GRAFT_API const char *graft_bpf_program_name(const graft_bpf_program *program);

/* The functions that graft_bpf_find_program chooses among when it has no name, from index zero on,
 * and then NULL. Any thread. */
GRAFT_API const graft_bpf_program *graft_bpf_program_at(const graft_module *module, size_t index);

typedef struct graft_bpf_program_info {
  size_t size;
  const char *name;
  const char *section;
  const char *object;
  uint64_t type;         /* the kernel's number: see graft_bpf_program_type */
  const char *type_name; /* as bpftool spells it, such as "sched_cls"; or "function" */
  uint64_t takes_packet; /* its context is a struct xdp_md or a struct __sk_buff */
  size_t instruction_count;
  const graft_bpf_type *context_type; /* what its first parameter points at, or NULL */
  size_t context_size;                /* zero if it is unknown */
} graft_bpf_program_info;

/* Set info->size first. Any thread. */
GRAFT_API void graft_bpf_program_get_info(const graft_bpf_program *program,
                                          graft_bpf_program_info *info);

typedef struct graft_bpf_field {
  size_t size;
  const char *name;
  size_t offset;
  size_t element_size; /* of an unsigned number */
  size_t count;        /* of elements: 1, unless the field is an array */
} graft_bpf_field;

/* Describes the fields of the context of a program that takes a packet, from index zero until it
 * returns false. It needs no BTF. Set field->size first. Any thread. */
GRAFT_API bool graft_bpf_get_context_field(const graft_bpf_program *program, size_t index,
                                           graft_bpf_field *field);

/* The kernel's name for a result of this program, such as "XDP_PASS" or "TC_ACT_SHOT"; NULL if it
 * has none. Any thread. */
GRAFT_API const char *graft_bpf_verdict_name(const graft_bpf_program *program, uint64_t result);

typedef enum graft_bpf_redirect_kind {
  GRAFT_BPF_REDIRECT_NONE = 0,
  GRAFT_BPF_REDIRECT_DEVICE = 1,    /* bpf_redirect */
  GRAFT_BPF_REDIRECT_MAP = 2,       /* bpf_redirect_map, and the helpers that pick a socket */
  GRAFT_BPF_REDIRECT_PEER = 3,      /* bpf_redirect_peer */
  GRAFT_BPF_REDIRECT_NEIGHBOUR = 4, /* bpf_redirect_neigh */
} graft_bpf_redirect_kind;

/* Where a run last asked for its packet to go. A kernel would send it there only if the result is
 * the verdict that redirects. This struct will not grow. */
typedef struct graft_bpf_redirect {
  uint32_t kind;         /* a graft_bpf_redirect_kind */
  uint32_t key;          /* in `map`, if its keys have 4 bytes */
  graft_bpf_map *map;    /* or NULL */
  uint64_t target;       /* the interface's index, the CPU, or the host's number for the socket */
  uint64_t flags;        /* as the helper got them */
  uint32_t clone_count;  /* of calls to bpf_clone_redirect */
  uint32_t clone_target; /* the interface of the last */
} graft_bpf_redirect;

enum graft_bpf_run_flag {
  /* Socket, cgroup and tunnel programs see a packet from its network header on, as they do under
   * BPF_PROG_TEST_RUN. With this flag they see the Ethernet header too, as on a raw socket. */
  GRAFT_BPF_RUN_LINK_LAYER = 1 << 0,
};

typedef struct graft_bpf_run_options {
  size_t size;
  uint64_t arguments[5]; /* r1 to r5 */

  /* If set, the program gets a copy of it, with the address in r1 and the size in r2. For a program
   * that takes a packet, this is the Ethernet frame and r1 points at the context. */
  const void *data;
  size_t data_size;

  /* If set, gets the data as the run left it. *output_size holds the room on the way in, and on
   * the way out the whole size of the data, which a program can change if it is a packet. */
  void *output;
  size_t *output_size;

  /* If set, r1 points at a copy of it, filled up with zeros; a context_size of zero is allowed. As
   * with BPF_PROG_TEST_RUN, graft fills in what describes the packet, and in a struct xdp_md `data`
   * is how many of the data's first bytes are metadata. A program that takes no packet can have
   * data or a context, but not both. */
  const void *context;
  size_t context_size;

  /* Like `output`, for the context. Addresses in the packet come back as offsets in the output. */
  void *context_output;
  size_t *context_output_size;

  graft_bpf_redirect *redirect; /* if set, it is filled in */
  const graft_bpf_task *task;   /* what the helpers of tracing programs answer from */
  uint64_t flags;               /* graft_bpf_run_flag bits */
} graft_bpf_run_options;

/* Runs the program to its end and stores r0. A run that breaks a rule ends there, with a
 * GRAFT_ERROR_TRAP; what it wrote to maps and globals stays. Any thread. */
GRAFT_API bool graft_bpf_run(const graft_bpf_program *program, const graft_bpf_run_options *options,
                             uint64_t *result, graft_error **error);

/* One run of a batch. This struct will not grow. */
typedef struct graft_bpf_packet {
  const void *data;
  size_t data_size;
  void *output;       /* may be NULL, or `data` itself */
  size_t output_size; /* the room in `output` on the way in, and the whole size on the way out */
  graft_bpf_redirect *redirect; /* may be NULL */
  uint64_t result;
} graft_bpf_packet;

/* Runs the program on each packet in turn, on one CPU, for less than a call of graft_bpf_run each.
 * `options` may be NULL; its arguments, context, task and flags hold for every run, and it can have
 * no data or outputs. Returns how many runs ended well. If that is less than `count`, the next one
 * failed with *error, and the rest were not started. Any thread. */
GRAFT_API size_t graft_bpf_run_batch(const graft_bpf_program *program,
                                     const graft_bpf_run_options *options,
                                     graft_bpf_packet *packets, size_t count, graft_error **error);

/* ---- Globals ---- */

typedef struct graft_bpf_variable {
  size_t size;
  const char *name;
  const graft_bpf_type *type;
  void *value; /* the host may write here, to constants too */
  size_t value_size;
  uint64_t is_constant; /* to the program */
  uint64_t address;     /* as the program sees it */
} graft_bpf_variable;

/* Describes the variables, static ones included, from index zero until it returns false. Set
 * variable->size first. Any thread. */
GRAFT_API bool graft_bpf_get_variable(const graft_module *module, size_t index,
                                      graft_bpf_variable *variable);

/* ---- Maps ----
 *
 * Any thread may use a map, also while programs run. As in the kernel, a value is not copied
 * atomically. Calls that return an int give zero, or a negative errno value as the kernel would. */

/* The kernel's numbers. Where a kernel takes a file descriptor of a socket, a cgroup or a device's
 * program, graft takes any number of the host's choosing. */
typedef enum graft_bpf_map_type {
  GRAFT_BPF_MAP_HASH = 1,
  GRAFT_BPF_MAP_ARRAY = 2,
  GRAFT_BPF_MAP_PROG_ARRAY = 3,       /* to the host, a value is a const graft_bpf_program * */
  GRAFT_BPF_MAP_PERF_EVENT_ARRAY = 4, /* holds records */
  GRAFT_BPF_MAP_PERCPU_HASH = 5,
  GRAFT_BPF_MAP_PERCPU_ARRAY = 6,
  GRAFT_BPF_MAP_STACK_TRACE = 7,
  GRAFT_BPF_MAP_CGROUP_ARRAY = 8, /* a value is a cgroup's id */
  GRAFT_BPF_MAP_LRU_HASH = 9,
  GRAFT_BPF_MAP_LRU_PERCPU_HASH = 10,
  GRAFT_BPF_MAP_LPM_TRIE = 11,
  GRAFT_BPF_MAP_ARRAY_OF_MAPS = 12, /* to the host, a value is a graft_bpf_map * */
  GRAFT_BPF_MAP_HASH_OF_MAPS = 13,  /* the same */
  GRAFT_BPF_MAP_DEVMAP = 14,
  GRAFT_BPF_MAP_SOCKMAP = 15,
  GRAFT_BPF_MAP_CPUMAP = 16,
  GRAFT_BPF_MAP_XSKMAP = 17,
  GRAFT_BPF_MAP_SOCKHASH = 18,
  GRAFT_BPF_MAP_REUSEPORT_SOCKARRAY = 20,
  GRAFT_BPF_MAP_QUEUE = 22, /* has no keys: update pushes, and lookup peeks */
  GRAFT_BPF_MAP_STACK = 23, /* the same */
  GRAFT_BPF_MAP_DEVMAP_HASH = 25,
  GRAFT_BPF_MAP_RINGBUF = 27,      /* holds records */
  GRAFT_BPF_MAP_USER_RINGBUF = 31, /* holds the host's records */
} graft_bpf_map_type;

typedef enum graft_bpf_update {
  GRAFT_BPF_ANY = 0,
  GRAFT_BPF_NOEXIST = 1,
  GRAFT_BPF_EXIST = 2,
} graft_bpf_update;

typedef struct graft_bpf_map_info {
  size_t size;
  const char *name;
  uint64_t type; /* a graft_bpf_map_type */
  size_t key_size;
  size_t value_size;
  size_t max_entries;
  size_t cpu_count; /* the host reads and writes this many values a key, with no padding between */
  const graft_bpf_type *key_type;
  const graft_bpf_type *value_type;
  const char *type_name; /* the kernel's, after BPF_MAP_TYPE_ */
  uint64_t flags;        /* the map_flags that it is declared with */
  uint64_t is_supported; /* otherwise it is mocked or traps, and the calls below give -EOPNOTSUPP */
} graft_bpf_map_info;

/* The map of that name, or NULL. */
GRAFT_API graft_bpf_map *graft_bpf_find_map(const graft_module *module, const char *name);
/* The maps from index zero on, and then NULL. */
GRAFT_API graft_bpf_map *graft_bpf_map_at(const graft_module *module, size_t index);
/* Set info->size first. */
GRAFT_API void graft_bpf_map_get_info(const graft_bpf_map *map, graft_bpf_map_info *info);

GRAFT_API int graft_bpf_map_lookup(graft_bpf_map *map, const void *key, void *value);
GRAFT_API int graft_bpf_map_update(graft_bpf_map *map, const void *key, const void *value,
                                   graft_bpf_update mode);
GRAFT_API int graft_bpf_map_delete(graft_bpf_map *map, const void *key);
/* The key after `key`, or the first if that is NULL or absent; -ENOENT after the last. */
GRAFT_API int graft_bpf_map_next_key(graft_bpf_map *map, const void *key, void *next_key);

/* Looks up and deletes in one step. With a NULL key, pops a queue or a stack. */
GRAFT_API int graft_bpf_map_lookup_and_delete(graft_bpf_map *map, const void *key, void *value);

/* Makes an empty map that fits in an array or a hash of maps, and lasts as long as the module. It
 * is not yet in `outer`, and graft_bpf_map_at does not list it. A max_entries of zero means the
 * declared one. */
GRAFT_API graft_bpf_map *graft_bpf_map_new_inner(graft_bpf_map *outer, const char *name,
                                                 uint32_t max_entries, graft_error **error);

/* Adds a record to a USER_RINGBUF, for bpf_user_ringbuf_drain. -ENOSPC if it is full. */
GRAFT_API int graft_bpf_map_add_record(graft_bpf_map *map, const void *record, size_t size);

/* Takes the oldest record out of a ring buffer or a perf event array. *size holds the room on the
 * way in, and the record's size on the way out. -ENOENT if there is none; -ENOSPC, leaving it, if
 * it is larger. */
GRAFT_API int graft_bpf_map_take_record(graft_bpf_map *map, void *record, size_t *size);

/* ---- Showing values ---- */

/* Writes a value as one line of ASCII, such as {port: 80, name: "web"}, and returns its length as
 * snprintf does. If `type` is NULL or its object was built without -g, the value shows as a number
 * or as bytes. Any thread. */
GRAFT_API size_t graft_bpf_format(const graft_bpf_type *type, const void *value, size_t size,
                                  char *text, size_t room);

#ifdef __cplusplus
}
#endif

#endif
