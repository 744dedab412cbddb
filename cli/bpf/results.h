/* What runs come to: verdicts, and coverage. */
#ifndef GRAFT_CLI_BPF_RESULTS_H
#define GRAFT_CLI_BPF_RESULTS_H

#include "support.h"

#include <graft/bpf_test.h>

/* ---- verdicts.c ---- */

/* Such as "XDP_PASS", or the number if it has no name. */
const char *verdict_text(const graft_bpf_program *program, uint64_t result);

/* "packet 3: XDP_REDIRECT to device 7" */
void print_verdict(const graft_bpf_program *program, size_t packet, uint64_t result,
                   const graft_bpf_redirect *redirect);

/* Adds to the expected verdicts. `source` is for messages. */
void expect_verdicts(const graft_bpf_program *program, const char *text, const char *source);

/* Reports a result that is not the expected one. Packets count from 1, and 0 is a run with none. */
void check_verdict(const graft_bpf_program *program, size_t packet, uint64_t result);

/* Whether that many runs were all as expected. */
bool finish_verdicts(size_t count);

/* ---- coverage.c ---- */

/* Fails unless the module has line records. */
void check_line_records(const graft_module *module);
void write_coverage(const graft_module *module, const char *path);

#endif
