/* Running a BPF program once, or on each packet of a capture. */
#include "bpf/capture.h"
#include "bpf/options.h"
#include "bpf/results.h"
#include "bpf/state.h"

#include <graft/bpf_types.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
  OUTPUT_ROOM = 1 << 20, /* more than the longest packet that libpcap reads, and any growth */
  CONTEXT_ROOM = 4096,   /* more than any context that graft makes up */
};

struct runner {
  const struct bpf_request *request;
  struct run_setup setup;
  graft_bpf_run_options options;
  uint8_t *final_context; /* as the last run left it; NULL if it is not wanted */
  size_t final_context_size;
  size_t run_count;
};

/* A program whose type is known gets a context of zeros, unless the user fills r1 otherwise. */
static void choose_context(struct runner *runner) {
  const struct bpf_request *request = runner->request;
  struct run_setup *setup = &runner->setup;
  bool has_data = request->data_path || request->capture_path;
  bool fills_r1 = request->argument_count || (has_data && !setup->info.takes_packet);
  if (setup->context && fills_r1)
    fail_misused("the preset's context goes in r1, so it cannot be used with %s",
                 has_data ? "data for a program that takes no packet" : "--arg");
  if (!setup->context && (fills_r1 || setup->info.type == GRAFT_BPF_PROGRAM_FUNCTION))
    return;
  runner->options.context = setup->context ? setup->context : (const void *)"";
  runner->options.context_size = setup->context_size;
  if (request->dump_path) {
    runner->final_context = allocate(setup->context_size + CONTEXT_ROOM, 1);
    runner->options.context_output = runner->final_context;
    runner->options.context_output_size = &runner->final_context_size;
  }
}

uint64_t find_target_type(const graft_module *module, const char *name) {
  const char *flavour = name ? strstr(name, "___") : NULL;
  return graft_bpf_type_find(graft_bpf_target_types(module),
                             flavour ? copy_text(name, flavour - name) : name);
}

static void find_context_type(struct run_setup *setup) {
  char name[256];
  graft_bpf_type_spell(setup->info.context_type, 0, name, sizeof name);
  setup->context_id = setup->info.context_type ? find_target_type(setup->module, name) : 0;
  setup->context_type =
      setup->context_id ? graft_bpf_target_types(setup->module) : setup->info.context_type;
}

static void set_up(struct runner *runner, graft_module *module) {
  const struct bpf_request *request = runner->request;
  struct run_setup *setup = &runner->setup;
  graft_error *error = NULL;
  *setup = (struct run_setup){module, graft_bpf_find_program(module, NULL, &error),
                              .info.size = sizeof setup->info, .task.size = sizeof setup->task};
  if (!setup->program)
    fail_with(error);
  graft_bpf_program_get_info(setup->program, &setup->info);
  find_context_type(setup);
  if (request->coverage_path)
    check_line_records(module);
  if (request->expected)
    expect_verdicts(setup->program, request->expected, "--expect");
  if (request->expected_path)
    expect_verdicts(setup->program, read_text_file(request->expected_path), request->expected_path);
  if (request->seed)
    graft_bpf_set_seed(module, parse_number("--seed", request->seed));
  if (request->clock && strcmp(request->clock, "pcap") != 0)
    graft_bpf_set_clock(module, parse_number("--clock", request->clock));
  for (size_t i = 0; i < request->preset_paths.count; i++)
    apply_preset(setup, request->preset_paths.items[i]);
  setup->task.regions = setup->regions.items;
  setup->task.region_count = setup->regions.count;
  runner->options = request->run;
  runner->options.task = request->preset_paths.count ? &setup->task : NULL;
  choose_context(runner);
}

static bool run_program_once(struct runner *runner, uint64_t *result, graft_error **error) {
  size_t room = runner->setup.context_size + CONTEXT_ROOM;
  runner->final_context_size = room;
  bool has_ended = graft_bpf_run(runner->setup.program, &runner->options, result, error);
  if (!has_ended || runner->final_context_size > room)
    runner->final_context_size = 0;
  runner->run_count += has_ended;
  return has_ended;
}

static graft_error *run_alone(struct runner *runner) {
  graft_error *error = NULL;
  uint64_t result = 0;
  if (runner->request->data_path)
    runner->options.data = read_file(runner->request->data_path, &runner->options.data_size);
  if (run_program_once(runner, &result, &error)) {
    printf("%" PRIu64 "\n", result);
    check_verdict(runner->setup.program, 0, result);
  }
  return error;
}

/* Stops at the first packet that traps. */
static graft_error *run_capture(struct runner *runner) {
  const struct bpf_request *request = runner->request;
  graft_error *error = NULL;
  graft_bpf_redirect redirect = {0};
  size_t output_size = 0;
  bool follows_capture = request->clock && !strcmp(request->clock, "pcap"), has_warned = false;
  runner->options.redirect = &redirect;
  runner->options.output = allocate(OUTPUT_ROOM, 1);
  runner->options.output_size = &output_size;
  open_capture(request->capture_path, request->capture_output_path,
               runner->setup.info.takes_packet);
  for (struct packet packet = {0}; read_packet(&packet);) {
    uint64_t result = 0;
    if (packet.missing && !has_warned)
      report("warning: %s: packet %zu has only %zu of its %zu bytes, and others may be cut too",
             request->capture_path, packet.number, packet.size, packet.size + packet.missing);
    has_warned |= packet.missing != 0;
    if (follows_capture)
      graft_bpf_set_clock(runner->setup.module, packet.nanoseconds);
    runner->options.data = packet.bytes;
    runner->options.data_size = packet.size;
    output_size = OUTPUT_ROOM;
    if ((follows_capture && !graft_bpf_run_timers(runner->setup.module, &error)) ||
        !run_program_once(runner, &result, &error))
      break;
    print_verdict(runner->setup.program, packet.number, result, &redirect);
    check_verdict(runner->setup.program, packet.number, result);
    packet.bytes = runner->options.output;
    packet.size = output_size < OUTPUT_ROOM ? output_size : OUTPUT_ROOM;
    write_packet(&packet);
  }
  close_capture();
  runner->options = (graft_bpf_run_options){0};
  return error;
}

/* The state and the coverage are written after a trap too, since they help to explain it. */
void run_bpf(graft_module *module, const struct bpf_request *request) {
  static struct runner runner;
  runner.request = request;
  set_up(&runner, module);
  graft_error *error = request->capture_path ? run_capture(&runner) : run_alone(&runner);
  if (request->prints_state)
    print_state(module);
  fflush(stdout);
  if (request->dump_path)
    dump_state(&runner.setup, runner.final_context, runner.final_context_size, request->dump_path);
  if (request->coverage_path)
    write_coverage(module, request->coverage_path);
  if (error && request->capture_path)
    report("%s: the run failed on packet %zu", request->capture_path, runner.run_count + 1);
  if (error)
    fail_with(error);
  if (!finish_verdicts(runner.run_count))
    exit(STATUS_FAILED);
  exit_after_output();
}
