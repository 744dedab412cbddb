#include "runtime/startup.h"

#include <unistd.h>

typedef void constructor(int argc, char **argv, char **envp);
typedef void destructor(void);
typedef uint64_t ifunc_resolver(void);

bool startup_is_needed(const graft_graph *graph) {
  const struct section *sections = graph->sections.items;
  return sections[SECTION_IFUNC_SLOTS].size | sections[SECTION_PREINIT_ARRAY].size |
         sections[SECTION_INIT].size | sections[SECTION_INIT_ARRAY].size |
         sections[SECTION_FINI_ARRAY].size | sections[SECTION_FINI].size;
}

static struct table table_of(const graft_graph *graph, graft_section section) {
  return (struct table){graph->sections.items[section].address,
                        graph->sections.items[section].size};
}

void startup_describe(struct startup *startup, const graft_graph *graph) {
  *startup = (struct startup){
      .ifunc_slots = table_of(graph, SECTION_IFUNC_SLOTS),
      .preinit_array = table_of(graph, SECTION_PREINIT_ARRAY),
      .init = table_of(graph, SECTION_INIT),
      .init_array = table_of(graph, SECTION_INIT_ARRAY),
      .fini_array = table_of(graph, SECTION_FINI_ARRAY),
      .fini = table_of(graph, SECTION_FINI),
  };
}

/* Zero for the 0 and -1 that old .ctors tables begin and end with. */
static uintptr_t entry_at(struct table table, uint64_t offset) {
  uintptr_t entry = load64((const void *)(uintptr_t)(table.address + offset));
  return entry == UINTPTR_MAX ? 0 : entry;
}

bool startup_resolve_ifuncs(const struct startup *startup, struct memory *memory,
                            const struct allocation *allocation, graft_error **error) {
  struct table slots = startup->ifunc_slots;
  for (uint64_t at = 0; at + 8 <= slots.size; at += 8) {
    uint64_t function = ((ifunc_resolver *)entry_at(slots, at))();
    if (!memory_patch(memory, allocation, slots.address + at, &function, sizeof function, error))
      return false;
  }
  return true;
}

static void run_destructors(void *argument) {
  const struct startup *startup = argument;
  for (uint64_t at = align_down(startup->fini_array.size, 8); at; at -= 8)
    if (entry_at(startup->fini_array, at - 8))
      ((destructor *)entry_at(startup->fini_array, at - 8))();
  if (startup->fini.size)
    ((destructor *)(uintptr_t)startup->fini.address)();
}

/* Being registered before any constructor runs, they run after every handler that those add. */
bool startup_register_destructors(struct startup *startup, struct exit_handlers *handlers,
                                  graft_error **error) {
  if (!startup->fini_array.size && !startup->fini.size)
    return true;
  return (handlers ? exit_handlers_add(handlers, run_destructors, startup)
                   : __cxa_atexit(run_destructors, startup, startup->dso_handle) == 0) ||
         error_no_memory(error);
}

static void run_table(struct table table, int argc, char **argv) {
  for (uint64_t at = 0; at + 8 <= table.size; at += 8)
    if (entry_at(table, at))
      ((constructor *)entry_at(table, at))(argc, argv, environ);
}

void startup_run_preinit(const struct startup *startup, int argc, char **argv) {
  run_table(startup->preinit_array, argc, argv);
}

void startup_run_constructors(const struct startup *startup, int argc, char **argv) {
  if (startup->init.size)
    ((constructor *)(uintptr_t)startup->init.address)(argc, argv, environ);
  run_table(startup->init_array, argc, argv);
}

/* glibc has handlers too if a resolver gave the module its __cxa_atexit. It does not release their
 * lock in a child. */
void startup_finalize(const struct startup *startup, struct exit_handlers *handlers) {
  if (startup->dso_handle) {
    fork_block();
    __cxa_finalize(startup->dso_handle);
    fork_unblock();
  }
  exit_handlers_run(handlers);
}
