/* One run of a program: taking a cpu, laying out its stack and input, and choosing the engine. */
#include "arch/x86_64/host/bpf/compile.h"
#include "backend/bpf/helpers.h"
#include "backend/bpf/maps/maps.h"
#include "base/options.h"

#include <time.h>

static graft_bpf_call *take_idle_cpu(struct vm *vm) {
  for (graft_bpf_call *cpu = vm->first_cpu; cpu; cpu = cpu->next)
    if (!atomic_load_explicit(&cpu->is_busy, memory_order_relaxed) &&
        !atomic_exchange_explicit(&cpu->is_busy, true, memory_order_acquire))
      return cpu;
  return NULL;
}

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
  if (!cpu)
    return false;
  cpu->vm = vm;
  cpu->cpu = count;
  atomic_init(&cpu->is_busy, true);
  *last = *added = cpu;
  return true;
}

static graft_bpf_call *take_cpu(struct vm *vm, graft_error **error) {
  graft_bpf_call *cpu = NULL;
  while (!(cpu = take_idle_cpu(vm))) {
    lock_take(&vm->lock);
    bool has_failed = !add_cpu(vm, &cpu, error);
    lock_release(&vm->lock);
    if (cpu || has_failed)
      break;
    nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
  }
  return cpu;
}

/* The highest share grows in place. Another moves to the top, and at least doubles, which bounds
 * what the moves leave behind. */
static bool grow_share(graft_bpf_call *cpu, uint64_t size, graft_error **error) {
  struct vm *vm = cpu->vm;
  lock_take(&vm->lock);
  bool is_highest = cpu->base + cpu->capacity == vm->cpus_end;
  uint64_t base = is_highest ? cpu->base : vm->cpus_end;
  size = align_up(is_highest ? size : max_u64(size, 2 * cpu->capacity), CACHE_LINE_BYTES);
  bool has_grown = space_grow(&vm->space, vm->arena.heap, base + size - MEMORY_BASE, error);
  if (has_grown) {
    cpu->base = base;
    cpu->capacity = size;
    vm->cpus_end = base + size;
  }
  lock_release(&vm->lock);
  return has_grown;
}

static void place_input(graft_bpf_call *run, const graft_bpf_run_options *options) {
  run->packet = run->context + (run->is_xdp ? XDP_CONTEXT_BYTES + XDP_HEADROOM : 0);
  run_set_end(run, run->packet + options->data_size);
  run->furthest_end = run->end + XDP_TAILROOM;
  run->registers[1] = run->context;
  run->registers[2] = options->data_size;
  if (options->data_size)
    memcpy(vm_memory(run->vm, run->packet), options->data, options->data_size);
  if (run->is_xdp) {
    memset(vm_memory(run->vm, run->context), 0, XDP_CONTEXT_BYTES + XDP_HEADROOM);
    run_update_xdp_context(run);
  }
}

static bool prepare(graft_bpf_call *run, const graft_bpf_program *program,
                    const graft_bpf_run_options *options, graft_error **error) {
  const struct vm *vm = run->vm;
  uint64_t stack_size = vm->stack_bytes;
  uint64_t size = stack_size + XDP_CONTEXT_BYTES + XDP_HEADROOM +
                  min_u64(options->data_size, MAX_IMAGE_BYTES) + XDP_TAILROOM;
  if (size > run->capacity && !grow_share(run, size, error))
    return false;

  memset(run->registers, 0, sizeof run->registers);
  memcpy(&run->registers[1], options->arguments, sizeof options->arguments);
  run->registers[FRAME_POINTER] = run->context = run->base + stack_size;
  run->lowest_frame = run->base + vm->frame_bytes;
  run->pc = program->start;
  run->steps_left = vm->options.max_steps;
  run->may_gotos_left = MAY_GOTO_BUDGET;
  run->tail_calls = 0;
  run->packet = 0;
  run->is_xdp = program->is_xdp && options->data;
  if (options->data)
    place_input(run, options);
  else
    run_set_end(run, run->context);
  return true;
}

static bool finish(graft_bpf_call *run, const graft_bpf_run_options *options, uint64_t *result,
                   graft_error **error) {
  /* A record left reserved would hold up its ring for good. */
  while (run->reservation_count)
    ring_finish(&run->reservations[--run->reservation_count], false);
  if (run->error) {
    error_move(error, run->error);
    run->error = NULL;
    return false;
  }
  if (result)
    *result = run->registers[0];
  if (options->output_size) {
    size_t size = run->packet ? run->end - run->packet : 0;
    if (options->output && size)
      memcpy(options->output, vm_memory(run->vm, run->packet),
             min_u64(size, *options->output_size));
    *options->output_size = size;
  }
  return true;
}

bool graft_bpf_run(const graft_bpf_program *program, const graft_bpf_run_options *options,
                   uint64_t *result, graft_error **error) {
  graft_bpf_run_options ours;
  error_reset(error);
  if (!options_read(&ours, sizeof ours, options, "graft_bpf_run_options", error))
    return false;
  if (!program)
    return error_set(error, GRAFT_ERROR_USAGE, "graft_bpf_run needs a program");
  if ((ours.data_size && !ours.data) || (ours.output && !ours.output_size))
    return error_set(error, GRAFT_ERROR_USAGE,
                     "data_size needs data, and output needs output_size");
  graft_bpf_call *run = take_cpu(program->vm, error);
  if (!run)
    return false;
  bool is_ok = prepare(run, program, &ours, error);
  if (is_ok) {
    (program->vm->native ? vm_run_compiled : vm_interpret)(run);
    is_ok = finish(run, &ours, result, error);
  }
  atomic_store_explicit(&run->is_busy, false, memory_order_release);
  return is_ok;
}

const char *graft_bpf_program_name(const graft_bpf_program *program) {
  return program->name;
}
