/* dlopen and dlsym in a process that a module has taken over. */
#include "feature/executable/precedence.h"
#include "feature/executable/state.h"
#include "runtime/glibc/stub_plan.h"

#include <dlfcn.h>

const struct executable *process_executable;

/* ---- Libraries that the program opens ---- */

/* A stub in the global scope defines the exports; the thread-locals are there already. Where a
 * library ahead of it has the same name, that library's symbol is redirected. */
static bool publish_exports(graft_module *module, struct arena *scratch) {
  struct executable *executable = executable_in(module);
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
    symbols[count] = executable_symbol(exports, entry);
    entries[count] = (struct stub_symbol){symbols[count].name, entry->address, entry->size,
                                          ELF64_ST_INFO(STB_GLOBAL, type), .is_defined = true};
    count++;
  }
  executable->for_plugins = executable_preemption(module);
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

void executable_construct_libraries(graft_module *module, int argc, char **argv) {
  if (executable_in(module)->deferred.uses_loader)
    publish_once(module);
  deferred_init_construct(&executable_in(module)->deferred, argc, argv);
}

void *executable_dlopen(const char *name, int mode, graft_module **handle) {
  if (name)
    publish_once(*handle);
  return dlopen(name, mode);
}

/* ---- Definitions that were displaced ---- */

struct query {
  const struct executable *executable;
  const char *name;
  uint32_t after_rank;
  const Elf64_Dyn *preferred, *excluded; /* objects, by their dynamic sections */
  const struct displaced *best;
  uint32_t best_rank;
};

static void consider(struct query *query, const struct preemption *preemption) {
  VECTOR_FOR_EACH (old, &preemption->displaced) {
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

static const struct displaced *find_displaced(struct query query) {
  consider(&query, &query.executable->at_start);
  if (query.executable->has_plugins)
    consider(&query, &query.executable->for_plugins);
  return query.best;
}

static void *address_of(const struct displaced *old) {
  void *(*resolver)(void);
  memcpy((void *)&resolver, &old->address, sizeof resolver);
  return old->is_ifunc ? resolver() : pointer_at(old->address);
}

void *executable_displaced(const graft_module *module, void *library, const char *name,
                           void *address) {
  if (!address)
    return address;
  struct query query = {.executable = executable_in(module), .name = name};
  struct link_map *map = NULL;
  if (library == RTLD_NEXT) {
    if (!exports_find(module->exports, name_of(name)))
      return address;
  } else if (dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) == 0) {
    /* A named library's definition may be the very one that displaced the others. */
    struct dl_find_object home;
    if (_dl_find_object(address, &home) == 0 && home.dlfo_link_map == map)
      return address;
    query.preferred = map->l_ld;
  }
  const struct displaced *old = find_displaced(query);
  return old && old->by == (uintptr_t)address ? address_of(old) : address;
}

/* The first half of executable_library_dlsym. NULL leaves the question to glibc. */
void *executable_answer_library(void *library, const char *name, void *caller);

void *executable_answer_library(void *library, const char *name, void *caller) {
  struct dl_find_object home;
  if (library != RTLD_NEXT || !process_executable || _dl_find_object(caller, &home) != 0)
    return NULL;
  const struct deferred_init *deferred = &process_executable->deferred;
  const Elf64_Dyn *dynamic = home.dlfo_link_map->l_ld;
  const struct displaced *old = find_displaced((struct query){
      .executable = process_executable,
      .name = name,
      .after_rank = min_u64(precedence_rank(deferred, dynamic), deferred->named.count),
      .excluded = dynamic,
  });
  return old ? address_of(old) : NULL;
}
