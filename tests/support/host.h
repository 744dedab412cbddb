/* What tests of a long-running host share: its resources, its allocator, and child processes. */
#ifndef GRAFT_TESTS_HOST_H
#define GRAFT_TESTS_HOST_H

#include "support/support.h"

#include <stdatomic.h>
#include <sys/types.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED 1
#else
#define IS_SANITIZED 0
#endif

/* ---- Modules ---- */

/* `options` need no size. */
graft_session *must_open(graft_session_options options);
graft_session_stats stats_of(graft_session *session);

graft_module *try_link(graft_session *session, const char *name, struct file object, uint64_t flags,
                       graft_error **error);
graft_module *must_publish(graft_session *session, const char *name, struct file object);
void must_unload(graft_module *module);

/* Calls `long function(void)`. */
long call_long(const graft_module *module, const char *function);

/* An object with `padding` bytes each of code, constants and data. Its `long check(void)` returns
 * `value` as long as a sample of all three is intact. */
struct file padded_object(long value, size_t padding);

enum {
  LARGE_PADDING = 400 << 10 /* too much to share a region */
};

/* ---- Resources ---- */

struct resources {
  size_t descriptors;
  size_t libraries;
  size_t graft_mappings; /* of graft's own files */
  size_t mapped_bytes;   /* all but the heap and the stack */
  size_t writable_code;  /* mappings that are both */
};

struct resources resources_now(void);

/* Sanitizers map memory as they please, so with them this leaves mapped_bytes out. */
void assert_resources_equal(struct resources before, struct resources after);

/* What malloc has handed out and not got back. */
size_t malloc_bytes(void);

/* How many of the range's pages hold memory; none if it is not mapped. */
size_t resident_pages(const void *start, size_t size);

/* An allocator that checks the size of each release. */
struct ledger {
  atomic_size_t bytes, calls;
  size_t failing_call; /* counted from 1; 0 for none */
};

graft_session_options options_with(struct ledger *ledger);

/* ---- Processes ---- */

/* As fork, but an assertion that fails in the child ends it. It should end with _exit. */
pid_t fork_for_test(void);

/* Fails the test unless the child succeeds, and skips it if the child says EXIT_SKIPPED. */
void wait_for_child(pid_t child);
void run_in_child(void (*test)(void));

/* The next of a sequence that `seed` determines. */
uint32_t next_random(uint64_t *seed);

#endif
