/* Finding symbols and modules after their links, by name and by address. */
#include "base/options.h"
#include "session/object_map.h"
#include "session/scope.h"

void *graft_lookup(const graft_module *module, const char *symbol) {
  if (!module || !symbol)
    return NULL;
  FOR_EACH_FEATURE_WITH (lookup, feature, &module->features)
    return feature->lookup(module, symbol);
  if (!module->exports || !module->backend->pointer_to)
    return NULL;
  const struct export *entry = exports_find(module->exports, name_of_inline(symbol));
  return entry ? module->backend->pointer_to(module, entry) : NULL;
}

void *graft_session_lookup(graft_session *session, const char *symbol, graft_module **module) {
  graft_module *provider = NULL;
  void *address = symbol ? scope_lookup(session, name_of(symbol), NULL, &provider) : NULL;
  if (module)
    *module = address ? provider : NULL;
  return address;
}

bool graft_module_get_export(const graft_module *module, size_t index, graft_export *result) {
  if (!module || !module->exports || index >= module->exports->count)
    return false;
  const struct export *entry = &module->exports->entries[index];
  graft_export ours = {
      .name = export_name(module->exports, entry),
      .length = entry->size,
      .flags = entry->flags & (SYMBOL_PUBLIC_FLAGS & ~GRAFT_SYMBOL_ROOT),
  };
  ours.address = graft_lookup(module, ours.name);
  options_write(result, &ours, sizeof ours);
  return true;
}

/* Only the memory's lock keeps an unloaded module from being freed while this looks at it. */
static bool is_loaded(const void *owner) {
  const graft_module *module = owner;
  return (module->serial || module->is_placed) && !module->is_unloaded &&
         !(module->parent && module->parent->is_unloaded);
}

graft_module *module_holding(graft_session *session, uint64_t address) {
  return memory_owner(&session->memory, address, is_loaded);
}

static graft_module *hosts_handle(graft_module *module) {
  return module && module->parent ? module->parent : module;
}

graft_module *module_at(graft_session *session, uint64_t address) {
  return hosts_handle(module_holding(session, address));
}

bool graft_symbolize(graft_session *session, const void *address, graft_location *location) {
  graft_location ours = {0};
  session_lock(session);
  graft_module *holder = module_holding(session, (uintptr_t)address);
  if (holder && holder->serial) {
    const struct export *entry = exports_at(holder->exports, (uintptr_t)address);
    ours.object = object_map_find(holder->object_map, (uintptr_t)address);
    ours.module = hosts_handle(holder);
    ours.symbol = entry ? export_name(holder->exports, entry) : NULL;
    ours.offset = entry ? (uintptr_t)address - entry->address : 0;
  }
  session_unlock(session);
  options_write(location, &ours, sizeof ours);
  return ours.module != NULL;
}
