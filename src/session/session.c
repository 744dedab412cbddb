/* Making and freeing sessions. */
#include "base/options.h"
#include "session/scope.h"

const char *graft_version(void) {
  return GRAFT_VERSION;
}

enum {
  TOOL_FLAGS = GRAFT_SESSION_GDB | GRAFT_SESSION_PERF_MAP | GRAFT_SESSION_JITDUMP,
  /* Those that graft_session_enable takes. */
  LATE_FLAGS = TOOL_FLAGS | GRAFT_SESSION_ANONYMOUS_MEMORY | GRAFT_SESSION_KEEP_LOCAL_NAMES,
  ALL_FLAGS = LATE_FLAGS | GRAFT_SESSION_NO_PROCESS_SYMBOLS | GRAFT_SESSION_RESOLVER_LAST |
              GRAFT_SESSION_CACHE_RESOLVER,
};

/* Checks the flags, and adds those that their features imply. */
static bool complete_flags(uint64_t *flags, graft_error **error) {
  unsigned members;
  if (!options_check_flags(*flags, ALL_FLAGS, "graft_session_flag", error) ||
      !features_select(*flags, 0, &members, error))
    return false;
  for (; members; members &= members - 1)
    *flags |= features[__builtin_ctz(members)]->implied_session_flags;
  return true;
}

static bool read_options(graft_session_options *ours, const graft_session_options *theirs,
                         graft_error **error) {
  if (!options_read(ours, sizeof *ours, theirs, "graft_session_options", error) ||
      !complete_flags(&ours->flags, error))
    return false;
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

/* One allocation holds the session and then each backend's state. This is where the state at
 * `index` starts or, past the last one, the size. */
static size_t backend_state_offset(size_t index) {
  size_t offset = align_up(sizeof(graft_session), ARENA_ALIGNMENT);
  for (size_t i = 0; i < index && backends[i]; i++)
    offset += align_up(backends[i]->session_state_size, ARENA_ALIGNMENT);
  return offset;
}

static size_t allocation_bytes(void) {
  return backend_state_offset(MAX_BACKENDS) + _Alignof(graft_session);
}

static void free_allocation(graft_session *session) {
  struct heap heap = heap_for(&session->options);
  heap_free(&heap, session->allocation, allocation_bytes());
}

static void note_fork(struct lock *lock, enum fork_moment moment) {
  CONTAINER_OF(lock, graft_session, lock)->fork_depth += moment == FORK_IN_CHILD;
}

graft_session *graft_session_new(const graft_session_options *options, graft_error **error) {
  error_reset(error);
  graft_session_options ours;
  if (!read_options(&ours, options, error))
    return NULL;
  struct heap heap = heap_for(&ours);
  char *allocation = heap_alloc_zeroed(&heap, allocation_bytes(), error);
  if (!allocation)
    return NULL;
  graft_session *session = (void *)(allocation + -(uintptr_t)allocation % _Alignof(graft_session));
  *session = (graft_session){
      .options = ours, .heap = heap, .held_shards = SCRATCH_SLOTS, .allocation = allocation};
  session->exports_heap.heap = &session->heap;
  features_select(ours.flags, 0, &session->feature_members, NULL);
  for (size_t i = 0; i < SCRATCH_SLOTS; i++) {
    atomic_init(&session->module_shards[i].holds, 1);
    list_init(&session->module_shards[i].modules);
  }
  list_init(&session->zombies);
  for (size_t i = 0; backends[i]; i++)
    session->backend_states[i] = (char *)session + backend_state_offset(i);
  /* A fork takes locks in the order in which they were made, so the outer one must come first. */
  if (lock_init_watching_forks(&session->lock, note_fork, error)) {
    if (memory_init(&session->memory, &session->heap, ours.flags & GRAFT_SESSION_ANONYMOUS_MEMORY,
                    error))
      return session;
    lock_destroy(&session->lock);
  }
  free_allocation(session);
  return NULL;
}

void graft_session_set_resolver(graft_session *session, graft_link_resolver resolver,
                                void *context) {
  session->options.resolver = NULL;
  session->options.resolver_context = context;
  session->link_resolver = resolver;
}

bool graft_session_enable(graft_session *session, uint64_t flags, graft_error **error) {
  error_reset(error);
  if (!session || (flags & (ALL_FLAGS & ~LATE_FLAGS)))
    return error_set(error, GRAFT_ERROR_USAGE,
                     "graft_session_enable needs a session, and flags that do not change where "
                     "symbols come from");
  if (!complete_flags(&flags, error))
    return false;
  /* First, so that no link sees the flags without the memory that they need. */
  if (flags & GRAFT_SESSION_ANONYMOUS_MEMORY)
    session->memory.anonymous_only = true;
  session->later_flags |= flags;
  return true;
}

void session_release(graft_session *session, struct module_shard *shard) {
  if (LIKELY(--shard->holds) || --session->held_shards)
    return;
  module_free_zombies(session);
  scope_free(session);
  exports_free_spare(&session->exports_heap);
  scratch_free(&session->scratch, &session->heap);
  for (size_t i = 0; backends[i]; i++)
    if (backends[i]->end_session)
      backends[i]->end_session(session);
  memory_destroy(&session->memory);
  lock_destroy(&session->lock);
  free_allocation(session);
}

void graft_session_free(graft_session *session) {
  if (!session)
    return;
  session->is_closing = true;
  module_unload_all(session);
  for (size_t i = 0; i < SCRATCH_SLOTS; i++)
    session_release(session, &session->module_shards[i]);
}

void graft_session_get_stats(graft_session *session, graft_session_stats *stats) {
  session_lock(session);
  graft_session_stats ours = {
      .links = session->link_count,
      .module_bytes = memory_module_bytes(&session->memory),
      .total_bytes = heap_bytes_in_use(&session->heap),
      .peak_bytes = session->heap.peak,
  };
  for (size_t i = 0; i < SCRATCH_SLOTS; i++)
    ours.modules += session->module_shards[i].count;
  session_unlock(session);
  options_write(stats, &ours, sizeof ours);
}
