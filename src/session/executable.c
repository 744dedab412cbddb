#include "session/executable.h"

#include "graph/describe.h"
#include "host/dormant.h"
#include "host/preempt.h"
#include "host/stub_plan.h"
#include "session/scope.h"
#include "session/thread_locals.h"

#include <dlfcn.h>
#include <stdlib.h>

struct executable {
  struct arena arena; /* each use sets its error */
  struct dormant dormant;
  VECTOR(struct moved) moved;

  /* What the libraries need and the module does not export, by the index of its name. */
  struct name_table other_names;
  VECTOR(struct program_symbol) others;

  struct preemption at_start;
  struct preemption for_plugins; /* does not change once has_plugins is set */
  atomic_bool has_plugins;
  pthread_mutex_t publishing;
  bool is_published;
};

static struct executable *executable_of(graft_link *link) {
  graft_error **error = &link->link.graph.error;
  if (link->executable)
    return link->executable;
  struct executable *executable = heap_alloc(&link->session->heap, sizeof *executable, error);
  if (executable)
    *executable = (struct executable){.arena = {.heap = &link->session->heap, .error = error},
                                      .dormant.patches.arena = &executable->arena,
                                      .publishing = PTHREAD_MUTEX_INITIALIZER};
  return link->executable = executable;
}

void executable_free(struct executable *executable) {
  if (!executable)
    return;
  struct heap *heap = executable->arena.heap;
  arena_free(&executable->arena);
  heap_free(heap, executable, sizeof *executable);
}

/* ---- Linking ---- */

void *executable_open_library(graft_link *link, const char *name) {
  struct executable *executable = executable_of(link);
  if (!executable)
    return NULL;
  struct dormant *dormant = &executable->dormant;
  uint32_t first_need = dormant->needs.count;
  void *library = dormant_open(dormant, name);
  for (uint32_t i = first_need; library && i < dormant->needs.count; i++) {
    const struct library_need *need = &dormant->needs.items[i];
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

static bool is_visible(const struct symbol *symbol) {
  return symbol->kind == GRAFT_SYMBOL_DEFINED &&
         (symbol->flags & (GRAFT_SYMBOL_GLOBAL | GRAFT_SYMBOL_HIDDEN)) == GRAFT_SYMBOL_GLOBAL;
}

/* The link's symbol of that name, if it would be exported. */
static struct symbol *find_visible(graft_graph *graph, const char *name) {
  graft_symbol index = graph_find_global(graph, name);
  struct symbol *symbol = index == GRAFT_NONE ? NULL : &graph->symbols.items[index];
  return symbol && is_visible(symbol) ? symbol : NULL;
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
    if (!(symbol->flags & GRAFT_SYMBOL_THREAD_LOCAL) || !is_visible(symbol) ||
        !is_usable_target(graph, symbol))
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

bool executable_share_thread_locals(graft_link *link, struct tls_image *image, bool *is_shared) {
  struct sharing sharing = {.graph = &link->link.graph};
  bool opens_libraries = link->executable->dormant.uses_loader ||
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

static bool keep_adoptions(struct executable *executable, const struct link *link) {
  const graft_graph *graph = &link->graph;
  VECTOR_FOR_EACH (adoption, &link->lowering.adoptions) {
    const struct symbol *symbol = &graph->symbols.items[adoption->symbol];
    const struct block *home = &graph->blocks.items[symbol->place];
    struct moved moved = {.name = without_version(&executable->arena, symbol->name),
                          .original = adoption->original,
                          .address = graph->addresses[adoption->symbol],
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

/* A library may need what is hidden, or what a later library defines. */
static bool keep_other_symbols(struct executable *executable, graft_graph *graph) {
  VECTOR_FOR_EACH (need, &executable->dormant.needs) {
    const struct symbol *visible = find_visible(graph, need->name);
    if (visible && !(visible->flags & SYMBOL_SYNTHETIC))
      continue;
    if (need->is_thread_local)
      return error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
                       "%s needs the thread-local '%s', which the program must export, or else a "
                       "library that is named before it",
                       need->library, need->name);
    uint32_t index = names_enter(&executable->other_names, &executable->arena, name_of(need->name));
    struct program_symbol symbol = {
        need->name, graph->addresses[graph_find_global(graph, need->name)], .id = index};
    if (index == GRAFT_NONE || (index == executable->others.count &&
                                !VECTOR_PUSH(&executable->arena, &executable->others, symbol)))
      return false;
  }
  return true;
}

static bool blame_libraries(const struct executable *executable, graft_graph *graph) {
  enum {
    MOST_NAMED = 20
  };
  unsigned named = 0;
  VECTOR_FOR_EACH (need, &executable->dormant.needs)
    if (graph->symbols.items[graph_find_global(graph, need->name)].kind == GRAFT_SYMBOL_UNDEFINED &&
        named++ < MOST_NAMED)
      error_hint(&graph->error, "%s needs '%s'", need->library, need->name);
  return false;
}

bool executable_link(graft_link *link, struct target *target) {
  graft_graph *graph = &link->link.graph;
  struct executable *executable = executable_of(link);
  if (!executable || ((link->link.flags & GRAFT_LINK_GC_SECTIONS) &&
                      !graft_link_add_pass(link, GRAFT_PRE_PRUNE, keep_what_libraries_name, NULL)))
    return false;
  target->describe_import = describe_import;
  if (!link_run(&link->link, target))
    return graft_error_kind_of(graph->error) == GRAFT_ERROR_UNDEFINED &&
           blame_libraries(executable, graph);
  if (!keep_adoptions(executable, &link->link) || !keep_other_symbols(executable, graph))
    return false;
  link->module->executable = executable;
  link->executable = NULL;
  return true;
}

/* ---- Starting ---- */

static struct program_symbol symbol_of(const struct exports *exports, const struct export *entry) {
  return (struct program_symbol){export_name(exports, entry), entry->address,
                                 (uint32_t)(entry - exports->entries),
                                 entry->flags & GRAFT_SYMBOL_THREAD_LOCAL};
}

static bool find_in_program(void *context, const char *text, struct program_symbol *symbol) {
  const graft_module *module = context;
  const struct executable *executable = module->executable;
  struct name name = name_of(text);
  const struct export *entry = exports_find(module->exports, name);
  if (entry) {
    *symbol = symbol_of(module->exports, entry);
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

static struct preemption preemption_by(graft_module *module) {
  struct executable *executable = module->executable;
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
  VECTOR_FOR_EACH (moved, &module->executable->moved) {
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

bool executable_take_over(graft_module *module, graft_error **error) {
  struct executable *executable = module->executable;
  executable->arena.error = error;
  executable->at_start = preemption_by(module);
  /* libc must not be left to give its last message to a new free. One call reads it, one frees it.
   */
  dlerror();
  dlerror();
  if (!preempt_plan_references(&executable->at_start) ||
      !patches_swap(&executable->at_start.patches))
    return false;
  if (!copy_adopted_data(module, error) || !patches_swap(&executable->dormant.patches)) {
    patches_swap(&executable->at_start.patches);
    return false;
  }
  executable->arena.error = NULL;
  scope_forget_process(module->session);
  module_hold(module);
  return true;
}

/* ---- Libraries that the program opens ---- */

/* A stub in the global scope defines the exports; the thread-locals are there already. Where a
 * library ahead of it has the same name, that library's symbol is redirected. */
static bool publish_exports(graft_module *module, struct arena *scratch) {
  struct executable *executable = module->executable;
  const struct exports *exports = module->exports;
  struct program_symbol *symbols = arena_array(scratch, exports->count + 1, sizeof *symbols, 0);
  struct stub_symbol *entries = arena_array(scratch, exports->count + 1, sizeof *entries, 0);
  if (!symbols || !entries)
    return false;
  uint32_t count = 0;
  for (const struct export *entry = exports->entries; entry < exports->entries + exports->count;
       entry++) {
    if (entry->flags & GRAFT_SYMBOL_THREAD_LOCAL)
      continue;
    unsigned type = entry->flags & GRAFT_SYMBOL_FUNCTION ? STT_FUNC : STT_OBJECT;
    symbols[count] = symbol_of(exports, entry);
    entries[count] = (struct stub_symbol){symbols[count].name, entry->address, entry->size,
                                          ELF64_ST_INFO(STB_GLOBAL, type), .is_defined = true};
    count++;
  }
  executable->for_plugins = preemption_by(module);
  if (!preempt_plan_lookups(&executable->for_plugins, symbols, count))
    return false;
  executable->has_plugins = true;
  struct stub stub;
  return patches_swap(&executable->for_plugins.patches) &&
         stub_plan_load(&(struct stub_plan){.symbols = entries, .symbol_count = count},
                        RTLD_NOW | RTLD_GLOBAL, &stub, NULL);
}

/* If this fails, a library that needs the program does not open, and says which symbol it lacks. */
static void publish_once(graft_module *module) {
  struct executable *executable = module->executable;
  fork_block();
  pthread_mutex_lock(&executable->publishing);
  if (!executable->is_published) {
    struct arena scratch = {.heap = executable->arena.heap};
    executable->is_published = true;
    publish_exports(module, &scratch);
    arena_free(&scratch);
  }
  pthread_mutex_unlock(&executable->publishing);
  fork_unblock();
}

void executable_construct_libraries(graft_module *module, int argc, char **argv) {
  if (module->executable->dormant.uses_loader)
    publish_once(module);
  dormant_construct(&module->executable->dormant, argc, argv);
}

void *executable_dlopen(const char *name, int mode, graft_module **handle) {
  if (name)
    publish_once(*handle);
  return dlopen(name, mode);
}

static const struct displaced *find_displaced(const struct preemption *preemption, const char *name,
                                              uint64_t address) {
  VECTOR_FOR_EACH (displaced, &preemption->displaced)
    if (displaced->by == address && strcmp(displaced->name, name) == 0)
      return displaced;
  return NULL;
}

void *executable_displaced(const graft_module *module, const char *name, void *address) {
  const struct executable *executable = module->executable;
  if (!executable || !address)
    return address;
  const struct displaced *old = find_displaced(&executable->at_start, name, (uintptr_t)address);
  if (!old && executable->has_plugins)
    old = find_displaced(&executable->for_plugins, name, (uintptr_t)address);
  if (!old)
    return address;
  void *(*resolver)(void);
  memcpy((void *)&resolver, &old->address, sizeof resolver);
  return old->is_ifunc ? resolver() : pointer_at(old->address);
}
