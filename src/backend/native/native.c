#include "backend/native/native.h"

#include "backend/native/dladdr_shims.h"
#include "backend/native/libgcc.h"
#include "backend/native/search_order.h"
#include "backend/native/startup_tables.h"
#include "backend/native/thread_destructors.h"
#include "backend/native/thread_locals.h"
#include "graph/describe.h"
#include "session/dependencies.h"
#include "session/scope.h"

/* ---- Linking ---- */

static struct native_module *ensure_state(graft_module *module, graft_error **error) {
  if (module->state)
    return module->state;
  struct native_module *state = heap_alloc_zeroed(&module->session->heap, sizeof *state, error);
  if (state)
    list_init(&state->thread_destructors);
  return module->state = state;
}

struct native_module *native_module_for(graft_link *link) {
  return ensure_state(link->module, &link->link.graph.error);
}

/* No free addresses let every 32-bit field reach its target. Names the edge that sets the upper
 * bound and, if the two bounds cannot both hold, the edge that sets the lower one. */
__attribute__((noinline)) static bool explain_placement(graft_graph *graph,
                                                        const struct reach *reach) {
  graft_error_free(graph->error);
  graph->error = NULL;
  if (reach->lowest < reach->highest || !reach->lowest)
    return fail_out_of_reach(graph, reach->highest_edge, "no addresses near enough are free");
  const struct edge_kind *kinds = graph->arch->edge_kinds;
  uint64_t span = (uint64_t)1 << (kinds[edge_at(graph, reach->lowest_edge)->kind].bits - 1);
  fail_at_distance(graph, reach->lowest_edge, reach->lowest - reach->highest + span);
  error_hint(&graph->error, "the module cannot move closer: ");
  const struct edge *edge = edge_at(graph, reach->highest_edge);
  graph_append_place(graph, reach->highest_edge.block, edge->offset);
  error_append(&graph->error, " must reach '%s' (%s)", graph_symbol_label(graph, edge->target),
               edge_label(graph, reach->highest_edge));
  /* The usual cause is a copy relocation, which moved one of the two symbols into the host's
   * executable, far from the library that still holds the other. */
  if (kinds[edge->kind].formula != FORMULA_ADDRESS)
    error_hint(&graph->error, "if the host uses one of those too, compiling the host with -fPIC "
                              "may keep them together");
  return false;
}

/* Whether the segments are mostly padding and zero fill. Those can spread a few bytes of content
 * over gigabytes, and touching all of those pages would commit that much memory. */
static bool is_sparse(const graft_graph *graph, const struct segment *segments) {
  enum {
    HARMLESS_BYTES = 16 << 20
  };
  uint64_t span = segments[GRAFT_CODE].size + segments[GRAFT_CONSTANTS].size +
                  segments[GRAFT_DATA].content_size;
  for (size_t i = 0; i < POOL_COUNT; i++)
    span += segments[i].alignment;
  if (LIKELY(span <= HARMLESS_BYTES))
    return false;
  uint64_t content = 0;
  VECTOR_FOR_EACH (object, &graph->objects)
    content += object->bytes.size;
  return span > 2 * content;
}

static bool allocate(void *context, graft_graph *graph, struct layout *layout) {
  graft_link *link = context;
  const struct reach *reach = &layout->lowering->reach;
  if (UNLIKELY(!thread_locals_allocate(link, layout)))
    return false;
  struct memory_request request = {
      .segments = layout->segments,
      .far_size = layout->far_size,
      .lowest = reach->lowest,
      .highest = reach->highest,
      .fde_count = layout->fde_count,
      .is_sparse = is_sparse(graph, layout->segments),
      .is_contiguous = layout->lowering->needs_adjacent_segments,
      .is_alone = link->link.flags & GRAFT_LINK_AS_EXECUTABLE,
      .owner = link->module,
      .workers = graph->workers,
      .spare_pages = &link->link.spare_pages,
  };
  if (LIKELY(memory_allocate(&link->session->memory, &request, &link->module->allocation,
                             &graph->error))) {
    link_free_spare_pages(&link->link);
    dladdr_shims_place(link);
    return true;
  }
  bool is_constrained = reach->highest != UINT64_MAX;
  return is_constrained && graft_error_kind_of(graph->error) == GRAFT_ERROR_OUT_OF_REACH &&
         explain_placement(graph, reach);
}

static bool keep_startup(graft_link *link) {
  graft_graph *graph = &link->link.graph;
  graft_symbol dso_handle = link->link.dso_handle;
  if (LIKELY(dso_handle == GRAFT_NONE) && !native_is_program(link->module) &&
      LIKELY(!startup_is_needed(graph)))
    return true;
  struct native_module *state = native_module_for(link);
  if (!state)
    return false;
  startup_describe(&state->startup, graph);
  /* Unloading calls __cxa_finalize only with a handle that the C library may have been given,
   * because that call searches every exit handler. */
  if (dso_handle != GRAFT_NONE && link->link.is_dso_handle_shared)
    state->startup.dso_handle = (void *)(uintptr_t)graph->addresses[dso_handle];
  return true;
}

bool native_bind_dso_handle(graft_link *link) {
  if (LIKELY(!link->session->has_dso_handle))
    return true;
  graft_graph *graph = &link->link.graph;
  struct import import = {name_of("__dso_handle"),
                          .symbol = graph_find_global(graph, "__dso_handle")};
  /* An archive member that is read later, for a fallback or a pass, may be the first to refer to
   * __dso_handle. So add a weak reference now. */
  if (import.symbol == GRAFT_NONE && (link->fallbacks.count || link->link.passes.count))
    import.symbol = graph_add_global(
        graph, (struct symbol){import.name.text, .flags = GRAFT_SYMBOL_WEAK}, GRAFT_NONE);
  if (import.symbol == GRAFT_NONE ||
      graph->symbols.items[import.symbol].kind != GRAFT_SYMBOL_UNDEFINED)
    return !graph->error;
  graft_module *provider;
  return scope_find(link->module, &import, &provider, &graph->error) &&
         (!import.found || link_bind(&link->link, &import));
}

static bool run_link(graft_link *link) {
  if (link->is_paused)
    return native_resume(link);
  if (UNLIKELY(!native_begin(link)) || !native_bind_dso_handle(link))
    return false;
  struct target *target = &native_link_of(link)->target;
  FOR_EACH_FEATURE_WITH (run, feature, &link->features)
    return feature->run(link, target);
  return link_run(&link->link, target);
}

static bool native_accepts(const graft_link *link) {
  return link->link.graph.arch == host_arch;
}

bool native_begin(graft_link *link) {
  link->link.open_fallback = libgcc_open_fallback;
  struct native_link *native = arena_alloc(&link->arena, sizeof *native);
  if (!native)
    return false;
  *link_backend_state(link, &native_backend) = native;
  *native = (struct native_link){0};
  native->target = (struct target){
      .context = link,
      .import = native_import,
      .allocate = allocate,
      .place_thread_data = thread_locals_place,
      .handle_value = (uintptr_t)link->module,
  };
  return true;
}

static bool native_link(graft_link *link) {
  graft_module *module = link->module;
  graft_graph *graph = &link->link.graph;
  return LIKELY(run_link(link)) && thread_locals_check_image(link) &&
         memory_seal(&link->session->memory, &module->allocation, &graph->error) &&
         memory_add_unwind(&module->allocation, link->link.layout.unwind_entries,
                           link->link.layout.fde_count, graph->arena) &&
         keep_startup(link);
}

/* ---- Starting and ending ---- */

/* An ifunc's slot holds its resolver, and afterwards the resolver's result. Each slot is removed
 * from `ifunc_slots` once it is resolved, so that a retried graft_start does not call the result as
 * a resolver. */
static bool resolve_ifuncs(graft_module *module, graft_error **error) {
  struct table *slots = &native_module_of(module)->startup.ifunc_slots;
  for (; slots->size >= sizeof(uint64_t); slots->size -= sizeof(uint64_t)) {
    struct startup one = {.ifunc_slots = {slots->address, sizeof(uint64_t)}};
    if (!startup_resolve_ifuncs(&one, &module->session->memory, &module->allocation, error))
      return false;
    slots->address += sizeof(uint64_t);
  }
  return true;
}

/* Arranges for the module's destructors to run when `owner` is unloaded. If `owner` is the
 * process's program, it is never unloaded, so they are registered with libc to run at exit. */
static bool register_destructors(graft_module *module, graft_module *owner, graft_error **error) {
  struct exit_handlers *handlers =
      native_is_program(owner) ? NULL : &native_module_of(owner)->exit_handlers;
  return startup_register_destructors(&native_module_of(module)->startup, handlers, error);
}

static bool check_providers_finished(graft_module *module, graft_error **error) {
  const struct startup *startup = &native_module_of(module)->startup;
  if (!(startup->ifunc_slots.size | startup->preinit_array.size | startup->init |
        startup->init_array.size | startup->fini_array.size | startup->fini))
    return true;
  session_lock(module->session);
  bool are_finished = dependencies_check_finished(module, error);
  session_unlock(module->session);
  return are_finished;
}

/* The steps of starting that must not be repeated if a later one fails. */
enum start_step {
  FEATURES_STARTED = 1,
  LIBRARIES_CONSTRUCTED,
};

__attribute__((noinline)) static bool run_startup(graft_module *module, int argc, char **argv,
                                                  graft_error **error) {
  struct native_module *state = module->state;
  if (!check_providers_finished(module, error))
    return false;
  FOR_EACH_FEATURE_WITH (note_arguments, feature, &module->features)
    if (!feature->note_arguments(module, argc, argv, error))
      return false;
  if (state->start_steps_done < FEATURES_STARTED) {
    FOR_EACH_FEATURE_WITH (start, feature, &module->features)
      if (!feature->start(module, error))
        return false;
    state->start_steps_done = FEATURES_STARTED;
  }
  if (!resolve_ifuncs(module, error))
    return false;
  /* A program's libraries start before it and end after it, but its .preinit_array comes first. */
  if (native_is_program(module) && state->start_steps_done < LIBRARIES_CONSTRUCTED) {
    startup_run_preinit(&state->startup, argc, argv);
    FOR_EACH_FEATURE_WITH (construct_libraries, feature, &module->features)
      feature->construct_libraries(module, argc, argv);
    state->start_steps_done = LIBRARIES_CONSTRUCTED;
  }
  if (!register_destructors(module, module, error))
    return false;
  if (!native_is_program(module))
    startup_run_preinit(&state->startup, argc, argv);
  startup_run_constructors(&state->startup, argc, argv);
  return true;
}

static bool native_start(graft_module *module, int argc, char **argv, graft_error **error) {
  return LIKELY(!module->state) || run_startup(module, argc, argv, error);
}

bool native_prepare_start(graft_module *module, graft_module *owner, graft_error **error) {
  return !module->state ||
         (resolve_ifuncs(module, error) && register_destructors(module, owner, error));
}

void native_construct(graft_module *module, int argc, char **argv) {
  const struct native_module *state = module->state;
  if (!state)
    return;
  startup_run_preinit(&state->startup, argc, argv);
  startup_run_constructors(&state->startup, argc, argv);
}

bool graft_module_add_destructor(graft_module *module, void (*destructor)(void *), void *argument,
                                 graft_error **error) {
  error_reset(error);
  if (!module || !destructor || module->backend != &native_backend)
    return error_set(error, GRAFT_ERROR_USAGE,
                     "a destructor needs a function, and a module of native code");
  session_lock(module->session);
  struct native_module *state = ensure_state(module, error);
  session_unlock(module->session);
  return state &&
         (exit_handlers_add(&state->exit_handlers, destructor, argument) || error_no_memory(error));
}

static void native_unload(graft_module *module) {
  if (UNLIKELY(module->state))
    thread_destructors_run(module);
}

/* As at exit, the calling thread's thread-local destructors run before those of static objects. A
 * static object's destructor may construct another thread-local, so this repeats until none is
 * left. */
static bool native_finalize(graft_module *module) {
  struct native_module *state = module->state;
  if (!state)
    return false;
  bool has_run = thread_destructors_run(module);
  has_run |= state->exit_handlers.newest != NULL;
  do
    startup_finalize(&state->startup, &state->exit_handlers);
  while (thread_destructors_run(module));
  return has_run;
}

static void native_destroy(graft_module *module) {
  struct native_module *state = module->state;
  if (LIKELY(!state))
    return;
  /* A static object's destructor may construct a thread-local, whose destructor holds the module
   * and releases it. This hold keeps that release from destroying the module a second time. */
  module_hold(module);
  native_finalize(module);
  thread_locals_free(module);
  heap_free(&module->session->heap, state, sizeof *state);
  module->state = NULL;
}

static void *native_pointer_to(const graft_module *module, const struct export *entry) {
  if (entry->flags & GRAFT_SYMBOL_THREAD_LOCAL)
    return thread_locals_address(module, entry->address);
  return (void *)(uintptr_t)entry->address;
}

/* A symbol's size comes unchecked from its object, so it may extend past the code segment. */
static bool native_is_machine_code(const graft_link *link, const struct export *function) {
  const struct segment *code = &link->link.layout.segments[GRAFT_CODE];
  return range_fits(function->address - code->address, function->size, code->size);
}

const struct backend native_backend = {
    .accepts = native_accepts,
    .link = native_link,
    .start = native_start,
    .unload = native_unload,
    .finalize = native_finalize,
    .destroy = native_destroy,
    .pointer_to = native_pointer_to,
    .is_machine_code = native_is_machine_code,
    .runs_in_place = true,
    .uses_libraries = true,
    .session_state_size = sizeof(struct native_session),
    .end_session = thread_locals_forget,
};
