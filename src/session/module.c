/* Making a module, adding it to its session, and starting it. unload.c unloads and destroys it. */
#include "runtime/libc.h"
#include "session/dependencies.h"
#include "session/scope.h"

static size_t module_size(const char *name) {
  return sizeof(graft_module) + strlen(name) + 1;
}

graft_module *module_new(graft_session *session, const char *name, graft_error **error) {
  size_t size = module_size(name);
  graft_module *module = heap_alloc(&session->heap, size, error);
  if (!module)
    return NULL;
  struct module_shard *shard = &session->module_shards[scratch_own_slot()];
  *module = (graft_module){.session = session, .shard = shard, .holds = 1};
  list_init(&module->in_session);
  list_init(&module->dependants);
  memcpy(module->name, name, size - sizeof *module);
  if (UNLIKELY(shard->holds++ == 0)) /* a destructor that outlived graft_session_free is linking */
    session->held_shards++;
  return module;
}

static const size_t feature_states_bytes = MAX_FEATURES * sizeof(void *);

bool module_add_feature_states(graft_module *module, graft_error **error) {
  module->features.states =
      (void **)heap_alloc_zeroed(&module->session->heap, feature_states_bytes, error);
  return module->features.states != NULL;
}

void module_free(graft_module *module) {
  if (UNLIKELY(module->features.states))
    heap_free(&module->session->heap, (void *)module->features.states, feature_states_bytes);
  heap_free(&module->session->heap, module, module_size(module->name));
}

bool module_commit(graft_module *module, graft_error **error) {
  graft_session *session = module->session;
  session_lock(session);
  bool is_committed = dependencies_check_not_cancelled(module, error) &&
                      (!(module->flags & GRAFT_LINK_PUBLISH) || scope_publish(module, error));
  if (is_committed) {
    list_insert_before(&module->shard->modules, &module->in_session);
    module->shard->count++;
    module->serial = ++session->link_count;
    dependencies_commit(module);
  }
  session_unlock(session);
  return is_committed;
}

/* The arguments until note_process_arguments has run. The NULLs end argv, and stand for the empty
 * environment and auxiliary vector that follow it on the initial stack. */
static char *no_arguments[] = {"", NULL, NULL, NULL, NULL};
static char **process_argv = no_arguments;
static int process_argc = 1;

/* Saves the process's real argv, to pass to modules' constructors. Runtimes such as Go's and Rust's
 * read the command line from a constructor's arguments, and some read past the end of argv to find
 * the environment. */
__attribute__((constructor(101))) static void note_process_arguments(int argc, char **argv) {
  if (!libc_traits.passes_arguments)
    return;
  process_argc = argc;
  process_argv = argv;
}

char **process_arguments(int *argc) {
  *argc = process_argc;
  return process_argv;
}

bool graft_start(graft_module *module, int argc, char **argv, graft_error **error) {
  error_reset(error);
  if (!module)
    return error_set(error, GRAFT_ERROR_USAGE, "graft_start needs a module, and got NULL");
  if (atomic_exchange(&module->is_started, true))
    return error_set(error, GRAFT_ERROR_USAGE, "%s has been started already", module->name);
  bool has_started =
      !module->backend->start ||
      module->backend->start(module, argv ? argc : process_argc, argv ? argv : process_argv, error);
  if (!has_started)
    module->is_started = false;
  return has_started;
}

void *graft_module_entry(const graft_module *module) {
  return module ? (void *)(uintptr_t)module->entry : NULL;
}

const char *graft_module_name(const graft_module *module) {
  return module->name;
}
