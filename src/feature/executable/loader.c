/* dlopen and dlsym in a process that a module has taken over. */
#include "feature/executable/precedence.h"
#include "feature/executable/state.h"
#include "os/host.h"
#include "runtime/glibc/stub_plan.h"
#include "runtime/libc.h"
#include "runtime/loader_calls.h"

#include <dlfcn.h>

graft_module *process_program;

/* ---- Libraries that the program opens ---- */

/* The exports that a loaded library defines too. */
struct shared_names {
  const struct executable *executable;
  bool *is_listed; /* by index among the exports */
  struct program_symbol *symbols;
  uint32_t count;
};

static void note_if_exported(void *context, const char *name) {
  struct shared_names *shared = context;
  const struct exports *exports = shared->executable->exports;
  const struct export *entry = exports_find(exports, name_of(name));
  if (!entry || shared->is_listed[entry - exports->entries])
    return;
  shared->is_listed[entry - exports->entries] = true;
  shared->symbols[shared->count++] = executable_symbol(shared->executable, entry);
}

static bool plan_for_plugins(graft_module *module, struct arena *scratch) {
  struct executable *executable = executable_in(module);
  size_t count = module->exports->count;
  struct shared_names shared = {executable, arena_array(scratch, count + 1, 1, false),
                                arena_alloc(scratch, count * sizeof *shared.symbols), 0};
  if (!shared.is_listed || !shared.symbols)
    return false;
  executable->for_plugins = executable_preemption(module);
  preempt_for_each_definition(note_if_exported, &shared);
  return preempt_plan_lookups(&executable->for_plugins, shared.symbols, shared.count);
}

/* Lets libraries that are opened later find the module's exports, by loading a stub library that
 * defines them into the global scope. The stub comes last in that scope, so where an earlier
 * library defines one of the names, its symbol is redirected. Thread-locals have a stub of their
 * own. */
static bool publish_exports(graft_module *module, struct arena *scratch) {
  struct executable *executable = executable_in(module);
  const struct exports *exports = module->exports;
  struct stub_symbol *entries = arena_alloc(
      scratch, ((size_t)exports->count + executable->extra_symbols.count) * sizeof *entries);
  if (!entries || !plan_for_plugins(module, scratch))
    return false;
  executable->has_plugins = true;
  uint32_t count = 0;
  for (const struct export *entry = exports->entries; entry < exports->entries + exports->count;
       entry++) {
    if (entry->flags & GRAFT_SYMBOL_THREAD_LOCAL)
      continue;
    unsigned type = entry->flags & GRAFT_SYMBOL_FUNCTION ? STT_FUNC : STT_OBJECT;
    entries[count++] =
        (struct stub_symbol){export_name(exports, entry), entry->address, entry->size,
                             ELF64_ST_INFO(STB_GLOBAL, type), .is_defined = true};
  }
  VECTOR_FOR_EACH (extra, &executable->extra_symbols)
    if (extra->is_section_bound)
      entries[count++] = (struct stub_symbol){extra->name, extra->address, 0,
                                              ELF64_ST_INFO(STB_GLOBAL, STT_NOTYPE), true};
  struct stub stub;
  return patches_swap(&executable->for_plugins.patches) &&
         stub_plan_load(&(struct stub_plan){.symbols = entries, .symbol_count = count},
                        RTLD_NOW | RTLD_GLOBAL, &stub, NULL);
}

/* If this fails, a library that needs the program does not open, and says which symbol it lacks. */
static void publish_once(graft_module *module) {
  struct executable *executable = executable_in(module);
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

/* Whether the libraries' calls of that name reach graft, and not a definition of the program's. */
static bool is_intercepted(const struct executable *executable, const char *text) {
  struct name name = name_of(text);
  const struct program_symbol *extra = executable_extra(executable, name);
  return extra && extra->is_for_slots_only && !exports_find(executable->exports, name);
}

/* Publishing takes a tenth of a large program's link, and most libraries that could call dlopen
 * never do. So it waits for the first call, if graft will see that. A small program gains little
 * from waiting, and may have entered a sandbox by then. */
static bool may_publish_late(const struct executable *executable) {
  enum {
    FEWEST_EXPORTS = 10000
  };
  return executable->exports->count >= FEWEST_EXPORTS &&
         !(executable->deferred.loader_calls & (CALLS_DLMOPEN | CALLS_DLVSYM)) &&
         is_intercepted(executable, "dlopen") && is_intercepted(executable, "dlsym");
}

void executable_construct_libraries(graft_module *module, int argc, char **argv) {
  struct executable *executable = executable_in(module);
  if (executable->deferred.loader_calls && !may_publish_late(executable))
    publish_once(module);
  deferred_init_construct(&executable->deferred, argc, argv);
}

/* The program may pass dlopen(NULL)'s handle to a library, whose dlsym searches the loader's own
 * tables. */
void *executable_dlopen(const char *name, int mode, graft_module **handle) {
  if (name || executable_in(*handle)->deferred.loader_calls)
    publish_once(*handle);
  return dlopen(name, mode);
}

/* Called by executable_library_dlopen, which then goes on to glibc's dlopen. */
void executable_before_dlopen(void);

void executable_before_dlopen(void) {
  if (process_program)
    publish_once(process_program);
}

/* ---- Definitions that the program has interposed ---- */

/* A search for the first interposed definition of `name`, in the native search order, among the
 * objects after `after_rank`. One in the `preferred` object wins outright. */
struct query {
  const struct executable *executable;
  const char *name;
  uint32_t after_rank;
  const Elf64_Dyn *preferred, *excluded; /* objects, by their dynamic sections */
  const struct interposed *best;
  uint32_t best_rank;
};

static void consider(struct query *query, const struct preemption *preemption) {
  VECTOR_FOR_EACH (old, &preemption->interposed) {
    if (strcmp(old->name, query->name) != 0 || old->object == query->excluded)
      continue;
    uint32_t rank = precedence_rank(&query->executable->deferred, old->object);
    if (rank <= query->after_rank)
      continue;
    if (old->object == query->preferred)
      rank = 0;
    if (!query->best || rank < query->best_rank) {
      query->best = old;
      query->best_rank = rank;
    }
  }
}

static const struct interposed *find_interposed(struct query query) {
  consider(&query, &query.executable->at_start);
  if (query.executable->has_plugins)
    consider(&query, &query.executable->for_plugins);
  return query.best;
}

static void *address_of(const struct interposed *old) {
  return pointer_at(old->is_ifunc ? host_call_ifunc_resolver(old->address) : old->address);
}

void *executable_adjust_dlsym(const graft_module *module, void *library, const char *name,
                              void *address) {
  if (!address)
    return address;
  struct query query = {.executable = executable_in(module), .name = name};
  struct link_map *map = NULL;
  if (library == RTLD_NEXT) {
    if (!exports_find(module->exports, name_of(name)))
      return address;
  } else if (dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) == 0) {
    /* If the result lies in this library itself, then nothing has redirected its symbol. */
    if (libc_library_at(address) == map)
      return address;
    query.preferred = map->l_ld;
  }
  const struct interposed *old = find_interposed(query);
  return old && old->replacement == (uintptr_t)address ? address_of(old) : address;
}

/* For RTLD_NEXT, glibc would return the program's own definition again. */
static void *find_next(const struct executable *executable, const char *name, void *caller) {
  const struct link_map *owner = libc_library_at(caller);
  if (!owner)
    return NULL;
  const struct deferred_init *deferred = &executable->deferred;
  const Elf64_Dyn *dynamic = owner->l_ld;
  const struct interposed *old = find_interposed((struct query){
      .executable = executable,
      .name = name,
      .after_rank = min_u64(precedence_rank(deferred, dynamic), deferred->named.count),
      .excluded = dynamic,
  });
  return old ? address_of(old) : NULL;
}

/* What publish_exports would let glibc find. Answering from the exports spares a library that
 * only looks names up the cost of publishing. */
static void *find_unpublished(const struct executable *executable, struct name name) {
  const struct export *entry = exports_find(executable->exports, name);
  if (entry)
    return entry->flags & GRAFT_SYMBOL_THREAD_LOCAL ? NULL : pointer_at(entry->address);
  const struct program_symbol *extra = executable_extra(executable, name);
  return extra && extra->is_section_bound ? pointer_at(extra->address) : NULL;
}

/* Called by executable_library_dlsym, which goes on to glibc's dlsym if this returns NULL. */
void *executable_answer_library(void *library, const char *name, void *caller);

void *executable_answer_library(void *library, const char *name, void *caller) {
  if (!process_program)
    return NULL;
  const struct executable *executable = executable_in(process_program);
  if (loader_call_named(name)) /* graft will not see the calls through that pointer */
    publish_once(process_program);
  void *address = NULL;
  if (library == RTLD_NEXT)
    address = find_next(executable, name, caller);
  else if (library == RTLD_DEFAULT)
    address = find_unpublished(executable, name_of(name));
  if (address)
    loader_clear_error();
  return address;
}
