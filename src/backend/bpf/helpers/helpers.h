/* The functions that programs call in graft and in the host. What the kernel's verifier would prove
 * about their arguments is checked as they run, and a failed check is a trap. Other failures give
 * the kernel's error codes. */
#ifndef GRAFT_BACKEND_BPF_HELPERS_HELPERS_H
#define GRAFT_BACKEND_BPF_HELPERS_HELPERS_H

#include "backend/bpf/helpers/numbers.h"
#include "backend/bpf/maps/maps.h"

#include <errno.h>

/* Most helpers need no context, and some need no arguments. */
#define HELPER(name)                                                                               \
  uint64_t name(__attribute__((unused)) graft_bpf_call *run,                                       \
                __attribute__((unused)) const uint64_t arguments[5],                               \
                __attribute__((unused)) void *context)

enum {
  ENOTSUPP = 524 /* the kernel's own */
};

/* Each file lists the helpers that it has. A list ends with zeros. */
struct builtin {
  uint32_t number;
  graft_bpf_helper function;
};

extern const struct builtin basic_helpers[], callback_helpers[], map_helpers[], packet_helpers[],
    print_helpers[], record_helpers[], redirect_helpers[], skb_helpers[], timer_helpers[],
    tracing_helpers[];

/* ---- table.c ---- */

/* Sets *helper to graft's own of that number. False if it has none. */
bool builtin_helper(uint64_t number, struct helper *helper);

/* Such as "bpf_loop"; NULL if the kernel has none of that number. */
const char *kernel_helper_name(uint64_t number);

/* Which argument of one of the kernel's helpers is a map, or -1. */
int helper_map_argument(uint64_t number);

/* Whether it calls back into the program. */
bool helper_calls_back(uint64_t number);

/* Where vm->helpers has that number, or GRAFT_NONE. */
uint32_t vm_find_helper(const struct vm *vm, uint64_t number);

/* Calls it with r1 to r5 and sets r0. False if the run has trapped. */
bool run_call_helper(graft_bpf_call *run, const struct helper *helper);

/* What bpf_run.call_helper points at. */
bool call_helper_for_compiled_code(struct bpf_run *state);

/* Traps with its context, which is a string. */
HELPER(helper_trap);

/* ---- For the linker ---- */

/* graft's own kfunc of that name, or NULL. */
graft_bpf_helper builtin_kfunc(const char *name);

HELPER(helper_lookup);
/* It may set the pc, so compiled code leaves it to the interpreter. */
HELPER(helper_tail_call);

/* ---- For helpers. Those that return a pointer give NULL after a trap. ---- */

/* A map that graft has built, of a type whose bit is in `types`. */
graft_bpf_map *typed_map_argument(graft_bpf_call *run, uint64_t handle, uint64_t types);
#define MAP_BIT(type) ((uint64_t)1 << GRAFT_BPF_MAP_##type)

/* These trap and return false unless the address is the run's context, of that kind. */
bool is_xdp_argument(graft_bpf_call *run, uint64_t address);
bool is_skb_argument(graft_bpf_call *run, uint64_t address);

/* Copies memory as bpf_probe_read does. False if any of it is absent; it never traps. */
bool probe_read(const graft_bpf_call *run, uint64_t address, void *to, uint64_t size);

/* Copies up to a NUL or size - 1 characters, and ends the copy with a NUL. Returns its size with
 * that, or -EFAULT. `size` is above zero. */
int64_t probe_read_string(const graft_bpf_call *run, uint64_t address, char *to, uint64_t size);

/* The module's monotonic clock. */
uint64_t vm_now(const struct vm *vm);

/* Calls `visit` with each key of an array or a hash until it returns false. */
void map_visit(graft_bpf_map *map, bool (*visit)(void *context, const void *key), void *context);

/* Calls a function with the map, a copy of the key, the value's address and one more argument. */
bool run_element_callback(graft_bpf_call *run, uint64_t function, graft_bpf_map *map,
                          const void *key, uint64_t value, uint64_t extra, uint64_t *result);

/* Fills in a struct bpf_dynptr. */
void make_dynptr(void *dynptr, uint64_t address, uint32_t size);

#endif
