#include "feature/debug/tools.h"

#include "feature/debug/gdb.h"
#include "feature/debug/perf.h"

/* A symbol's size comes from its object, and perf's records copy that many bytes. */
static bool is_own_code(const graft_link *link, const struct export *entry) {
  const struct segment *code = &link->link.layout.segments[GRAFT_CODE];
  if (!(entry->flags & GRAFT_SYMBOL_FUNCTION) || !entry->size)
    return false;
  if (link->module->backend == &bpf_backend)
    return link->module->allocation.region && entry->address > UINT32_MAX;
  return range_fits(entry->address - code->address, entry->size, code->size);
}

static bool tell_perf(graft_link *link, uint64_t flags) {
  const struct exports *exports = link->module->exports;
  struct perf_function *functions =
      arena_array(&link->arena, exports->total_count, sizeof *functions, 0);
  if (!functions)
    return false;
  size_t count = 0;
  for (const struct export *entry = exports->entries;
       entry < exports->entries + exports->total_count; entry++)
    if (is_own_code(link, entry))
      functions[count++] =
          (struct perf_function){export_name(exports, entry), entry->address, entry->size};
  return (!(flags & GRAFT_SESSION_PERF_MAP) || perf_write_map(&link->arena, functions, count)) &&
         (!(flags & GRAFT_SESSION_JITDUMP) || perf_write_jitdump(&link->arena, functions, count));
}

bool tools_announce(graft_link *link) {
  graft_module *module = link->module;
  uint64_t flags = link->session->options.flags;
  if (module->backend == &image_backend)
    return true;
  if ((flags & GRAFT_SESSION_GDB) && module->backend != &bpf_backend) {
    module->gdb_entry = gdb_register(&link->link.graph, &link->session->heap);
    if (!module->gdb_entry)
      return false;
  }
  return !(flags & PERF_FLAGS) || tell_perf(link, flags);
}
