#include "feature/executable/state.h"

#include "backend/native/thread_locals.h"
#include "feature/executable/precedence.h"
#include "format/format.h"
#include "graph/describe.h"
#include "runtime/glibc/stub_plan.h"
#include "runtime/libraries.h"
#include "session/scope.h"

#include <dlfcn.h>
#include <stdlib.h>

static struct executable *executable_of(graft_link *link) {
  graft_error **error = &link->link.graph.error;
  struct executable *executable = feature_state(&link->features, &executable_feature);
  if (executable)
    return executable;
  executable = heap_alloc(&link->session->heap, sizeof *executable, error);
  if (executable)
    *executable = (struct executable){.arena = {.heap = &link->session->heap, .error = error},
                                      .deferred.patches.arena = &executable->arena,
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

/* ---- Linking ---- */

/* Opens a shared library whose constructors wait for the program, and makes the link define what
 * the library needs. */
static void *executable_open_library(graft_link *link, const char *name) {
  struct executable *executable = executable_of(link);
  if (!executable)
    return NULL;
  struct deferred_init *deferred = &executable->deferred;
  uint32_t first_need = deferred->needs.count;
  void *library = deferred_init_open(deferred, name);
  for (uint32_t i = first_need; library && i < deferred->needs.count; i++) {
    const struct library_need *need = &deferred->needs.items[i];
    struct symbol symbol = {need->name,
                            .flags = GRAFT_SYMBOL_ROOT |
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

static bool keep_what_libraries_name(graft_graph *graph, void *unused) {
  (void)unused;
  preempt_for_each_name(keep_if_defined, graph);
  return true;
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
static bool executable_share_thread_locals(graft_link *link, struct tls_image *image,
                                           bool *is_shared) {
  struct sharing sharing = {.graph = &link->link.graph};
  bool opens_libraries = executable_of(link)->deferred.uses_loader ||
                         graph_find_global(sharing.graph, "dlopen") != GRAFT_NONE;
  if (opens_libraries && !list_thread_locals(sharing.graph, image))
    return false;
  if (!image->export_count)
    preempt_for_each_name(note_if_thread_local, &sharing);
  *is_shared = image->export_count || sharing.has_thread_local;
  return true;
}

static const char *without_version(struct arena *arena, const char *name) {
  return arena_string(arena, name, strcspn(name, "@"));
}

static bool describe_import(graft_graph *graph, graft_symbol index, uint64_t *size,
                            bool *is_function, bool *is_constant) {
  const struct symbol *symbol = &graph->symbols.items[index];
  const char *name = without_version(graph->arena, symbol->name);
  if (!name)
    return false;
  struct foreign_symbol found = preempt_describe(name, symbol->value);
  *size = found.size;
  *is_function = found.is_function;
  *is_constant = found.is_constant;
  if (found.is_found && (found.is_function || !found.is_protected))
    return true;
  const char *object = graph_object_name(
      graph, graph->names.entries.items[names_find(&graph->names, name_of(symbol->name))].object);
  error_set(&graph->error, GRAFT_ERROR_OUT_OF_REACH, "%s: cannot reach '%s', nor copy it: %s",
            object, name,
            found.is_found ? "it is protected in its library" : "no loaded library exports it");
  return error_hint(&graph->error, "compile %s with -fPIC", object);
}

static int compare_moved(const void *left, const void *right) {
  uint64_t a = ((const struct moved *)left)->original;
  uint64_t b = ((const struct moved *)right)->original;
  return (a > b) - (a < b);
}

static bool keep_preempted(struct executable *executable, const struct link *link) {
  const graft_graph *graph = &link->graph;
  VECTOR_FOR_EACH (import, &link->lowering.preempted) {
    const struct symbol *symbol = &graph->symbols.items[import->symbol];
    const struct block *home = &graph->blocks.items[symbol->place];
    struct moved moved = {.name = without_version(&executable->arena, symbol->name),
                          .original = import->original,
                          .address = graph->addresses[import->symbol],
                          .size = home->size,
                          .is_function = block_protection(graph, home) == GRAFT_CODE,
                          .is_constant = block_protection(graph, home) == GRAFT_CONSTANTS};
    if (!moved.name || !VECTOR_PUSH(&executable->arena, &executable->moved, moved))
      return false;
  }
  if (executable->moved.count)
    qsort(executable->moved.items, executable->moved.count, sizeof(struct moved), compare_moved);
  return true;
}

/* The first symbol of a name stays. */
static bool add_other(struct executable *executable, struct program_symbol symbol) {
  symbol.id = names_enter(&executable->other_names, &executable->arena, name_of(symbol.name));
  if (symbol.id != executable->others.count)
    return symbol.id != GRAFT_NONE;
  return VECTOR_PUSH(&executable->arena, &executable->others, symbol);
}

static bool keep_overrides(struct executable *executable, graft_graph *graph) {
  struct overrides overrides = {.arena = graph->arena};
  if (!precedence_find_overrides(&executable->deferred, &overrides))
    return false;
  VECTOR_FOR_EACH (override, &overrides.list) {
    struct program_symbol symbol = {override->name,
                                    .address = (uintptr_t)dlsym(override->library, override->name)};
    VECTOR_FOR_EACH (moved, &executable->moved)
      if (moved->original == symbol.address)
        symbol.address = moved->address;
    if (!add_other(executable, symbol))
      return false;
  }
  return !executable->deferred.uses_loader ||
         add_other(executable, (struct program_symbol){"dlsym", (uintptr_t)executable_library_dlsym,
                                                       .is_for_slots_only = true});
}

/* A library may need what is hidden, or what a later library defines. */
static bool keep_needs(struct executable *executable, graft_graph *graph) {
  VECTOR_FOR_EACH (need, &executable->deferred.needs) {
    if (find_visible(graph, need->name))
      continue;
    if (need->is_thread_local)
      return error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
                       "%s needs the thread-local '%s', which the program must export, or else a "
                       "library that is named before it",
                       need->library, need->name);
    uint64_t address = graph->addresses[graph_find_global(graph, need->name)];
    if (!add_other(executable, (struct program_symbol){need->name, .address = address}))
      return false;
  }
  return true;
}

static bool blame_libraries(const struct executable *executable, graft_graph *graph) {
  enum {
    MOST_NAMED = 20
  };
  unsigned named = 0;
  VECTOR_FOR_EACH (need, &executable->deferred.needs)
    if (graph->symbols.items[graph_find_global(graph, need->name)].kind == GRAFT_SYMBOL_UNDEFINED &&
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
    struct foreign_symbol found = preempt_describe(symbol->name, address);
    if (found.is_found && !found.is_function && !found.is_weak && found.size >= symbol->size)
      *symbol = (struct symbol){symbol->name, .flags = symbol->flags};
  }
}

/* Runs the link, and keeps in the module what starting it will need. */
static bool executable_link(graft_link *link, struct target *target) {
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
  if (!keep_preempted(executable, &link->link) || !keep_needs(executable, graph) ||
      !keep_overrides(executable, graph))
    return false;
  feature_attach(&link->module->features, &executable_feature, executable);
  feature_attach(&link->features, &executable_feature, NULL);
  return true;
}

/* ---- Starting ---- */

struct program_symbol executable_symbol(const struct exports *exports, const struct export *entry) {
  return (struct program_symbol){export_name(exports, entry), entry->address,
                                 (uint32_t)(entry - exports->entries),
                                 .is_thread_local = entry->flags & GRAFT_SYMBOL_THREAD_LOCAL};
}

static bool find_in_program(void *context, const char *text, struct program_symbol *symbol) {
  const graft_module *module = context;
  const struct executable *executable = executable_in(module);
  struct name name = name_of(text);
  const struct export *entry = exports_find(module->exports, name);
  if (entry) {
    *symbol = executable_symbol(module->exports, entry);
    return true;
  }
  uint32_t other =
      executable->others.count ? names_find(&executable->other_names, name) : GRAFT_NONE;
  if (other == GRAFT_NONE)
    return false;
  *symbol = executable->others.items[other];
  symbol->id += module->exports->count;
  return true;
}

struct preemption executable_preemption(graft_module *module) {
  struct executable *executable = executable_in(module);
  struct tls_area tls = thread_locals_area(module);
  return (struct preemption){
      .find = find_in_program,
      .context = module,
      .definition_count = module->exports->count + executable->others.count,
      .moved = executable->moved.items,
      .moved_count = executable->moved.count,
      .tls = tls,
      .tls_module_id = tls.is_static ? tls_static_module_id(tls) : 0,
      .patches.arena = &executable->arena,
  };
}

/* This follows the patches, since the data may point to what has moved or been replaced. */
static bool copy_adopted_data(graft_module *module, graft_error **error) {
  VECTOR_FOR_EACH (moved, &executable_in(module)->moved) {
    if (moved->is_function || !moved->size)
      continue;
    if (!moved->is_constant)
      memcpy(pointer_at(moved->address), pointer_at(moved->original), moved->size);
    else if (!memory_patch(&module->session->memory, &module->allocation, moved->address,
                           pointer_at(moved->original), moved->size, error))
      return false;
  }
  return true;
}

/* Carries out the copy relocations, and points the loaded libraries at the module, for good. */
static bool executable_take_over(graft_module *module, graft_error **error) {
  struct executable *executable = executable_in(module);
  executable->arena.error = error;
  executable->at_start = executable_preemption(module);
  /* libc must not be left to give its last message to a new free. One call reads it, one frees it.
   */
  dlerror();
  dlerror();
  if (!memory_show_segments(&module->allocation, error) ||
      !preempt_plan_references(&executable->at_start) ||
      !patches_swap(&executable->at_start.patches))
    return false;
  if (!copy_adopted_data(module, error) || !patches_swap(&executable->deferred.patches)) {
    patches_swap(&executable->at_start.patches);
    return false;
  }
  executable->arena.error = NULL;
  process_executable = executable;
  scope_forget_process(module->session);
  module->is_permanent = true;
  module_hold(module);
  return true;
}

/* ---- Hooks ---- */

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
    .find_shim = find_shim,
    .share_thread_locals = executable_share_thread_locals,
    .destroy = destroy,
    .start = executable_take_over,
    .construct_libraries = executable_construct_libraries,
    .adjust_dlsym = executable_displaced,
};
