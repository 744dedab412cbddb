/* The public calls of a link, from graft_link_new to graft_link_finish, which makes the module. */
#include "base/options.h"
#include "base/parallel.h"
#include "link/stopwatch.h"
#include "os/host.h"
#include "os/pages.h"
#include "os/thread.h"
#include "session/host_errors.h"
#include "session/object_map.h"
#include "session/prefetch.h"
#include "session/session.h"

static bool copy_name(graft_link *link, const char *name, const char **copy) {
  *copy = UNLIKELY(name) ? arena_string(&link->arena, name, strlen(name)) : NULL;
  return *copy || !name;
}

static bool choose_features(graft_link *link, uint64_t flags) {
  link->features = (struct feature_set){link->session->feature_members, link->feature_states};
  if (LIKELY(!flags && link->session_flags == link->session->options.flags))
    return true;
  return features_select(link->session_flags, flags, &link->features.members,
                         &link->link.graph.error);
}

static bool set_up(graft_link *link, const graft_link_options *options) {
  link->session_flags = link->session->options.flags | link->session->later_flags;
  link->keeps_local_names = link->session_flags & GRAFT_SESSION_KEEP_LOCAL_NAMES;
  if (UNLIKELY(!link_init(&link->link, &link->arena, options->flags)) ||
      !choose_features(link, options->flags) || !copy_name(link, options->name, &link->name) ||
      !copy_name(link, options->entry, &link->entry_name))
    return false;
  link->link.context = link;
  link->link.read_file = inputs_read_member;
  link->link.open_fallback = inputs_open_fallback;
  if (UNLIKELY(link->entry_name))
    link->entry = link_add_root(&link->link, link->entry_name);
  return !link->link.graph.error;
}

graft_link *graft_link_new(graft_session *session, const graft_link_options *options,
                           graft_error **error) {
  const uint64_t known_flags = GRAFT_LINK_PUBLISH | GRAFT_LINK_GC_SECTIONS |
                               GRAFT_LINK_DEFER_START | GRAFT_LINK_ALLOW_EXEC_STACK |
                               GRAFT_LINK_AS_EXECUTABLE | GRAFT_LINK_RELOADABLE |
                               GRAFT_LINK_OVERRIDE | GRAFT_LINK_SHARE_WEAK;
  error_reset(error);
  if (!session) {
    error_set(error, GRAFT_ERROR_USAGE, "a link needs a session, and got NULL");
    return NULL;
  }
  graft_link_options ours = {0};
  if (options && (!options_read(&ours, sizeof ours, options, "graft_link_options", error) ||
                  !options_check_flags(ours.flags, known_flags, "graft_link_flag", error)))
    return NULL;
  if (UNLIKELY(ours.flags & GRAFT_LINK_OVERRIDE))
    ours.flags |= GRAFT_LINK_PUBLISH;
  bool is_cold;
  struct arena arena = scratch_take(&session->scratch, &session->heap, &is_cold);
  if (LIKELY(is_cold))
    prefetch_for_link(session);
  arena.error = error;
  graft_link *link = arena_alloc(&arena, sizeof *link);
  if (!link) {
    scratch_return(&session->scratch, arena);
    return NULL;
  }
  *link = (graft_link){.arena = arena, .session = session, .entry = GRAFT_NONE};
  link->link.graph.is_cold = is_cold;
  if (LIKELY(set_up(link, &ours)))
    return link;
  graft_link_finish(link, error);
  return NULL;
}

bool graft_link_add_root(graft_link *link, const char *symbol) {
  const char *name;
  if (!link)
    return false;
  if (!symbol)
    return error_set(&link->link.graph.error, GRAFT_ERROR_USAGE, "a root needs a name");
  if (link->is_paused)
    return error_set(&link->link.graph.error, GRAFT_ERROR_USAGE,
                     "a root must be added before the link is read");
  return !link->link.graph.error && copy_name(link, symbol, &name) &&
         link_add_root(&link->link, name) != GRAFT_NONE;
}

bool graft_link_add_pass(graft_link *link, graft_pass_point point, graft_pass pass, void *context) {
  if (!link)
    return false;
  if (!pass || (unsigned)point > GRAFT_POST_FIXUP)
    return error_set(&link->link.graph.error, GRAFT_ERROR_USAGE,
                     "a pass needs a function and one of the five pass points");
  if (link->is_paused && (int)point < link->link.graph.stage)
    return error_set(&link->link.graph.error, GRAFT_ERROR_USAGE,
                     "the link is past that pass point");
  return link_forbid_shortcuts(&link->link) &&
         VECTOR_PUSH(&link->arena, &link->link.passes, (struct pass){point, pass, context});
}

bool graft_link_record_stats(graft_link *link, graft_link_stats *stats) {
  if (!link)
    return false;
  if (!stats || link->module)
    return error_set(&link->link.graph.error, GRAFT_ERROR_USAGE,
                     "statistics need a place to go, and a link that is not running");
  struct stopwatch stopwatch = {.hosts_stats = stats};
  link->link.stopwatch = arena_copy(&link->arena, &stopwatch, sizeof stopwatch);
  return link->link.stopwatch && link_forbid_shortcuts(&link->link);
}

bool graft_link_use_threads(graft_link *link, const graft_thread_options *options) {
  enum {
    MOST_BY_DEFAULT = 16 /* beyond which the serial steps take nearly all of the time */
  };
  graft_thread_options ours;
  if (!link)
    return false;
  graft_graph *graph = &link->link.graph;
  if (link->module)
    return error_set(&graph->error, GRAFT_ERROR_USAGE,
                     "threads must be allowed before the link is read");
  if (!options_read(&ours, sizeof ours, options, "graft_thread_options", &graph->error))
    return false;
  uint64_t threads = ours.threads ? min_u64(ours.threads, MOST_THREADS)
                                  : min_u64(usable_processors(), MOST_BY_DEFAULT);
  struct workers workers = {(unsigned)threads, ours.submit, ours.context};
  /* Their scratch memory could make a link fail that fits the limit on one thread. */
  bool is_useful = threads > 1 && !link->session->heap.limit;
  link->link.allowed_workers =
      is_useful ? arena_copy(&link->arena, &workers, sizeof workers) : NULL;
  return !graph->error;
}

bool graft_link_fail(graft_link *link, graft_error_kind kind, const char *message) {
  if (link)
    fail_with_lines(&link->link.graph.error, kind ? kind : GRAFT_ERROR_UNDEFINED,
                    message ? message : "the host failed the link");
  return false;
}

graft_graph *graft_link_graph(graft_link *link) {
  if (!link)
    return NULL;
  link_forbid_shortcuts(&link->link); /* a failure stays in the graph, and fails the link */
  return &link->link.graph;
}

void graft_link_cancel(graft_link *link) {
  if (!link)
    return;
  FOR_EACH_FEATURE_WITH (end_link, feature, &link->features)
    feature->end_link(link);
  if (UNLIKELY(link->module))
    module_discard(link->module);
  inputs_close(link);
  link_free_spare_pages(&link->link);
  graft_error_free(link->link.graph.error);
  scratch_return(&link->session->scratch, link->arena);
}

static bool prepare_module(graft_link *link) {
  if (LIKELY(!link->name))
    link->name = LIKELY(link->link.inputs.count) ? link->link.inputs.items[0].name : "<graph>";
  link->module = module_new(link->session, link->name, &link->link.graph.error);
  if (!link->module || (UNLIKELY(link->features.members) &&
                        !module_add_feature_states(link->module, &link->link.graph.error)))
    return false;
  FOR_EACH_FEATURE_WITH (prepare, feature, &link->features)
    if (!feature->prepare(link))
      return false;
  link->module->flags = (uint32_t)link->link.flags;
  return true;
}

static bool choose_backend(graft_link *link) {
  for (size_t i = 0; !link->backend && backends[i]; i++)
    if (backends[i]->accepts && backends[i]->accepts(link))
      link->backend = backends[i];
  link->module->backend = link->backend;
  if (link->backend)
    return true;
  graft_graph *graph = &link->link.graph;
  error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
            "%s: is for the wrong machine: %s code cannot run in this %s process",
            graph->objects.count ? graph->objects.items[0].name : link->name, graph->arch->name,
            host_arch->name);
  return error_hint(&graph->error, "link it as an image (graft link --base)");
}

/* The edges are a large link's biggest array, and it is about to reach its peak of memory. */
static void discard_edges(graft_link *link) {
  graft_graph *graph = &link->link.graph;
  size_t bytes = graph->edges.count * sizeof(struct edge);
  if (LIKELY(bytes < 4 * (size_t)HUGE_PAGE_BYTES) || link->session->heap.allocate)
    return;
  FOR_EACH_FEATURE_WITH (linked, feature, &link->features)
    return;
  FOR_EACH_FEATURE_WITH (commit, feature, &link->features)
    return;
  pages_advise(graph->edges.items, bytes, PAGES_DISCARD);
}

/* Copies what must outlive the link into its module. */
static bool complete_module(graft_link *link) {
  graft_graph *graph = &link->link.graph;
  graft_module *module = link->module;
  if (!inputs_keep_libraries(link))
    return false;
  if (UNLIKELY(link->entry != GRAFT_NONE))
    module->entry = graph->addresses[link->entry];
  discard_edges(link);
  module->exports = exports_build(graph, &link->session->exports_heap, link->keeps_local_names);
  if (!module->exports)
    return false;
  if (link->keeps_local_names) {
    module->object_map = object_map_build(graph, &link->session->heap);
    if (!module->object_map)
      return false;
  }
  FOR_EACH_FEATURE_WITH (linked, feature, &link->features)
    if (!feature->linked(link))
      return false;
  return true;
}

static bool commit(graft_link *link) {
  FOR_EACH_FEATURE_WITH (commit, feature, &link->features)
    return feature->commit(link);
  return module_commit(link->module, &link->link.graph.error);
}

bool link_begin(graft_link *link) {
  link->link.takes_spare_pages = !link->backend; /* so it is probably native */
  return prepare_module(link) &&
         (LIKELY(!link->features.members) || link_forbid_shortcuts(&link->link)) &&
         TIMED(&link->link, read_ns, link_read(&link->link)) && choose_backend(link);
}

static bool make_module(graft_link *link) {
  /* clang-format off */
  return (UNLIKELY(link->is_paused) || link_begin(link)) &&
         LIKELY(link->backend->link(link)) &&
         LIKELY(complete_module(link)) &&
         commit(link);
  /* clang-format on */
}

graft_module *graft_link_finish(graft_link *link, graft_error **error) {
  /* Without a link, *error still says why graft_link_new failed. */
  if (!link)
    return NULL;
  error_reset(error);
  graft_graph *graph = &link->link.graph;
  graft_module *module = NULL;
  bool must_start = !(link->link.flags & GRAFT_LINK_DEFER_START);
  if (UNLIKELY(link->link.stopwatch))
    stopwatch_start(link->link.stopwatch);
  if (LIKELY(!graph->error) && TIMED(&link->link, finish_ns, make_module(link))) {
    if (UNLIKELY(link->link.stopwatch))
      stopwatch_report(&link->link);
    if (LIKELY(graph->is_cold))
      prefetch_remember(link->module);
    module = link->module;
    link->module = NULL;
  } else {
    error_move(error, graph->error);
    graph->error = NULL;
  }
  graft_link_cancel(link);
  if (!module)
    return NULL;
  if (must_start && !graft_start(module, 0, NULL, error)) {
    module_discard(module);
    return NULL;
  }
  atomic_store_explicit(&module->is_linked, true, memory_order_release);
  return module;
}

graft_module *graft_load(graft_session *session, const char *name, const void *bytes, size_t size,
                         graft_error **error) {
  graft_link *link = graft_link_new(session, NULL, error);
  graft_link_add(link, name, bytes, size, 0);
  return graft_link_finish(link, error);
}
