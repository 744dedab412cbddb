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
 * Programs, maps, types and names live as long as their module. */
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

/* ---- Linking ----
 *
 * These calls add to a link, as those of graft.h do. A native link ignores all but the last. */

enum graft_bpf_flag {
  /* Use the reference interpreter instead of compiling to x86-64. */
  GRAFT_BPF_INTERPRET = 1 << 0,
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

/* Supplies a function that the objects declare `extern` and none defines. */
GRAFT_API bool graft_bpf_add_function(graft_link *link, const char *name, graft_bpf_helper helper,
                                      void *context);

/* Supplies such a variable. It becomes a global of the module that starts as a copy of `value`. */
GRAFT_API bool graft_bpf_add_variable(graft_link *link, const char *name, const void *value,
                                      size_t size);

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

typedef struct graft_bpf_run_options {
  size_t size;
  uint64_t arguments[5]; /* r1 to r5 */

  /* If set, the program gets a copy of it, with the address in r1 and the size in r2. If the name
   * of its section starts with "xdp", this is the packet and r1 points at a struct xdp_md. */
  const void *data;
  size_t data_size;

  /* If set, gets the data as the run left it. *output_size holds the room on the way in, and on
   * the way out the whole size of the data, which an XDP program can change. */
  void *output;
  size_t *output_size;
} graft_bpf_run_options;

/* Runs the program to its end and stores r0. A run that breaks a rule ends there, with a
 * GRAFT_ERROR_TRAP; what it wrote to maps and globals stays. Any thread. */
GRAFT_API bool graft_bpf_run(const graft_bpf_program *program, const graft_bpf_run_options *options,
                             uint64_t *result, graft_error **error);

/* ---- Globals ---- */

typedef struct graft_bpf_variable {
  size_t size;
  const char *name;
  const graft_bpf_type *type;
  void *value; /* the host may write here, to constants too */
  size_t value_size;
  uint64_t is_constant; /* to the program */
} graft_bpf_variable;

/* Describes the variables, static ones included, from index zero until it returns false. Set
 * variable->size first. Any thread. */
GRAFT_API bool graft_bpf_get_variable(const graft_module *module, size_t index,
                                      graft_bpf_variable *variable);

/* ---- Maps ----
 *
 * Any thread may use a map, also while programs run. As in the kernel, a value is not copied
 * atomically. Calls that return an int give zero, or a negative errno value as the kernel would. */

/* The kernel's numbers. */
typedef enum graft_bpf_map_type {
  GRAFT_BPF_MAP_HASH = 1,
  GRAFT_BPF_MAP_ARRAY = 2,
  GRAFT_BPF_MAP_PROG_ARRAY = 3, /* to the host, a value is a const graft_bpf_program * */
  GRAFT_BPF_MAP_PERCPU_HASH = 5,
  GRAFT_BPF_MAP_PERCPU_ARRAY = 6,
  GRAFT_BPF_MAP_RINGBUF = 27,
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

/* Takes the oldest record out of a ring buffer. *size holds the room on the way in, and the
 * record's size on the way out. -ENOENT if there is none; -ENOSPC, leaving it, if it is larger. */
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
