/* Sharing a large link between threads.
 *
 * The linked bytes, and the error of a link that fails, are the same for any number of threads.
 * Passes, resolvers, constructors and the session's allocator still run only on the thread that
 * links. A link of under 24 MiB of inputs uses no other thread, and nor does one in a session with
 * a memory_limit. */
#ifndef GRAFT_THREADS_H
#define GRAFT_THREADS_H

#include <graft/graft.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Has another thread call task(argument) once, and returns false if it cannot. It is called on the
 * thread that links, at most once for each further thread in each step that is shared. A link has
 * dozens of such steps, and more if its archives' members need each other in a long chain.
 *
 * A link never waits for a task to start, so a busy pool cannot make it hang. A task that starts
 * too late returns at once, even after its session is gone, and may as well be dropped. A task
 * allocates nothing, takes no lock, calls no function of the host's, and needs under 64 KiB of
 * stack. */
typedef bool (*graft_submit)(void *context, void (*task)(void *argument), void *argument);

typedef struct graft_thread_options {
  size_t size;
  /* The most threads to use, counting the one that links. Zero is one for each processor that this
   * thread may run on, up to 16. More than 64 count as 64. */
  size_t threads;
  /* The host's pool. If it is NULL, graft starts threads of its own, with every signal blocked, and
   * joins them before it next calls the host. */
  graft_submit submit;
  void *context;
} graft_thread_options;

/* Lets the link use more threads than the caller's. Call it before the link is read. Returns false
 * as graft_link_add does. */
GRAFT_API bool graft_link_use_threads(graft_link *link, const graft_thread_options *options);

#ifdef __cplusplus
}
#endif

#endif
