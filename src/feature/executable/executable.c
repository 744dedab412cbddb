/* Executable mode: the hooks by which a link with GRAFT_LINK_AS_EXECUTABLE gets the rights that the
 * dynamic loader gives to an executable. state.h lists the other files. */
#include "feature/executable/state.h"

struct executable *executable_of(graft_link *link) {
  graft_error **error = &link->link.graph.error;
  struct executable *executable = feature_state(&link->features, &executable_feature);
  if (executable)
    return executable;
  executable = heap_alloc(&link->session->heap, sizeof *executable, error);
  if (executable)
    *executable = (struct executable){.arena = {.heap = &link->session->heap, .error = error},
                                      .deferred.patches.arena = &executable->arena,
                                      .deferred.ifuncs.patches.arena = &executable->arena,
                                      .publishing = PTHREAD_MUTEX_INITIALIZER};
  feature_attach(&link->features, &executable_feature, executable);
  return executable;
}

static void executable_free(struct executable *executable) {
  if (!executable)
    return;
  struct heap *heap = executable->arena.heap;
  arena_free(&executable->arena);
  heap_free(heap, executable, sizeof *executable);
}

static bool find_shim(struct import *import) {
  if (strcmp(import->name.text, "dlopen") != 0)
    return false;
  import->address = (uintptr_t)executable_dlopen;
  import->handle_argument = 3;
  return true;
}

static void end_link(graft_link *link) {
  executable_free(feature_state(&link->features, &executable_feature));
}

static void destroy(graft_module *module) {
  executable_free(executable_in(module));
}

const struct feature executable_feature = {
    .name = "executable mode",
    .link_flags = GRAFT_LINK_AS_EXECUTABLE,
    .open_library = executable_open_library,
    .end_link = end_link,
    .run = executable_link,
    .claim_import = executable_claim_ifunc,
    .find_shim = find_shim,
    .share_thread_locals = executable_share_thread_locals,
    .destroy = destroy,
    .start = executable_take_over,
    .construct_libraries = executable_construct_libraries,
    .adjust_dlsym = executable_adjust_dlsym,
};
