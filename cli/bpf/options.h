/* What the BPF options ask for. options.c fills it in and sets up the link; run.c does the runs. */
#ifndef GRAFT_CLI_BPF_OPTIONS_H
#define GRAFT_CLI_BPF_OPTIONS_H

#include "command.h"

#include <graft/bpf.h>

struct bpf_request {
  graft_bpf_run_options run; /* its arguments and flags */
  size_t argument_count;
  const char *data_path, *capture_path, *capture_output_path;
  LIST(const char *) preset_paths;
  const char *expected, *expected_path;
  const char *seed, *clock;
  const char *dump_path, *coverage_path;
  bool prints_state;
};

_Noreturn void run_bpf(graft_module *module, const struct bpf_request *request);

#endif
