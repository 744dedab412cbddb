#include "backend/bpf/cpu.h"

#include "backend/bpf/helpers/helpers.h"
#include "backend/bpf/observe.h"
#include "os/clock.h"

enum {
  WAIT_NANOSECONDS = 20000
};

/* Sets *added to a new, busy cpu, unless the module has all that it may. Hold vm->lock. */
static bool add_cpu(struct vm *vm, graft_bpf_call **added, graft_error **error) {
  _Atomic(graft_bpf_call *) *last = &vm->first_cpu;
  uint32_t count = 0;
  for (; *last; count++)
    last = &(*last)->next;
  if (vm->cpu_limit && count == vm->cpu_limit)
    return true;
  vm->arena.error = error;
  graft_bpf_call *cpu = arena_array(&vm->arena, 1, sizeof *cpu + CACHE_LINE_BYTES, 0);
  if (!cpu || ((vm->options.flags & GRAFT_BPF_STRICT) && !(cpu->strict = strict_new(vm))))
    return false;
  cpu->vm = vm;
  cpu->state = (struct bpf_run){.origin = (uintptr_t)vm->space.memory - MEMORY_BASE,
                                .native = vm->native,
                                .native_offsets = vm->native_offsets,
                                .marks = vm->marks,
                                .cpu = count,
                                .step_budget = vm->step_budget,
                                .interpret = vm_interpret_for_compiled_code,
                                .call_helper = call_helper_for_compiled_code};
  if (vm->native)
    host_bpf_emitter->prepare(&cpu->state);
  atomic_init(&cpu->is_busy, true);
  *last = *added = cpu;
  return true;
}

graft_bpf_call *take_any_cpu(struct vm *vm, graft_error **error) {
  for (;;) {
    graft_bpf_call *cpu = vm->first_cpu;
    while (cpu && !try_to_take(cpu))
      cpu = cpu->next;
    if (cpu)
      return cpu;
    lock_take(&vm->lock);
    bool has_failed = !add_cpu(vm, &cpu, error);
    lock_release(&vm->lock);
    if (cpu || has_failed)
      return cpu;
    clock_sleep(WAIT_NANOSECONDS);
  }
}

/* The highest share grows in place. Another moves to the top, and doubles if it must grow, which
 * bounds what the moves leave behind. */
bool move_share(graft_bpf_call *cpu, uint64_t input_room, graft_error **error) {
  struct vm *vm = cpu->vm;
  uint64_t below = (uint64_t)vm->scratch_bytes + vm->stack_bytes;
  lock_take(&vm->lock);
  bool is_highest = cpu->context + cpu->capacity == vm->cpus_end;
  uint64_t base = is_highest ? cpu->base : vm->cpus_end, room = cpu->capacity;
  if (input_room > room)
    room = is_highest ? input_room : max_u64(input_room, 2 * room);
  uint64_t end = align_up(base + below + room, CACHE_LINE_BYTES);
  bool has_grown = space_grow(&vm->space, vm->arena.heap, end - MEMORY_BASE, error);
  if (has_grown) {
    cpu->base = base;
    cpu->context = base + below;
    cpu->capacity = end - cpu->context;
    cpu->state.lowest_frame = base + vm->scratch_bytes + vm->frame_bytes;
    vm->cpus_end = end;
  }
  lock_release(&vm->lock);
  return has_grown;
}
