/* The calls of <graft/staged.h>: a native link that pauses after reading and after placing.
 *
 * Binding writes straight into the graph, so the usual search passes the symbol over. An import
 * that is still unbound when the link is placed gets a GOT slot and a stub like any other, and
 * relaxing bypasses those later if its address turns out to be near. */
#include "backend/native/native.h"
#include "backend/native/shims.h"
#include "backend/native/thread_locals.h"
#include "base/options.h"
#include "link/steps.h"
#include "link/stopwatch.h"
#include "session/scope.h"

#include <graft/staged.h>

static graft_graph *graph_of(graft_link *link) {
  return &link->link.graph;
}

static bool is_placed(const graft_link *link) {
  return link->link.graph.stage >= GRAFT_POST_ALLOCATION;
}

static bool fail_usage(graft_link *link, const char *call, const char *need) {
  return error_set(&graph_of(link)->error, GRAFT_ERROR_USAGE, "%s needs %s", call, need);
}

/* ---- Pausing ---- */

static bool check_can_pause(graft_link *link) {
  graft_error **error = &graph_of(link)->error;
  for (unsigned rest = link->features.members; rest; rest &= rest - 1) {
    const struct feature *feature = features[__builtin_ctz(rest)];
    if (feature->run || feature->commit)
      return error_set(error, GRAFT_ERROR_UNSUPPORTED, "a link with %s cannot pause",
                       feature->name);
  }
  return true;
}

/* This keeps _GLOBAL_OFFSET_TABLE_ and the like off the list of imports. __dso_handle stays on it,
 * since a host may supply one. */
static bool define_linker_symbols(graft_link *link) {
  graft_graph *graph = graph_of(link);
  VECTOR_FOR_EACH (entry, &graph->names.entries)
    if (entry->symbol != GRAFT_NONE &&
        graph->symbols.items[entry->symbol].kind == GRAFT_SYMBOL_UNDEFINED &&
        strcmp(entry->name.text, "__dso_handle") != 0 &&
        !define_if_synthetic(&link->link, entry->symbol, false))
      return false;
  return true;
}

bool graft_link_read(graft_link *link) {
  if (!link || graph_of(link)->error)
    return false;
  if (link->module)
    return fail_usage(link, __func__, "a link that has not been read");
  if (link->link.stopwatch)
    stopwatch_start(link->link.stopwatch);
  if (!check_can_pause(link) || !link_forbid_shortcuts(&link->link) || !link_begin(link))
    return false;
  if (link->backend != &native_backend)
    return error_set(&graph_of(link)->error, GRAFT_ERROR_UNSUPPORTED,
                     "%s: only a link of native code for this process can pause", link->name);
  if (!native_begin(link) || !define_linker_symbols(link))
    return false;
  native_link_of(link)->is_staged = true;
  link->is_paused = true;
  return true;
}

bool graft_link_place(graft_link *link) {
  if (!link || (!link->module && !graft_link_read(link)) || graph_of(link)->error)
    return false;
  if (!link->is_paused || is_placed(link))
    return fail_usage(link, __func__, "a link that is not running and has not been placed");
  struct native_link *native = native_link_of(link);
  if (link->link.stopwatch)
    stopwatch_start(link->link.stopwatch);
  link->is_paused = false;
  if (!native_bind_dso_handle(link) || !link_resolve(&link->link, &native->target) ||
      !link_leave_unbound(&link->link) || !link_place(&link->link) ||
      !link_emit_thread_data_early(&link->link))
    return false;
  native->is_listed = false;
  native->fork_depth = link->session->fork_depth;
  link->is_paused = true;
  session_lock(link->session);
  link->module->is_placed = true;
  link->module->has_thread_area = link->link.layout.has_emitted_thread_data;
  session_unlock(link->session);
  return true;
}

/* ---- Listing ---- */

static bool is_import(const struct symbol *symbol) {
  return (symbol->kind == GRAFT_SYMBOL_UNDEFINED || symbol->kind == GRAFT_SYMBOL_IMPORTED) &&
         !(symbol->flags & SYMBOL_SYNTHETIC) && !shims_are_reserved(symbol->name);
}

static bool is_definition(const graft_graph *graph, const struct symbol *symbol) {
  return !(symbol->flags & SYMBOL_SYNTHETIC) &&
         (is_live_definition(graph, symbol) || symbol->kind == GRAFT_SYMBOL_ABSOLUTE ||
          symbol->kind == SYMBOL_COMMON);
}

static bool is_unbound(const struct symbol *symbol) {
  return symbol->kind == GRAFT_SYMBOL_UNDEFINED ||
         (symbol->kind == GRAFT_SYMBOL_IMPORTED && symbol->value == UNBOUND_ADDRESS);
}

/* NULL unless the link is paused. */
static const struct native_link *listed(graft_link *link) {
  if (!link || !link->is_paused)
    return NULL;
  struct native_link *native = native_link_of(link);
  graft_graph *graph = graph_of(link);
  if (native->is_listed)
    return native;
  native->definitions.count = native->imports.count = 0;
  VECTOR_FOR_EACH (entry, &graph->names.entries) {
    if (entry->symbol == GRAFT_NONE)
      continue;
    const struct symbol *symbol = &graph->symbols.items[entry->symbol];
    if (is_definition(graph, symbol) &&
        !VECTOR_PUSH(graph->arena, &native->definitions, entry->symbol))
      return NULL;
    if (is_import(symbol) && !VECTOR_PUSH(graph->arena, &native->imports, entry->symbol))
      return NULL;
  }
  native->is_listed = true;
  return native;
}

/* Placing gives a common a block of its own. */
static bool is_common(const graft_graph *graph, const struct symbol *symbol) {
  const char *section =
      symbol->kind == GRAFT_SYMBOL_DEFINED ? graph->blocks.items[symbol->place].input_name : NULL;
  return symbol->kind == SYMBOL_COMMON || (section && !strcmp(section, "COMMON"));
}

static bool describe(graft_link *link, graft_symbol index, graft_link_symbol *result) {
  const graft_graph *graph = graph_of(link);
  const struct symbol *symbol = &graph->symbols.items[index];
  bool is_own = is_definition(graph, symbol);
  graft_link_symbol ours = {
      .name = symbol->name,
      .flags = symbol->flags & SYMBOL_PUBLIC_FLAGS,
      .length = symbol->size,
      .has_address = is_own ? is_placed(link) : !is_unbound(symbol),
      .module = is_own ? link->module : NULL,
  };
  if (is_common(graph, symbol))
    ours.flags |= GRAFT_SYMBOL_WEAK;
  if (ours.has_address)
    ours.address = is_own ? graph->addresses[index] : symbol->value;
  options_write(result, &ours, sizeof ours);
  return true;
}

bool graft_link_get_definition(graft_link *link, size_t index, graft_link_symbol *symbol) {
  const struct native_link *native = listed(link);
  return native && index < native->definitions.count &&
         describe(link, native->definitions.items[index], symbol);
}

bool graft_link_get_import(graft_link *link, size_t index, graft_link_symbol *symbol) {
  const struct native_link *native = listed(link);
  return native && index < native->imports.count &&
         describe(link, native->imports.items[index], symbol);
}

bool graft_link_find_definition(graft_link *link, const char *name, graft_link_symbol *symbol) {
  if (!link || !link->is_paused || !name)
    return false;
  const graft_graph *graph = graph_of(link);
  graft_symbol index = graph_find_global(graph, name);
  return index != GRAFT_NONE && is_definition(graph, &graph->symbols.items[index]) &&
         describe(link, index, symbol);
}

/* ---- Binding ----
 *
 * The session's lock lets several threads bind one link's imports. */

/* The symbol, as an import without an address, or GRAFT_NONE after failing the link. */
static graft_symbol open_import(graft_link *link, const char *name, const char *call) {
  graft_graph *graph = graph_of(link);
  if (!link->is_paused || !name)
    fail_usage(link, call, "a name, and a link that is paused");
  if (graph->error)
    return GRAFT_NONE;
  graft_symbol index = graph_find_global(graph, name);
  struct symbol *symbol = index == GRAFT_NONE ? NULL : &graph->symbols.items[index];
  if (symbol && !is_placed(link) && is_definition(graph, symbol))
    symbol_make_import(symbol);
  if (symbol && is_import(symbol) && is_unbound(symbol))
    return index;
  error_set(&graph->error, GRAFT_ERROR_USAGE, "%s: '%s' is not an unbound import", link->name,
            name);
  return GRAFT_NONE;
}

static bool set_import(graft_link *link, const struct import *import) {
  graft_graph *graph = graph_of(link);
  if (is_placed(link))
    graph->addresses[import->symbol] = import->address;
  return link_bind(&link->link, import);
}

static bool check_thread_locality(graft_link *link, graft_symbol index, bool is_thread_local) {
  const struct symbol *symbol = &graph_of(link)->symbols.items[index];
  if (!(symbol->flags & GRAFT_SYMBOL_THREAD_LOCAL) == !is_thread_local)
    return true;
  error_set(&graph_of(link)->error, GRAFT_ERROR_UNSUPPORTED,
            is_thread_local ? "%s: '%s' is defined as a thread-local, but not used as one"
                            : "%s: '%s' is used as a thread-local, but not defined as one",
            link->name, symbol->name);
  return error_hint(&graph_of(link)->error,
                    "declare it the same way where it is defined and where it is used");
}

static bool depend_on(graft_link *link, graft_module *provider) {
  return !provider || module_depend_on(link->module, provider, &graph_of(link)->error);
}

bool graft_link_bind(graft_link *link, const char *name, const void *address) {
  if (!link)
    return false;
  session_lock(link->session);
  struct import import = {.symbol = open_import(link, name, __func__),
                          .address = (uintptr_t)address};
  bool is_bound =
      import.symbol != GRAFT_NONE && check_thread_locality(link, import.symbol, false) &&
      depend_on(link, module_at(link->session, import.address)) && set_import(link, &import);
  session_unlock(link->session);
  return is_bound;
}

static bool check_has_area(graft_link *link, const char *name, const graft_module *provider) {
  if (provider->session != link->session || provider->backend != &native_backend)
    return fail_usage(link, "graft_link_bind_thread_local", "a native module of the same session");
  if (!provider->is_unloaded && (provider->serial || provider->has_thread_area))
    return true;
  error_set(&graph_of(link)->error, GRAFT_ERROR_USAGE,
            "%s: cannot bind the thread-local '%s' until the link of %s has finished", link->name,
            name, provider->name);
  return error_hint(&graph_of(link)->error,
                    "its thread-locals' initial values depend on a pass or on an unbound import");
}

/* graft_link_finish looks for these, since asking the dynamic loader needs the link to itself. */
static bool want_from_process(graft_link *link, graft_symbol symbol) {
  return VECTOR_PUSH(&link->arena, &native_link_of(link)->process_thread_locals, symbol) &&
         set_import(link, &(struct import){.symbol = symbol, .address = UNBOUND_ADDRESS});
}

static bool bind_to_area(graft_link *link, struct import *import, graft_module *provider) {
  import->tls = thread_locals_area(provider);
  return depend_on(link, provider) &&
         thread_locals_check_area(link, import->symbol, import->tls, provider->name) &&
         set_import(link, import);
}

bool graft_link_bind_thread_local(graft_link *link, const char *name, graft_module *module,
                                  uint64_t offset) {
  if (!link)
    return false;
  session_lock(link->session);
  struct import import = {.symbol = open_import(link, name, __func__), .address = offset};
  bool is_bound = import.symbol != GRAFT_NONE && check_thread_locality(link, import.symbol, true);
  if (is_bound && module)
    is_bound = check_has_area(link, name, module) && bind_to_area(link, &import, module);
  else if (is_bound)
    is_bound = want_from_process(link, import.symbol);
  session_unlock(link->session);
  return is_bound;
}

bool graft_link_defer(graft_link *link, const char *name) {
  if (!link)
    return false;
  session_lock(link->session);
  struct import import = {.symbol = open_import(link, name, __func__), .address = UNBOUND_ADDRESS};
  bool is_deferred = import.symbol != GRAFT_NONE && set_import(link, &import);
  session_unlock(link->session);
  return is_deferred;
}

/* ---- Finishing ---- */

static struct import import_for(const graft_graph *graph, graft_symbol index) {
  const struct symbol *symbol = &graph->symbols.items[index];
  return (struct import){.name = name_of(symbol->name), .symbol = index, .flags = symbol->flags};
}

static bool look_in_session_again(graft_link *link, struct import *import) {
  graft_module *provider;
  if (!scope_find(link->module, import, &provider, &graph_of(link)->error) ||
      (!import->found && !scope_ask_resolver(link, import)))
    return false;
  if (!import->found)
    return true;
  if (!(import->flags & GRAFT_SYMBOL_THREAD_LOCAL))
    return set_import(link, import);
  import->tls = thread_locals_area(provider);
  return thread_locals_check_area(link, import->symbol, import->tls, provider->name) &&
         set_import(link, import);
}

bool native_resume(graft_link *link) {
  graft_graph *graph = graph_of(link);
  if (!is_placed(link) && !graft_link_place(link))
    return false;
  link->is_paused = false;
  /* Both processes write the module through the same shared pages. */
  if (native_link_of(link)->fork_depth != link->session->fork_depth)
    return error_set(&graph->error, GRAFT_ERROR_USAGE,
                     "%s was placed before a fork, so only the parent can finish it", link->name);
  VECTOR_FOR_EACH (symbol, &native_link_of(link)->process_thread_locals) {
    struct import import = import_for(graph, *symbol);
    if (!thread_locals_import_from_process(link, &import) ||
        (import.found && !set_import(link, &import)))
      return false;
  }
  VECTOR_FOR_EACH (symbol, &link->link.unbound) {
    if (!is_unbound(&graph->symbols.items[*symbol]))
      continue;
    struct import import = import_for(graph, *symbol);
    if (!look_in_session_again(link, &import))
      return false;
  }
  return link_check_unbound(&link->link) && link_complete(&link->link);
}
