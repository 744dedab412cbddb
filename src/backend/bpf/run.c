/* Running a program: taking a virtual CPU, starting its input, and entering an engine.
 *
 * A short program takes less time than all of this would. So whatever few runs need is undone only
 * by those runs (see needs_cleanup), and a CPU whose last run left it laid out for XDP takes the
 * next XDP packet by a short cut, in half the time: the emitter's, or else run_plain_xdp. */
#include "backend/bpf/cpu.h"
#include "backend/bpf/input.h"
#include "backend/bpf/maps/maps.h"
#include "backend/bpf/observe.h"
#include "base/options.h"

#include <inttypes.h>

#define ALWAYS_INLINE __attribute__((always_inline)) static inline

ALWAYS_INLINE void start_budgets(graft_bpf_call *run, const struct vm *vm) {
  run->state.steps_left = vm->step_budget;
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
  state->batch.last = NULL;
  run->callback_depth++;
  *result = run_function(run, pc, arguments, frame - run->vm->frame_bytes);
  run->callback_depth--;
  run->helper = helper;
  strict_restore(run, &origins, 0);
  memcpy(state->emitter, caller.emitter, sizeof caller.emitter);
  memcpy(state->registers, caller.registers, sizeof caller.registers);
  state->pc = caller.pc;
  state->batch.last = caller.batch.last;
  return !run->error;
}

__attribute__((cold)) graft_bpf_call *run_begin(struct vm *vm, graft_error **error) {
  graft_bpf_call *run = take_cpu(vm, error);
  if (!run)
    return NULL;
  if (!start_input(run, &(graft_bpf_run_options){0}, (struct bytes){0}, error)) {
    release_cpu(run);
    return NULL;
  }
  run->program = NULL;
  run->task = NULL;
  start_budgets(run, vm);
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
  if (run->packet != first_packet_address(run) || run->lowest_shown != run->packet ||
      run->metadata != run->packet)
    run->short_cut.program = NULL;
  run->state.needs_cleanup = false;
  run->tail_calls = run->scratch_used = 0;
  run->spin_lock = NULL;
  run->error = NULL;
  run->redirect = (graft_bpf_redirect){0};
  return !trap || error_move(error, trap);
}

/* Runs run->program once. `arguments` are the host's; r1 and r2 are changed in place. */
static bool run_once(graft_bpf_call *run, const graft_bpf_run_options *options, struct bytes data,
                     uint64_t arguments[5], uint64_t *r0, graft_error **error) {
  if (!start_input(run, options, data, error))
    return false;
  if (data.data || options->context)
    arguments[0] = run->context;
  if (data.data)
    arguments[1] = data.size;
  start_budgets(run, run->vm);
  *r0 = run_function(run, run->program->code.start, arguments, run->context);
  return true;
}

enum {
  PART = 16,
  IP = ETHERNET_HEADER_BYTES,
};

static inline bool is_short_frame(size_t size) {
  return size >= IP + 2 * PART && size <= IP + 4 * PART;
}

/* A load that spans two recent stores must wait for both to retire. So a short frame is copied in
 * parts that start where its IP header and the aligned fields of that do, and those come last. */
ALWAYS_INLINE void copy_frame(uint8_t *to, const uint8_t *from, size_t size) {
  if (UNLIKELY(!is_short_frame(size))) {
    memcpy(to, from, size);
    return;
  }
  memcpy(to + size - PART, from + size - PART, PART);
  memcpy(to, from, PART);
  if (LIKELY(size > IP + 3 * PART))
    memcpy(to + IP + PART + PART, from + IP + PART + PART, PART);
  memcpy(to + IP + PART, from + IP + PART, PART);
  memcpy(to + IP, from + IP, PART);
}

/* As start_input, for run->short_cut.program and a packet of at most XDP_LONGEST_FRAME bytes. */
ALWAYS_INLINE void start_plain_xdp(graft_bpf_call *run, const struct vm *vm, struct bytes data) {
  uint64_t end = run->packet + data.size;
  struct xdp_context *context = run->short_cut.context;
  context->data = run->packet;
  context->data_end = end;
  memcpy(&context->data_meta, run->state.batch.context, sizeof run->state.batch.context);
  copy_frame((uint8_t *)context + CONTEXT_ROOM + HEADROOM, data.data, data.size);
  run->state.readable_span = end - (MEMORY_BASE + MARGIN_BYTES);
  run->state.writable_span = end - run->state.batch.writable_start;
  start_budgets(run, vm);
}

__attribute__((noinline)) uint64_t run_plain_xdp(struct bpf_run *state, const void *data,
                                                 size_t size, uint64_t context) {
  graft_bpf_call *run = (graft_bpf_call *)state;
  run->short_cut.arguments[1] = size;
  start_plain_xdp(run, run->vm, (struct bytes){data, size});
  return run->vm->enter(state, state->batch.code, run->short_cut.arguments, context);
}

static inline bool is_quick_frame(size_t size) {
  return size >= SHORTEST_QUICK_FRAME && size <= LONGEST_QUICK_FRAME;
}

/* Whether the options ask for nothing that the short cut lacks, and have no fault. */
ALWAYS_INLINE bool are_plain(const graft_bpf_run_options *options) {
  return !(options->arguments[2] | options->arguments[3] | options->arguments[4] |
           (uintptr_t)options->context | options->context_size |
           (uintptr_t)options->context_output | (uintptr_t)options->context_output_size |
           (uintptr_t)options->task | options->flags);
}

/* After a run. False if it has trapped. */
ALWAYS_INLINE bool conclude(graft_bpf_call *run, graft_bpf_redirect *redirect,
                            graft_error **error) {
  if (UNLIKELY(redirect))
    *redirect = run->redirect;
  return LIKELY(!run->state.needs_cleanup) || run_finish(run, error);
}

static bool check_options(const graft_bpf_program *program, const graft_bpf_run_options *options,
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
  if (!options->flags && !options->task)
    return true;
  graft_bpf_task task;
  if (!options_check_flags(options->flags, GRAFT_BPF_RUN_LINK_LAYER, "graft_bpf_run_flag", error) ||
      !options_read(&task, sizeof task, options->task, "graft_bpf_task", error))
    return false;
  if ((task.region_count && !task.regions) || (task.kernel_stack_depth && !task.kernel_stack) ||
      (task.user_stack_depth && !task.user_stack))
    return error_set(error, GRAFT_ERROR_USAGE, "a task counts regions or frames that it lacks");
  return true;
}

/* Gives the host what it has asked for, and releases the CPU. */
__attribute__((noinline)) static bool report(graft_bpf_call *run,
                                             const graft_bpf_run_options *options, uint64_t r0,
                                             uint64_t *result, graft_error **error) {
  bool is_ok = conclude(run, options->redirect, error);
  if (is_ok && result)
    *result = r0;
  if (is_ok && options->output_size)
    copy_data_out(run, options->output, options->output_size);
  if (is_ok && options->context_output_size)
    copy_context_out(run, options);
  release_cpu(run);
  return is_ok;
}

__attribute__((noinline)) static bool run_generally(const graft_bpf_program *program,
                                                    const graft_bpf_run_options *options,
                                                    uint64_t *result, graft_error **error) {
  graft_bpf_call *run =
      check_options(program, options, error) ? take_cpu(program->vm, error) : NULL;
  if (!run)
    return false;
  run->program = program;
  run->task = options->task;
  uint64_t arguments[5], r0 = 0;
  memcpy(arguments, options->arguments, sizeof arguments);
  struct bytes data = {options->data, options->data_size};
  if (run_once(run, options, data, arguments, &r0, error))
    return report(run, options, r0, result, error);
  release_cpu(run);
  return false;
}

__attribute__((noinline)) static bool run_with(const graft_bpf_program *program,
                                               const graft_bpf_run_options *options,
                                               uint64_t *result, graft_error **error) {
  if (UNLIKELY(!program || !are_plain(options) || !options->data ||
               options->data_size > XDP_LONGEST_FRAME ||
               (options->output && !options->output_size)))
    return run_generally(program, options, result, error);
  graft_bpf_call *run = program->input_kind == INPUT_XDP ? take_cpu(program->vm, NULL) : NULL;
  if (UNLIKELY(!run || run->short_cut.program != program)) {
    if (run)
      release_cpu(run);
    return run_generally(program, options, result, error);
  }
  uint64_t r0 = run_plain_xdp(&run->state, options->data, options->data_size, run->context);
  return report(run, options, r0, result, error);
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
  return run_with(program, &ours, result, error);
}

bool graft_bpf_run(const graft_bpf_program *program, const graft_bpf_run_options *options,
                   uint64_t *result, graft_error **error) {
  static const graft_bpf_run_options no_outputs;
  error_reset(error);
  if (UNLIKELY(!options || options->size != sizeof *options))
    return run_with_other_size(program, options, result, error);
  /* The shortest runs are limited by their instructions, saved registers included. So they have a
   * path with no call but the program's, which keeps little across that. */
  graft_bpf_call *run = program ? program->vm->first_cpu : NULL;
  struct bytes data = {options->data, options->data_size};
  if (UNLIKELY(!run || !result || !data.data || !is_quick_frame(data.size) || !are_plain(options) ||
               ((uintptr_t)options->output | (uintptr_t)options->output_size |
                (uintptr_t)options->redirect) ||
               !try_to_take(run)))
    return run_with(program, options, result, error);
  if (UNLIKELY(run->short_cut.program != program)) {
    release_cpu(run);
    return run_with(program, options, result, error);
  }
  uint64_t r0 = run->short_cut.enter(&run->state, data.data, data.size, run->context);
  if (UNLIKELY(run->state.needs_cleanup))
    return report(run, &no_outputs, r0, result, error);
  *result = r0;
  release_cpu(run);
  return true;
}

#define KNOWN_TO_EMITTERS(fact)                                                                    \
  _Static_assert(fact, "an emitter's loop over a batch relies on this")
KNOWN_TO_EMITTERS(sizeof(graft_bpf_packet) == 48 && CONTEXT_ROOM + HEADROOM == 512);
KNOWN_TO_EMITTERS(MAY_GOTO_BUDGET == 1 << 23);

/* Returns the first packet that has not ended well. */
static graft_bpf_packet *run_packets(graft_bpf_call *run, graft_bpf_run_options *options,
                                     graft_bpf_packet *packet, const graft_bpf_packet *end,
                                     graft_error **error) {
  bool is_plain = are_plain(options);
  for (; packet < end; packet++) {
    struct bytes data = {packet->data, packet->data_size};
    uint64_t r0 = 0;
    if (!data.data) {
      error_set(error, GRAFT_ERROR_USAGE, "a packet of the batch has no data");
      break;
    }
    if (is_plain && run->short_cut.program == run->program && data.size <= XDP_LONGEST_FRAME) {
      run->state.batch.packet = packet;
      run->state.batch.last = end - 1;
      packet_entry *enter = is_quick_frame(data.size) ? run->short_cut.enter : run_plain_xdp;
      r0 = enter(&run->state, data.data, data.size, run->context);
      run->state.batch.last = NULL;
      packet = run->state.batch.packet;
    } else if (!run_once(run, options, data, options->arguments, &r0, error)) {
      break;
    }
    if (!conclude(run, packet->redirect, error))
      break;
    packet->result = r0;
    copy_data_out(run, packet->output, &packet->output_size);
  }
  return packet;
}

size_t graft_bpf_run_batch(const graft_bpf_program *program, const graft_bpf_run_options *options,
                           graft_bpf_packet *packets, size_t count, graft_error **error) {
  graft_bpf_run_options ours = {0};
  error_reset(error);
  if (options && !options_read(&ours, sizeof ours, options, "graft_bpf_run_options", error))
    return 0;
  if ((options || !program) && !check_options(program, &ours, error))
    return 0;
  if (ours.data || ours.output_size || ours.context_output_size || ours.redirect)
    return error_set(error, GRAFT_ERROR_USAGE, "a batch has its data and outputs in its packets");
  graft_bpf_call *run = take_cpu(program->vm, error);
  if (!run)
    return 0;
  run->program = program;
  run->task = ours.task;
  if (run->short_cut.program != program || !are_plain(&ours))
    run->short_cut.program = NULL;
  size_t done = count ? run_packets(run, &ours, packets, packets + count, error) - packets : 0;
  release_cpu(run);
  return done;
}

const char *graft_bpf_program_name(const graft_bpf_program *program) {
  return program->name;
}
