/* Virtual CPUs. A run has one to itself, and with it a share of the module's memory. */
#ifndef GRAFT_BACKEND_BPF_CPU_H
#define GRAFT_BACKEND_BPF_CPU_H

#include "backend/bpf/vm.h"

/* The slow halves of take_cpu and make_room. */
graft_bpf_call *take_any_cpu(struct vm *vm, graft_error **error);
bool move_share(graft_bpf_call *cpu, uint64_t input_room, graft_error **error);

static inline bool try_to_take(graft_bpf_call *cpu) {
  return !atomic_load_explicit(&cpu->is_busy, memory_order_relaxed) &&
         !atomic_exchange_explicit(&cpu->is_busy, true, memory_order_acquire);
}

/* The lowest one that is free, or a new one. NULL on failure. */
static inline graft_bpf_call *take_cpu(struct vm *vm, graft_error **error) {
  graft_bpf_call *cpu = vm->first_cpu;
  return LIKELY(cpu && try_to_take(cpu)) ? cpu : take_any_cpu(vm, error);
}

/* A run reaches only what lies below its input, so a share also moves above the maps that the host
 * has made since. A new cpu's share is at zero. */
static inline bool make_room(graft_bpf_call *run, uint64_t input_room, graft_error **error) {
  uint64_t maps_end = atomic_load_explicit(&run->vm->made_maps_end, memory_order_relaxed);
  return LIKELY(input_room <= run->capacity && run->base >= maps_end) ||
         move_share(run, input_room, error);
}

static inline void release_cpu(graft_bpf_call *cpu) {
  atomic_store_explicit(&cpu->is_busy, false, memory_order_release);
}

#endif
