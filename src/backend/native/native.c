/* The backend for code that runs on this process's own processor. */
#include "backend/native/dladdr_shims.h"
#include "backend/native/shims.h"
#include "backend/native/thread_destructors.h"
#include "backend/native/thread_locals.h"
#include "feature/darwin_abi/darwin.h"
#include "feature/executable/executable.h"
#include "feature/reload/reload.h"
#include "graph/describe.h"
#include "runtime/libraries.h"
#include "runtime/memory/unwind.h"
#include "runtime/startup.h"
#include "session/scope.h"

/* Only for a module that has something to run, or to be finalised. */
struct native_state {
  struct startup startup;
};

/* The order is the dynamic loader's: where the process has a definition, such as its own copy of
 * `stdout` or its own malloc, the link's libraries are using that one too. */
static bool find_outside_session(const graft_link *link, struct import *import) {
  bool may_use_process = !(link->session->options.flags & GRAFT_SESSION_NO_PROCESS_SYMBOLS);
  bool is_executable = link->link.flags & GRAFT_LINK_AS_EXECUTABLE;
  /* A hidden reference that may stay null is not for a library to answer. */
  if ((import->flags & GRAFT_SYMBOL_WEAK) && (import->flags & GRAFT_SYMBOL_HIDDEN))
    return false;
  /* An executable's libraries come before libc, which natively is the last on the line. */
  for (uint32_t i = 0; is_executable && i < link->link.inputs.count; i++) {
    void *library = link->link.inputs.items[i].library;
    if (library && library_defines(library, import->name.text))
      return library_find(library, import->name, &import->address);
  }
  /* The session's memory of an answer would only last until the executable takes over. */
  if (may_use_process &&
      (is_executable ? library_find(NULL, import->name, &import->address)
                     : scope_find_in_process(link->session, import->name, &import->address)))
    return true;
  VECTOR_FOR_EACH (library, &link->libraries)
    if (library_find(*library, import->name, &import->address))
      return true;
  /* A fallback may be the host's choice of libgcc. */
  return may_use_process && link->fallbacks_used == link->fallbacks.count &&
         !(import->flags & GRAFT_SYMBOL_WEAK) &&
         library_find_compiler_helper(import->name, &import->address);
}

static bool find_by_name(const graft_link *link, struct import *import) {
  return shims_find(link, import) || find_outside_session(link, import);
}

static bool follow_binding(const graft_link *link, struct darwin_binding binding,
                           struct import *import) {
  if (binding.shim) {
    import->address = (uintptr_t)binding.shim;
    return true;
  }
  struct name own_name = import->name;
  import->name = name_of(binding.host_name);
  bool is_found = find_by_name(link, import);
  import->name = own_name;
  return is_found;
}

static bool is_in_named_library(const graft_link *link, struct import *import) {
  VECTOR_FOR_EACH (input, &link->link.inputs)
    if (input->library && library_find(input->library, import->name, &import->address) &&
        !darwin_is_in_glibc(import->address))
      return true;
  return false;
}

/* Code built for macOS gets glibc through the table alone, and other libraries by name. */
static bool find_under_abi(const graft_link *link, struct import *import) {
  struct darwin_binding binding;
  if (import->flags & SYMBOL_DARWIN) {
    bool may_use_process = !(link->session->options.flags & GRAFT_SESSION_NO_PROCESS_SYMBOLS);
    if (darwin_find(import->name, &binding) && (may_use_process || !binding.shim))
      return follow_binding(link, binding, import);
    if (darwin_libc_has(import->name.text))
      return is_in_named_library(link, import);
    if (find_by_name(link, import))
      return !darwin_is_in_glibc(import->address);
  } else if (find_by_name(link, import)) {
    return true;
  }
  return link->link.graph.has_macho && darwin_find_compiler_support(import->name.text, &binding) &&
         follow_binding(link, binding, import);
}

/* These look in a table that only an executable's or a library's start-up code can register. */
static bool check_transactions(graft_graph *graph, const struct import *import) {
  if (!after_prefix(import->name.text, "_ITM_getTMClone"))
    return true;
  error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
            "'%s': graft does not support indirect calls in transactions (-fgnu-tm)",
            import->name.text);
  return error_hint(&graph->error, "call the function directly, or put it in a shared library");
}

/* Natively every program and library has its own, from libgcc.a, so all code expects it nearby. */
static bool copy_cpu_model(graft_graph *graph, struct import *import) {
  enum {
    CPU_MODEL_BYTES = 16
  };
  graft_block block = graph_add_block(
      graph, SECTION_RODATA, (const uint8_t *)(uintptr_t)import->address, CPU_MODEL_BYTES, 2);
  graft_symbol copy = block == GRAFT_NONE ? GRAFT_NONE : graph_add_anonymous(graph, block, 0);
  if (copy == GRAFT_NONE)
    return false;
  graph_define_at(graph, import->symbol, copy);
  graph->symbols.items[import->symbol].flags |= SYMBOL_SYNTHETIC;
  import->found = false;
  return true;
}

static bool import_symbol(void *context, graft_graph *graph, struct import *import) {
  graft_link *link = context;
  graft_module *provider = NULL;
  if (link->plan && reload_import(link, import))
    return true;
  if (import->flags & GRAFT_SYMBOL_THREAD_LOCAL)
    return thread_locals_import(link, import);
  if (shims_find_for_thread_locals(import))
    return true;
  if (!import->is_retry && !scope_find(link->module, import, &provider, &graph->error))
    return false;
  if (!import->found)
    import->found = find_under_abi(link, import);
  if (!import->found)
    dladdr_shims_define(link, import);
  else if (import->name.length == strlen("__cpu_model") &&
           !strcmp(import->name.text, "__cpu_model"))
    return copy_cpu_model(graph, import);
  return check_transactions(graph, import);
}

/* Blames the edge whose need is hardest to meet, and shows the other if two conflict. */
static bool explain_placement(graft_graph *graph, const struct reach *reach) {
  graft_error_free(graph->error);
  graph->error = NULL;
  if (reach->lowest < reach->highest || !reach->lowest)
    return fail_out_of_reach(graph, reach->highest_edge, "no addresses near enough are free");
  fail_at_distance(graph, reach->lowest_edge, reach->lowest - reach->highest + ((uint64_t)1 << 31));
  error_hint(&graph->error, "the module cannot move closer: ");
  const struct edge *edge = edge_at(graph, reach->highest_edge);
  graph_append_place(graph, reach->highest_edge.block, edge->offset);
  error_append(&graph->error, " must reach '%s' (%s)", graph_symbol_label(graph, edge->target),
               edge_label(graph, reach->highest_edge));
  /* The usual cause is a copy relocation, which took one of them into the host's executable. */
  if (edge->kind == GRAFT_EDGE_DELTA32)
    error_hint(&graph->error, "if the host uses one of those too, compiling the host with -fPIC "
                              "may keep them together");
  return false;
}

/* Alignments and zero fill can spread a few bytes over gigabytes, which must stay untouched. */
static bool is_sparse(const graft_graph *graph, const struct segment *segments) {
  enum {
    HARMLESS_BYTES = 16 << 20
  };
  uint64_t span = segments[GRAFT_CODE].size + segments[GRAFT_CONSTANTS].size +
                  segments[GRAFT_DATA].content_size;
  for (size_t i = 0; i < POOL_COUNT; i++)
    span += segments[i].alignment;
  if (span <= HARMLESS_BYTES)
    return false;
  uint64_t content = 0;
  VECTOR_FOR_EACH (object, &graph->objects)
    content += object->bytes.size;
  return span > 2 * content;
}

static bool allocate(void *context, graft_graph *graph, struct layout *layout) {
  graft_link *link = context;
  const struct reach *reach = &layout->lowering->reach;
  if (!thread_locals_allocate(link, layout))
    return false;
  struct memory_request request = {
      .segments = layout->segments,
      .far_size = layout->far_size,
      .lowest = reach->lowest,
      .highest = reach->highest,
      .fde_count = layout->fde_count,
      .is_sparse = is_sparse(graph, layout->segments),
      .is_alone = link->link.flags & GRAFT_LINK_AS_EXECUTABLE,
      .owner = link->module,
  };
  if (memory_allocate(&link->session->memory, &request, &link->module->allocation, &graph->error)) {
    if (link->uses_own_header)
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
  if (dso_handle == GRAFT_NONE && !link->module->executable && !startup_is_needed(graph))
    return true;
  struct native_state *state =
      heap_alloc_zeroed(&link->session->heap, sizeof *state, &graph->error);
  if (!state)
    return false;
  link->module->state = state;
  startup_describe(&state->startup, graph);
  if (dso_handle != GRAFT_NONE)
    state->startup.dso_handle = (void *)(uintptr_t)graph->addresses[dso_handle];
  return true;
}

static bool native_link(graft_link *link) {
  graft_module *module = link->module;
  graft_graph *graph = &link->link.graph;
  struct target target = {
      .context = link,
      .import = import_symbol,
      .allocate = allocate,
      .place_thread_data = thread_locals_place,
      .open_fallback = inputs_open_fallback,
      .handle_value = (uintptr_t)module,
  };
  bool is_executable = link->link.flags & GRAFT_LINK_AS_EXECUTABLE;
  return (is_executable ? executable_link(link, &target) : link_run(&link->link, &target)) &&
         thread_locals_check_image(link) &&
         memory_seal(&link->session->memory, &module->allocation, &graph->error) &&
         unwind_register(graph, &link->link.layout, &module->allocation) && keep_startup(link);
}

static bool native_start(graft_module *module, int argc, char **argv, graft_error **error) {
  struct native_state *state = module->state;
  if (!state)
    return true;
  if ((module->executable && !executable_take_over(module, error)) ||
      !startup_resolve_ifuncs(&state->startup, &module->session->memory, &module->allocation,
                              error))
    return false;
  /* Libraries start before the program and end after it, but its .preinit_array comes first. */
  if (module->executable) {
    startup_run_preinit(&state->startup, argc, argv);
    executable_construct_libraries(module, argc, argv);
  }
  if (!startup_register_destructors(&state->startup,
                                    module->executable ? NULL : &module->exit_handlers, error))
    return false;
  if (!module->executable)
    startup_run_preinit(&state->startup, argc, argv);
  startup_run_constructors(&state->startup, argc, argv);
  return true;
}

bool native_prepare_start(graft_module *module, graft_module *owner, graft_error **error) {
  struct native_state *state = module->state;
  struct exit_handlers *handlers = owner->executable ? NULL : &owner->exit_handlers;
  return !state || (startup_resolve_ifuncs(&state->startup, &module->session->memory,
                                           &module->allocation, error) &&
                    startup_register_destructors(&state->startup, handlers, error));
}

void native_construct(graft_module *module) {
  static char *no_arguments[] = {"", NULL};
  const struct native_state *state = module->state;
  if (!state)
    return;
  startup_run_preinit(&state->startup, 1, no_arguments);
  startup_run_constructors(&state->startup, 1, no_arguments);
}

static void native_unload(graft_module *module) {
  thread_destructors_run(module);
}

static void native_destroy(graft_module *module) {
  struct native_state *state = module->state;
  if (state) {
    /* A static object's destructor may construct a thread-local, which holds and releases. */
    module_hold(module);
    do
      startup_finalize(&state->startup, &module->exit_handlers);
    while (thread_destructors_run(module));
    heap_free(&module->session->heap, state, sizeof *state);
  }
  thread_locals_free(module);
  executable_free(module->executable);
}

static void *native_pointer_to(const graft_module *module, const struct export *entry) {
  if (entry->flags & GRAFT_SYMBOL_THREAD_LOCAL)
    return thread_locals_address(module, entry->address);
  return (void *)(uintptr_t)entry->address;
}

const struct backend native_backend = {
    .link = native_link,
    .start = native_start,
    .unload = native_unload,
    .destroy = native_destroy,
    .pointer_to = native_pointer_to,
};
