/* The functions that programs call in graft and in the host. */
#ifndef GRAFT_BACKEND_BPF_HELPERS_H
#define GRAFT_BACKEND_BPF_HELPERS_H

#include "backend/bpf/vm.h"

/* graft's own helper of that number, or NULL. */
const struct helper *builtin_helper(uint64_t number);

/* The kernel's name for a helper, without "bpf_"; NULL if it is unknown. */
const char *kernel_helper_name(uint64_t number);

/* Where vm->helpers has that number, or GRAFT_NONE. */
uint32_t vm_find_helper(const struct vm *vm, uint64_t number);

/* Calls it with r1 to r5 and sets r0. False if the run has trapped. */
bool run_call_helper(graft_bpf_call *run, const struct helper *helper);

/* It may move run->pc, so compiled code leaves it to the interpreter. */
uint64_t helper_tail_call(graft_bpf_call *run, const uint64_t arguments[5], void *context);

/* What clang calls, as __bpf_trap, where it thought that no run could get. */
uint64_t helper_unreachable(graft_bpf_call *run, const uint64_t arguments[5], void *context);

/* Stands in for a weak function that nothing defines. */
uint64_t helper_undefined(graft_bpf_call *run, const uint64_t arguments[5], void *context);

uint64_t helper_printk(graft_bpf_call *run, const uint64_t arguments[5], void *context);
uint64_t helper_vprintk(graft_bpf_call *run, const uint64_t arguments[5], void *context);

/* An XDP run's memory, after its stack: the context, room in front, the packet, room behind. */
enum {
  XDP_CONTEXT_BYTES = 32,
  XDP_HEADROOM = 256,
  XDP_TAILROOM = 256,
};

/* Shows the packet's bounds in the struct xdp_md. */
void run_update_xdp_context(graft_bpf_call *run);

#endif
