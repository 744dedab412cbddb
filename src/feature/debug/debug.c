/* Debuggers and profilers. A module's state here is its entry in GDB's list. */
#include "feature/debug/gdb.h"
#include "feature/debug/perf.h"
#include "session/session.h"

enum {
  PERF_FLAGS = GRAFT_SESSION_PERF_MAP | GRAFT_SESSION_JITDUMP
};

extern const struct feature debug_feature;

static bool tell_perf(graft_link *link, uint64_t flags) {
  const struct exports *exports = link->module->exports;
  struct perf_function *functions =
      arena_array(&link->arena, exports->total_count, sizeof *functions, 0);
  if (!functions)
    return false;
  size_t count = 0;
  for (const struct export *entry = exports->entries;
       entry < exports->entries + exports->total_count; entry++)
    if ((entry->flags & GRAFT_SYMBOL_FUNCTION) && entry->size &&
        link->backend->is_machine_code(link, entry))
      functions[count++] =
          (struct perf_function){export_name(exports, entry), entry->address, entry->size};
  return (!(flags & GRAFT_SESSION_PERF_MAP) || perf_write_map(&link->arena, functions, count)) &&
         (!(flags & GRAFT_SESSION_JITDUMP) || perf_write_jitdump(&link->arena, functions, count));
}

static bool announce(graft_link *link) {
  uint64_t flags = link->session_flags;
  if ((flags & GRAFT_SESSION_GDB) && link->backend->runs_in_place) {
    struct gdb_entry *entry = gdb_register(&link->link.graph, &link->session->heap);
    if (!entry)
      return false;
    feature_attach(&link->module->features, &debug_feature, entry);
  }
  return !(flags & PERF_FLAGS) || !link->backend->is_machine_code || tell_perf(link, flags);
}

static void destroy(graft_module *module) {
  gdb_unregister(feature_state(&module->features, &debug_feature), &module->session->heap);
}

const struct feature debug_feature = {
    .name = "support for GDB and perf",
    .session_flags = GRAFT_SESSION_GDB | PERF_FLAGS,
    /* In a memfd, GDB cannot set breakpoints, and perf takes the code for a file's. */
    .implied_session_flags = GRAFT_SESSION_KEEP_LOCAL_NAMES | GRAFT_SESSION_ANONYMOUS_MEMORY,
    .linked = announce,
    .destroy = destroy,
};
