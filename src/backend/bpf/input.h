/* Copying a run's data and context into its CPU's share of memory, and out again. */
#ifndef GRAFT_BACKEND_BPF_INPUT_H
#define GRAFT_BACKEND_BPF_INPUT_H

#include "backend/bpf/context.h"

/* Lays out `data` and the options' context for run->program; either may be absent. It sets
 * run->short_cut if the next run can take that. */
bool start_input(graft_bpf_call *run, const graft_bpf_run_options *options, struct bytes data,
                 graft_error **error);

/* *room is as graft_bpf_run_options.output_size. `output` may be NULL. */
void copy_data_out(graft_bpf_call *run, void *output, size_t *room);
void copy_context_out(graft_bpf_call *run, const graft_bpf_run_options *options);

#endif
