/* Making and freeing sessions. */
#include "base/options.h"
#include "feature/debug/tools.h"
#include "session/scope.h"

const char *graft_version(void) {
  return GRAFT_VERSION;
}

static bool read_options(graft_session_options *ours, const graft_session_options *theirs,
                         graft_error **error) {
  const uint64_t known_flags = GRAFT_SESSION_NO_PROCESS_SYMBOLS | GRAFT_SESSION_ANONYMOUS_MEMORY |
                               GRAFT_SESSION_KEEP_LOCAL_NAMES | TOOL_FLAGS;
  if (!options_read(ours, sizeof *ours, theirs, "graft_session_options", error) ||
      !options_check_flags(ours->flags, known_flags, "graft_session_flag", error))
    return false;
  /* In a memfd, GDB cannot set breakpoints, and perf takes the code for a file's. */
  if (ours->flags & TOOL_FLAGS)
    ours->flags |= GRAFT_SESSION_KEEP_LOCAL_NAMES | GRAFT_SESSION_ANONYMOUS_MEMORY;
  if (!ours->allocate != !ours->release)
    return error_set(error, GRAFT_ERROR_USAGE, "set both allocate and release, or neither");
  return true;
}

static struct heap heap_for(const graft_session_options *options) {
  return (struct heap){.allocate = options->allocate,
                       .release = options->release,
                       .context = options->allocator_context,
                       .limit = options->memory_limit};
}

static void free_shell(graft_session *session) {
  struct heap heap = heap_for(&session->options);
  heap_free(&heap, session, sizeof *session);
}

graft_session *graft_session_new(const graft_session_options *options, graft_error **error) {
  error_reset(error);
  graft_session_options ours;
  if (!read_options(&ours, options, error))
    return NULL;
  struct heap heap = heap_for(&ours);
  graft_session *session = heap_alloc(&heap, sizeof *session, error);
  if (!session)
    return NULL;
  *session = (graft_session){.options = ours, .heap = heap, .holds = 1};
  list_init(&session->modules);
  list_init(&session->zombies);
  if (memory_init(&session->memory, &session->heap, ours.flags & GRAFT_SESSION_ANONYMOUS_MEMORY,
                  error))
    return session;
  free_shell(session);
  return NULL;
}

void session_release(graft_session *session) {
  if (--session->holds)
    return;
  module_free_zombies(session);
  scope_free(session);
  if (session->spare_arena.heap)
    arena_free(&session->spare_arena);
  space_pool_free(&session->bpf_spaces);
  memory_destroy(&session->memory);
  free_shell(session);
}

void graft_session_free(graft_session *session) {
  if (!session)
    return;
  session->is_closing = true;
  module_unload_all(session);
  session_release(session);
}

void graft_session_get_stats(graft_session *session, graft_session_stats *stats) {
  session_lock(session);
  graft_session_stats ours = {
      .modules = session->module_count,
      .links = session->link_count,
      .module_bytes = session->memory.module_bytes,
      .total_bytes = session->heap.used,
      .peak_bytes = session->heap.peak,
  };
  session_unlock(session);
  options_write(stats, &ours, sizeof ours);
}
