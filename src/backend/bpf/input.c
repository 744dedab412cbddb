#include "backend/bpf/input.h"

#include "backend/bpf/cpu.h"

static inline uint64_t packet_room(size_t size, uint64_t longest) {
  return CONTEXT_ROOM + HEADROOM + XDP_JUMBO_TAILROOM + max_u64(min_u64(size, UINT32_MAX), longest);
}

static void place_data(graft_bpf_call *run, uint64_t address, struct bytes data) {
  run->metadata = run->packet = run->lowest_shown = address;
  run->data_size = data.size;
  run_set_end(run, address + data.size);
  if (data.size)
    memcpy(run_memory(run, address), data.data, data.size);
}

static bool start_xdp(graft_bpf_call *run, const graft_bpf_run_options *options, struct bytes data,
                      graft_error **error) {
  if (!make_room(run, packet_room(data.size, XDP_LONGEST_FRAME), error))
    return false;
  run->input_kind = INPUT_XDP;
  run->context_size = sizeof(struct xdp_context);
  place_data(run, first_packet_address(run), data);
  if (options->context)
    return start_given_xdp_context(run, (struct bytes){options->context, options->context_size},
                                   error);
  *xdp_of(run) = (struct xdp_context){run->packet, run_end(run), run->packet, LOOPBACK_INDEX, 0, 0};
  const graft_bpf_program *program = run->program;
  if (run->state.native && !run->task && data.size <= XDP_LONGEST_FRAME) {
    packet_entry *enter = host_bpf_emitter->enter_with_packet;
    run->short_cut =
        (struct short_cut){program, {run->context}, xdp_of(run), enter ? enter : run_plain_xdp};
    run->state.batch = (struct bpf_batch){
        .code = run->state.native + run->state.native_offsets[program->code.start],
        .writable_start = run_end(run) - run->state.writable_span,
    };
    memcpy(run->state.batch.context, &xdp_of(run)->data_meta, sizeof run->state.batch.context);
  }
  return true;
}

static void start_without_data(graft_bpf_call *run, uint64_t context_size) {
  run->input_kind = INPUT_NONE;
  run->context_size = context_size;
  run->metadata = run->packet = 0;
  run->data_size = 0;
  run_set_end(run, run->context + context_size);
}

/* All but XDP. */
static bool start_other(graft_bpf_call *run, const graft_bpf_run_options *options,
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

bool start_input(graft_bpf_call *run, const graft_bpf_run_options *options, struct bytes data,
                 graft_error **error) {
  run->short_cut.program = NULL;
  if (!data.data && !options->context) {
    if (!make_room(run, 0, error))
      return false;
    start_without_data(run, 0);
    return true;
  }
  return run->program->input_kind == INPUT_XDP ? start_xdp(run, options, data, error)
                                               : start_other(run, options, data, error);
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

void copy_data_out(graft_bpf_call *run, void *output, size_t *room) {
  uint64_t start = output_start(run);
  copy_out(run, start, start ? run_end(run) - start : 0, output, room);
}

__attribute__((cold)) void copy_context_out(graft_bpf_call *run,
                                            const graft_bpf_run_options *options) {
  make_context_relative(run, output_start(run));
  /* The padding of a plain context is not part of it. */
  size_t size = run->input_kind == INPUT_NONE && options->context_size ? options->context_size
                                                                       : run->context_size;
  copy_out(run, run->context, size, options->context_output, options->context_output_size);
}
