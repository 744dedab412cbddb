/* The link of an executable. Its shared libraries are loaded but cannot be bound to it yet, so the
 * link defines what they need, and keeps the addresses that start.c will give them. */
#include "feature/executable/precedence.h"
#include "feature/executable/state.h"
#include "format/format.h"
#include "graph/describe.h"
#include "runtime/glibc/stub_plan.h"
#include "runtime/libraries.h"

#include <dlfcn.h>
#include <stdlib.h>

/* Opens a shared library whose constructors wait for the program, and makes the link define what
 * the library needs. */
void *executable_open_library(graft_link *link, const char *name) {
  struct executable *executable = executable_of(link);
  if (!executable)
    return NULL;
  struct deferred_init *deferred = &executable->deferred;
  uint32_t first_need = deferred->needs.count;
  void *library = deferred_init_open(deferred, name);
  for (uint32_t i = first_need; library && i < deferred->needs.count; i++) {
    const struct library_need *need = &deferred->needs.items[i];
    struct symbol symbol = {
        need->name, .flags = GRAFT_SYMBOL_ROOT | (need->is_optional ? GRAFT_SYMBOL_WEAK : 0) |
                             (need->is_thread_local ? GRAFT_SYMBOL_THREAD_LOCAL : 0)};
    if (graph_add_global(&link->link.graph, symbol, GRAFT_NONE) == GRAFT_NONE) {
      dlclose(library);
      return NULL;
    }
  }
  return library;
}

/* The link's symbol of that name, if it would be exported. */
static struct symbol *find_visible(graft_graph *graph, const char *name) {
  graft_symbol index = graph_find_global(graph, name);
  struct symbol *symbol = index == GRAFT_NONE ? NULL : &graph->symbols.items[index];
  return symbol && symbol_is_exported(graph, symbol) ? symbol : NULL;
}

static void keep_if_defined(void *graph, const char *name) {
  struct symbol *symbol = find_visible(graph, name);
  if (symbol)
    symbol->flags |= GRAFT_SYMBOL_ROOT;
}

static bool is_versioned_definition(const graft_graph *graph, const struct symbol *symbol) {
  return (symbol->flags & (GRAFT_SYMBOL_GLOBAL | GRAFT_SYMBOL_HIDDEN)) == GRAFT_SYMBOL_GLOBAL &&
         is_live_definition(graph, symbol) && strchr(symbol->name, '@');
}

/* A pass that saves from pruning whatever a loaded library may bind to. */
static bool keep_what_libraries_name(graft_graph *graph, void *unused) {
  (void)unused;
  VECTOR_FOR_EACH (symbol, &graph->symbols)
    if (graph->has_versions && is_versioned_definition(graph, symbol))
      symbol->flags |= GRAFT_SYMBOL_ROOT;
  preempt_for_each_name(keep_if_defined, graph);
  return true;
}

static bool may_open_libraries(const struct executable *executable, const graft_graph *graph) {
  return executable->deferred.loader_calls || graph_find_global(graph, "dlopen") != GRAFT_NONE;
}

struct sharing {
  graft_graph *graph;
  bool has_thread_local;
};

static void note_if_thread_local(void *context, const char *name) {
  struct sharing *sharing = context;
  const struct symbol *symbol = find_visible(sharing->graph, name);
  sharing->has_thread_local |= symbol && (symbol->flags & GRAFT_SYMBOL_THREAD_LOCAL);
}

static bool list_thread_locals(graft_graph *graph, struct tls_image *image) {
  VECTOR(struct stub_symbol) exports = {0};
  for (graft_symbol i = 0; i < graph->symbols.count; i++) {
    const struct symbol *symbol = &graph->symbols.items[i];
    if (!(symbol->flags & GRAFT_SYMBOL_THREAD_LOCAL) || !symbol_is_exported(graph, symbol))
      continue;
    struct stub_symbol entry = {symbol->name, graph->addresses[i], symbol->size,
                                ELF64_ST_INFO(STB_GLOBAL, STT_TLS), .is_defined = true};
    if (!VECTOR_PUSH(graph->arena, &exports, entry))
      return false;
  }
  image->exports = exports.items;
  image->export_count = exports.count;
  return true;
}

/* A library may refer to the thread-locals now, or one that is opened later might. */
bool executable_share_thread_locals(graft_link *link, struct tls_image *image, bool *is_shared) {
  struct sharing sharing = {.graph = &link->link.graph};
  if (may_open_libraries(executable_of(link), sharing.graph) &&
      !list_thread_locals(sharing.graph, image))
    return false;
  if (!image->export_count)
    preempt_for_each_name(note_if_thread_local, &sharing);
  *is_shared = image->export_count || sharing.has_thread_local;
  return true;
}

static const char *without_version(struct arena *arena, const char *name) {
  return arena_string(arena, name, strcspn(name, "@"));
}

static bool describe_import(graft_graph *graph, graft_symbol index,
                            struct import_description *description) {
  const struct symbol *symbol = &graph->symbols.items[index];
  const char *name = without_version(graph->arena, symbol->name);
  if (!name)
    return false;
  struct library_symbol found = preempt_describe(name, symbol->value);
  *description =
      (struct import_description){found.is_found, found.is_function, found.is_constant, found.size};
  if (!found.is_found || found.is_function || !found.is_protected)
    return true;
  const char *object = graph_object_name(
      graph, graph->names.entries.items[names_find(&graph->names, name_of(symbol->name))].object);
  error_set(&graph->error, GRAFT_ERROR_OUT_OF_REACH,
            "%s: cannot reach '%s', nor copy it: it is protected in its library", object, name);
  return error_hint(&graph->error, "compile %s with -fPIC", object);
}

static int compare_originals(const void *left, const void *right) {
  uint64_t a = ((const struct copied_import *)left)->original;
  uint64_t b = ((const struct copied_import *)right)->original;
  return (a > b) - (a < b);
}

static bool keep_copies(struct executable *executable, const struct link *link) {
  const graft_graph *graph = &link->graph;
  VECTOR_FOR_EACH (preempted, &link->lowering.preempted) {
    const struct symbol *symbol = &graph->symbols.items[preempted->symbol];
    const struct block *copy = &graph->blocks.items[symbol->place];
    struct copied_import import = {.name = without_version(&executable->arena, symbol->name),
                                   .original = preempted->original,
                                   .address = graph->addresses[preempted->symbol],
                                   .size = copy->size,
                                   .is_function = block_protection(graph, copy) == GRAFT_CODE,
                                   .is_constant = block_protection(graph, copy) == GRAFT_CONSTANTS};
    if (!import.name || !VECTOR_PUSH(&executable->arena, &executable->copies, import))
      return false;
  }
  if (executable->copies.count)
    qsort(executable->copies.items, executable->copies.count, sizeof(struct copied_import),
          compare_originals);
  return true;
}

/* Does nothing if the name has an extra symbol already. */
static bool add_extra(struct executable *executable, struct program_symbol symbol) {
  symbol.id = names_enter(&executable->extra_names, &executable->arena, name_of(symbol.name));
  if (symbol.id != executable->extra_symbols.count)
    return symbol.id != GRAFT_NONE;
  return VECTOR_PUSH(&executable->arena, &executable->extra_symbols, symbol);
}

static bool add_loader_call(struct executable *executable, const char *name, uint64_t address) {
  return add_extra(executable, (struct program_symbol){
                                   .name = name, .address = address, .is_for_slots_only = true});
}

/* Keeps the definitions of the named libraries that must come ahead of libc's, and graft's own
 * dlopen and dlsym if those libraries call the loader. */
static bool keep_overrides(struct executable *executable, graft_graph *graph) {
  struct overrides overrides = {.arena = graph->arena};
  if (!precedence_find_overrides(&executable->deferred, &overrides))
    return false;
  VECTOR_FOR_EACH (override, &overrides.list) {
    struct program_symbol symbol = {.name = override->name,
                                    .address = (uintptr_t)dlsym(override->library, override->name)};
    VECTOR_FOR_EACH (import, &executable->copies)
      if (import->original == symbol.address)
        symbol.address = import->address;
    if (!add_extra(executable, symbol))
      return false;
  }
  return !executable->deferred.loader_calls ||
         (add_loader_call(executable, "dlopen", (uintptr_t)executable_library_dlopen) &&
          add_loader_call(executable, "dlsym", (uintptr_t)executable_library_dlsym));
}

/* Keeps a section's bound, such as __start_X. A module does not export those. */
static bool keep_bound(struct executable *executable, graft_graph *graph, graft_symbol index) {
  const struct symbol *symbol = &graph->symbols.items[index];
  if (symbol->kind != GRAFT_SYMBOL_BOUNDARY || !(symbol->flags & GRAFT_SYMBOL_GLOBAL) ||
      (symbol->flags & (GRAFT_SYMBOL_HIDDEN | GRAFT_SYMBOL_THREAD_LOCAL)) ||
      !is_exportable_bound(symbol->name))
    return true;
  const char *name = arena_string(&executable->arena, symbol->name, strlen(symbol->name));
  return name && add_extra(executable, (struct program_symbol){.name = name,
                                                               .address = graph->addresses[index],
                                                               .is_for_slots_only = true,
                                                               .is_section_bound = true});
}

static bool keep_bounds_for_plugins(struct executable *executable, graft_graph *graph) {
  if (!may_open_libraries(executable, graph))
    return true;
  for (graft_symbol i = 0; i < graph->symbols.count; i++)
    if (graph->symbols.items[i].kind == GRAFT_SYMBOL_BOUNDARY && !keep_bound(executable, graph, i))
      return false;
  return true;
}

/* Keeps a definition of NAME@VERSION. The reader adds a synthetic one for each NAME@@VERSION. */
static bool keep_version(struct executable *executable, graft_graph *graph, graft_symbol index) {
  const struct symbol *symbol = &graph->symbols.items[index];
  const char *name = arena_string(&executable->arena, symbol->name, strlen(symbol->name));
  const char *plain = without_version(graph->arena, symbol->name);
  if (!name || !plain)
    return false;
  struct program_symbol extra = {.name = name,
                                 .version = strchr(name, '@') + 1,
                                 .address = graph->addresses[index],
                                 .is_thread_local = symbol->flags & GRAFT_SYMBOL_THREAD_LOCAL,
                                 .is_for_slots_only = true};
  executable->has_versions = true;
  if (!(symbol->flags & SYMBOL_SYNTHETIC))
    return add_extra(executable, extra);
  if (!find_visible(graph, plain))
    return true;
  struct program_symbol key = extra;
  key.name = arena_format(&executable->arena, "%s" DEFAULT_VERSION_KEY, plain);
  return key.name && add_extra(executable, extra) && add_extra(executable, key);
}

static bool keep_versions(struct executable *executable, graft_graph *graph) {
  for (graft_symbol i = 0; graph->has_versions && i < graph->symbols.count; i++)
    if (is_versioned_definition(graph, &graph->symbols.items[i]) &&
        !keep_version(executable, graph, i))
      return false;
  return true;
}

/* Keeps what a library needs and the module does not export: a section's bound, a hidden symbol, or
 * a definition in a library that was loaded later. */
static bool keep_needs(struct executable *executable, graft_graph *graph) {
  VECTOR_FOR_EACH (need, &executable->deferred.needs) {
    if (find_visible(graph, need->name))
      continue;
    graft_symbol index = graph_find_global(graph, need->name);
    if (need->is_optional && graph->symbols.items[index].kind != GRAFT_SYMBOL_IMPORTED) {
      if (!keep_bound(executable, graph, index))
        return false;
      continue;
    }
    if (need->is_thread_local)
      return error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
                       "%s needs the thread-local '%s', which the program must export, or else a "
                       "library that is named before it",
                       need->library, need->name);
    uint64_t address = graph->addresses[index];
    if (!add_extra(executable, (struct program_symbol){.name = need->name, .address = address}))
      return false;
  }
  return true;
}

/* Adds to an error about undefined symbols which libraries need them. Returns false. */
static bool blame_libraries(const struct executable *executable, graft_graph *graph) {
  enum {
    MOST_NAMED = 20
  };
  unsigned named = 0;
  VECTOR_FOR_EACH (need, &executable->deferred.needs)
    if (!need->is_optional &&
        graph->symbols.items[graph_find_global(graph, need->name)].kind == GRAFT_SYMBOL_UNDEFINED &&
        named++ < MOST_NAMED)
      error_hint(&graph->error, "%s needs '%s'", need->library, need->name);
  return false;
}

/* As in GNU ld, a common gives way to a library's variable, unless that is weak. Old C declares
 * libc's variables so, with a bare `int optind;`. */
static void yield_commons_to_libraries(graft_link *link) {
  if (link->session->options.flags & GRAFT_SESSION_NO_PROCESS_SYMBOLS)
    return;
  VECTOR_FOR_EACH (symbol, &link->link.graph.symbols) {
    uint64_t address;
    if (symbol->kind != SYMBOL_COMMON ||
        (symbol->flags & (GRAFT_SYMBOL_HIDDEN | GRAFT_SYMBOL_THREAD_LOCAL)) ||
        !library_find(NULL, name_of(symbol->name), &address))
      continue;
    struct library_symbol found = preempt_describe(symbol->name, address);
    if (found.is_found && !found.is_function && !found.is_weak && found.size >= symbol->size)
      *symbol = (struct symbol){symbol->name, .flags = symbol->flags};
  }
}

/* The address that the usual search of the shared libraries would give, or zero. */
static uint64_t find_in_libraries(const graft_link *link, struct name name) {
  void *scope = NULL;
  VECTOR_FOR_EACH (input, &link->link.inputs)
    if (!scope && input->library && library_defines(input->library, name.text))
      scope = input->library;
  uint64_t address;
  return library_find(scope, name, &address) ? address : 0;
}

/* An import whose resolver must wait for the program becomes an ifunc of the module's own. Its
 * resolver has to be in the module, so it is a thunk that jumps to the library's. Asking for a
 * handle argument makes such a thunk, and no resolver has that many parameters. */
bool executable_claim_ifunc(graft_link *link, struct import *import) {
  enum {
    UNUSED_ARGUMENT = 6
  };
  const struct deferred_ifuncs *ifuncs = &executable_of(link)->deferred.ifuncs;
  if (!ifuncs->libraries.count || import->is_defined)
    return false;
  uint64_t address = find_in_libraries(link, import->name);
  if (!ifuncs_is_resolver(ifuncs, address))
    return false;
  graft_graph *graph = &link->link.graph;
  graph->symbols.items[import->symbol].flags |= SYMBOL_IFUNC | GRAFT_SYMBOL_FUNCTION;
  graph->has_ifuncs = true;
  import->address = address;
  import->handle_argument = UNUSED_ARGUMENT;
  return import->found = true;
}

/* Runs the link, and keeps in the module what starting it will need. */
bool executable_link(graft_link *link, struct target *target) {
  graft_graph *graph = &link->link.graph;
  struct executable *executable = executable_of(link);
  if (!executable || ((link->link.flags & GRAFT_LINK_GC_SECTIONS) &&
                      !graft_link_add_pass(link, GRAFT_PRE_PRUNE, keep_what_libraries_name, NULL)))
    return false;
  if (!format_merge_strings(graph))
    return false;
  if (graph->has_commons)
    yield_commons_to_libraries(link);
  target->describe_import = describe_import;
  if (!link_run(&link->link, target))
    return graft_error_kind_of(graph->error) == GRAFT_ERROR_UNDEFINED &&
           blame_libraries(executable, graph);
  if (!keep_copies(executable, &link->link) || !keep_needs(executable, graph) ||
      !keep_overrides(executable, graph) || !keep_versions(executable, graph) ||
      !keep_bounds_for_plugins(executable, graph))
    return false;
  feature_attach(&link->module->features, &executable_feature, executable);
  feature_attach(&link->features, &executable_feature, NULL);
  return true;
}
