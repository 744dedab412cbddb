/* What the BPF tests share. */
#ifndef GRAFT_TESTS_SUPPORT_BPF_H
#define GRAFT_TESTS_SUPPORT_BPF_H

#include "support/support.h"

#include <graft/bpf.h>

/* With clang 22 at -O2 -g. The source can use libbpf's headers. */
struct file compile_bpf(const char *source);

/* A link with these options, and nothing in it yet. */
graft_link *new_bpf_link(graft_session *session, graft_bpf_options options);

/* Adds the object and finishes the link, which must succeed. */
graft_module *must_finish_with(graft_link *link, struct file object);

const graft_bpf_program *must_find_program(const graft_module *module, const char *name);

/* Runs a program with two arguments. The first must not trap, and the second must. */
uint64_t must_run(const graft_module *module, const char *name, uint64_t first, uint64_t second);
graft_error *must_trap(const graft_module *module, const char *name, uint64_t first,
                       uint64_t second);

/* Runs a program with these options, whose size need not be set. The second must not fail. */
graft_error *try_run_with(const graft_module *module, const char *name,
                          graft_bpf_run_options options, uint64_t *result);
uint64_t must_run_with(const graft_module *module, const char *name, graft_bpf_run_options options);

#endif
