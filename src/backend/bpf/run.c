/* Running a program: taking a virtual CPU, laying out its stack and input, and choosing the engine.
 *
 * A short program takes less time than all of this, so the way of an XDP packet is kept free of
 * calls, and whatever few runs need is undone only by those runs: see needs_cleanup. */
#include "backend/bpf/context.h"
#include "backend/bpf/helpers/helpers.h"
#include "backend/bpf/observe.h"
#include "base/options.h"
#include "os/clock.h"

#include <inttypes.h>

#define ALWAYS_INLINE __attribute__((always_inline)) static inline

enum {
  WAIT_NANOSECONDS = 20000
};

static inline bool try_to_take(graft_bpf_call *cpu) {
  return !atomic_load_explicit(&cpu->is_busy, memory_order_relaxed) &&
         !atomic_exchange_explicit(&cpu->is_busy, true, memory_order_acquire);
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
  if (!cpu || ((vm->options.flags & GRAFT_BPF_STRICT) && !(cpu->strict = strict_new(vm))))
    return false;
  cpu->vm = vm;
  cpu->state = (struct bpf_run){.origin = (uintptr_t)vm->space.memory - MEMORY_BASE,
                                .native = vm->native,
                                .native_offsets = vm->native_offsets,
                                .marks = vm->marks,
                                .cpu = count,
                                .interpret = vm_interpret_for_compiled_code,
                                .call_helper = call_helper_for_compiled_code};
  if (vm->native)
    host_bpf_emitter->prepare(&cpu->state);
  atomic_init(&cpu->is_busy, true);
  *last = *added = cpu;
  return true;
}

__attribute__((noinline)) static graft_bpf_call *take_any_cpu(struct vm *vm, graft_error **error) {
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

ALWAYS_INLINE graft_bpf_call *take_cpu(struct vm *vm, graft_error **error) {
  graft_bpf_call *cpu = vm->first_cpu;
  return LIKELY(cpu && try_to_take(cpu)) ? cpu : take_any_cpu(vm, error);
}

void run_end(graft_bpf_call *run) {
  atomic_store_explicit(&run->is_busy, false, memory_order_release);
}

/* The highest share grows in place. Another moves to the top, and doubles if it must grow, which
 * bounds what the moves leave behind. */
__attribute__((noinline)) static bool move_share(graft_bpf_call *cpu, uint64_t input_room,
                                                 graft_error **error) {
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

/* A run reaches only what lies below its input, so a share also moves above the maps that the host
 * has made since. A new cpu's share is at zero. */
ALWAYS_INLINE bool make_room(graft_bpf_call *run, uint64_t input_room, graft_error **error) {
  uint64_t maps_end = atomic_load_explicit(&run->vm->made_maps_end, memory_order_relaxed);
  return LIKELY(input_room <= run->capacity && run->base >= maps_end) ||
         move_share(run, input_room, error);
}

static inline uint64_t packet_room(size_t size, uint64_t longest) {
  return CONTEXT_ROOM + HEADROOM + XDP_JUMBO_TAILROOM + max_u64(min_u64(size, UINT32_MAX), longest);
}

ALWAYS_INLINE void place_data(graft_bpf_call *run, uint64_t address, struct bytes data) {
  run->metadata = run->packet = run->lowest_shown = address;
  run->data_size = data.size;
  run_set_end(run, address + data.size);
  /* The shortest Ethernet frames, in two parts that may overlap. */
  enum {
    PART = 32
  };
  uint8_t *to = run_memory(run, address);
  if (data.size - PART <= PART) {
    memcpy(to, data.data, PART);
    memcpy(to + data.size - PART, data.data + data.size - PART, PART);
  } else if (data.size) {
    memcpy(to, data.data, data.size);
  }
}

ALWAYS_INLINE bool start_xdp(graft_bpf_call *run, const graft_bpf_run_options *options,
                             struct bytes data, graft_error **error) {
  if (!make_room(run, packet_room(data.size, XDP_LONGEST_FRAME), error))
    return false;
  uint32_t packet = first_packet_address(run);
  run->input_kind = INPUT_XDP;
  run->context_size = sizeof(struct xdp_context);
  *xdp_of(run) = (struct xdp_context){packet, packet + data.size, packet, LOOPBACK_INDEX, 0, 0};
  place_data(run, packet, data);
  return LIKELY(!options->context) ||
         start_given_xdp_context(run, (struct bytes){options->context, options->context_size},
                                 error);
}

static void start_without_data(graft_bpf_call *run, uint64_t context_size) {
  run->input_kind = INPUT_NONE;
  run->context_size = context_size;
  run->metadata = run->packet = 0;
  run->data_size = 0;
  run_set_end(run, run->context + context_size);
}

/* All but XDP. */
__attribute__((noinline)) static bool start_other(graft_bpf_call *run,
                                                  const graft_bpf_run_options *options,
                                                  struct bytes data, graft_error **error) {
  struct bytes context = {options->context, options->context_size};
  if (run->program->input_kind == INPUT_SKB) {
    if (!make_room(run, packet_room(data.size, SKB_LONGEST), error))
      return false;
    run->input_kind = INPUT_SKB;
    place_data(run, first_packet_address(run), data);
    return start_skb_context(run, context, options->flags, error);
  }
  if (data.data && context.data)
    return error_set(error, GRAFT_ERROR_USAGE,
                     "'%s' takes no packet, so it can have data or a context, but not both",
                     run->program->name);
  uint64_t size = context.data ? plain_context_size(run->program, context.size) : data.size;
  if (!make_room(run, min_u64(size, UINT32_MAX), error))
    return false;
  start_without_data(run, context.data ? size : 0);
  if (context.data) {
    memcpy(memset(run_memory(run, run->context), 0, size), context.data, context.size);
  } else {
    run->input_kind = INPUT_BYTES;
    place_data(run, run->context, data);
  }
  return true;
}

ALWAYS_INLINE void start_budgets(graft_bpf_call *run) {
  run->state.steps_left = run->vm->step_budget;
  run->state.may_gotos_left = MAY_GOTO_BUDGET;
}

ALWAYS_INLINE uint64_t run_function(graft_bpf_call *run, uint32_t pc, const uint64_t arguments[5],
                                    uint64_t frame) {
  struct bpf_run *state = &run->state;
  if (UNLIKELY(!state->native))
    return vm_interpret(run, pc, arguments, frame);
  return run->vm->enter(state, state->native + state->native_offsets[pc], arguments, frame);
}

bool run_callback(graft_bpf_call *run, uint64_t address, const uint64_t arguments[5],
                  uint64_t *result) {
  struct bpf_run *state = &run->state;
  uint64_t pc = pc_at(address), frame = state->registers[FRAME_POINTER];
  if (pc >= run->vm->count || !(state->marks[pc] & MARK_FUNCTION))
    return run_trap(run, "the callback 0x%" PRIx64 " is not a function", address);
  if (frame == state->lowest_frame || run->callback_depth == MAX_CALLBACK_DEPTH)
    return run_trap(run, "stack overflow: calls are nested %d deep, or callbacks %d deep",
                    MAX_CALL_DEPTH, MAX_CALLBACK_DEPTH);
  struct bpf_run caller = *state;
  struct origins origins = strict_origins(run);
  const struct helper *helper = run->helper;
  run->helper = NULL;
  run->callback_depth++;
  *result = run_function(run, pc, arguments, frame - run->vm->frame_bytes);
  run->callback_depth--;
  run->helper = helper;
  strict_restore(run, &origins, 0);
  memcpy(state->emitter, caller.emitter, sizeof caller.emitter);
  memcpy(state->registers, caller.registers, sizeof caller.registers);
  state->pc = caller.pc;
  return !run->error;
}

graft_bpf_call *run_begin(struct vm *vm, graft_error **error) {
  graft_bpf_call *run = take_cpu(vm, error);
  if (!run)
    return NULL;
  if (!make_room(run, 0, error)) {
    run_end(run);
    return NULL;
  }
  run->program = NULL;
  run->task = NULL;
  start_without_data(run, 0);
  start_budgets(run);
  run->state.registers[FRAME_POINTER] = run->context;
  return run;
}

__attribute__((noinline)) bool run_finish(graft_bpf_call *run, graft_error **error) {
  /* A record left reserved would hold up its ring for good. */
  while (run->reservation_count)
    ring_finish(&run->reservations[--run->reservation_count], false);
  if (run->spin_lock)
    atomic_store_explicit(run->spin_lock, false, memory_order_release);
  graft_error *trap = run->error;
  run->needs_cleanup = false;
  run->tail_calls = run->scratch_used = 0;
  run->spin_lock = NULL;
  run->error = NULL;
  run->redirect = (graft_bpf_redirect){0};
  return !trap || error_move(error, trap);
}

/* As BPF_PROG_TEST_RUN does, it puts zeros in place of a header that the program did not see. */
static uint64_t output_start(graft_bpf_call *run) {
  if (run->input_kind != INPUT_SKB)
    return run->metadata;
  uint64_t start = run->packet - run->hidden_bytes;
  memset(run_memory(run, start), 0, run->hidden_bytes);
  return start;
}

static void copy_out(const graft_bpf_call *run, uint64_t address, size_t size, void *output,
                     size_t *room) {
  if (output && size)
    memcpy(output, run_memory(run, address), min_u64(size, *room));
  *room = size;
}

__attribute__((noinline)) static void copy_data_out(graft_bpf_call *run, void *output,
                                                    size_t *room) {
  uint64_t start = output_start(run);
  copy_out(run, start, start ? run->end - start : 0, output, room);
}

__attribute__((noinline)) static void copy_context_out(graft_bpf_call *run,
                                                       const graft_bpf_run_options *options) {
  make_context_relative(run, output_start(run));
  /* The padding of a plain context is not part of it. */
  size_t size = run->input_kind == INPUT_NONE && options->context_size ? options->context_size
                                                                       : run->context_size;
  copy_out(run, run->context, size, options->context_output, options->context_output_size);
}

/* Runs run->program once. `arguments` are the host's; r1 and r2 are changed in place. */
ALWAYS_INLINE bool run_once(graft_bpf_call *run, const graft_bpf_run_options *options,
                            struct bytes data, uint64_t arguments[5], graft_bpf_redirect *redirect,
                            uint64_t *result, graft_error **error) {
  const graft_bpf_program *program = run->program;
  if (LIKELY(data.data || options->context)) {
    if (!(LIKELY(program->input_kind == INPUT_XDP) ? start_xdp(run, options, data, error)
                                                   : start_other(run, options, data, error)))
      return false;
    arguments[0] = run->context;
    if (LIKELY(data.data))
      arguments[1] = data.size;
  } else {
    if (!make_room(run, 0, error))
      return false;
    start_without_data(run, 0);
  }
  start_budgets(run);
  uint64_t r0 = run_function(run, program->code.start, arguments, run->context);
  if (UNLIKELY(redirect))
    *redirect = run->redirect;
  if (UNLIKELY(run->needs_cleanup) && !run_finish(run, error))
    return false;
  *result = r0;
  return true;
}

__attribute__((noinline)) static bool check_options(const graft_bpf_program *program,
                                                    const graft_bpf_run_options *options,
                                                    graft_error **error) {
  if (!program)
    return error_set(error, GRAFT_ERROR_USAGE, "graft_bpf_run needs a program");
  if ((options->data_size && !options->data) || (options->output && !options->output_size))
    return error_set(error, GRAFT_ERROR_USAGE,
                     "data_size needs data, and output needs output_size");
  if ((options->context_size && !options->context) ||
      (options->context_output && !options->context_output_size))
    return error_set(error, GRAFT_ERROR_USAGE,
                     "context_size needs a context, and context_output needs context_output_size");
  graft_bpf_task task;
  if (!options_check_flags(options->flags, GRAFT_BPF_RUN_LINK_LAYER, "graft_bpf_run_flag", error) ||
      !options_read(&task, sizeof task, options->task, "graft_bpf_task", error))
    return false;
  if ((task.region_count && !task.regions) || (task.kernel_stack_depth && !task.kernel_stack) ||
      (task.user_stack_depth && !task.user_stack))
    return error_set(error, GRAFT_ERROR_USAGE, "a task counts regions or frames that it lacks");
  return true;
}

/* Whether there is nothing for check_options to find. */
ALWAYS_INLINE bool are_plain(const graft_bpf_run_options *options) {
  uintptr_t unusual = (uintptr_t)options->context_output | options->context_size |
                      (uintptr_t)options->task | options->flags;
  return !unusual && options->data && (!options->output || options->output_size);
}

ALWAYS_INLINE bool run_with(const graft_bpf_program *program, const graft_bpf_run_options *options,
                            uint64_t *result, graft_error **error) {
  if (UNLIKELY(!program || !are_plain(options)) && !check_options(program, options, error))
    return false;
  graft_bpf_call *run = take_cpu(program->vm, error);
  if (!run)
    return false;
  run->program = program;
  run->task = options->task;
  uint64_t arguments[5], ignored;
  memcpy(arguments, options->arguments, sizeof arguments);
  bool is_ok = run_once(run, options, (struct bytes){options->data, options->data_size}, arguments,
                        options->redirect, result ? result : &ignored, error);
  if (is_ok && options->output_size)
    copy_data_out(run, options->output, options->output_size);
  if (is_ok && UNLIKELY(options->context_output_size))
    copy_context_out(run, options);
  run_end(run);
  return is_ok;
}

/* For a host that was built with other headers, or passes no options. */
__attribute__((noinline)) static bool run_with_other_size(const graft_bpf_program *program,
                                                          const graft_bpf_run_options *options,
                                                          uint64_t *result, graft_error **error) {
  graft_bpf_run_options ours = {0};
  if (options && options->size == offsetof(graft_bpf_run_options, context))
    memcpy(&ours, options, offsetof(graft_bpf_run_options, context));
  else if (options && !options_read(&ours, sizeof ours, options, "graft_bpf_run_options", error))
    return false;
  ours.size = sizeof ours;
  return graft_bpf_run(program, &ours, result, error);
}

bool graft_bpf_run(const graft_bpf_program *program, const graft_bpf_run_options *options,
                   uint64_t *result, graft_error **error) {
  error_reset(error);
  if (UNLIKELY(!options || options->size != sizeof *options))
    return run_with_other_size(program, options, result, error);
  return run_with(program, options, result, error);
}

size_t graft_bpf_run_batch(const graft_bpf_program *program, const graft_bpf_run_options *options,
                           graft_bpf_packet *packets, size_t count, graft_error **error) {
  graft_bpf_run_options ours;
  error_reset(error);
  if (!options_read(&ours, sizeof ours, options, "graft_bpf_run_options", error) ||
      !check_options(program, &ours, error))
    return 0;
  if (ours.data || ours.output_size || ours.context_output_size || ours.redirect)
    return error_set(error, GRAFT_ERROR_USAGE, "a batch has its data and outputs in its packets");
  graft_bpf_call *run = take_cpu(program->vm, error);
  if (!run)
    return 0;
  run->program = program;
  run->task = ours.task;
  size_t done = 0;
  for (; done < count; done++) {
    graft_bpf_packet *packet = &packets[done];
    if (UNLIKELY(!packet->data)) {
      error_set(error, GRAFT_ERROR_USAGE, "packet %zu of the batch has no data", done);
      break;
    }
    if (!run_once(run, &ours, (struct bytes){packet->data, packet->data_size}, ours.arguments,
                  packet->redirect, &packet->result, error))
      break;
    if (UNLIKELY(packet->output) || run->input_kind == INPUT_SKB)
      copy_data_out(run, packet->output, &packet->output_size);
    else
      packet->output_size = run->end - run->metadata;
  }
  run_end(run);
  return done;
}

const char *graft_bpf_program_name(const graft_bpf_program *program) {
  return program->name;
}
