#include "backend/native/libgcc.h"

#include "os/files.h"
#include "runtime/libraries.h"

/* Only libgcc.a has __cpu_features2, and only the __cpu_indicator_init beside it fills that in. */
static bool find_in_shared(const graft_graph *graph, struct name name, uint64_t *address) {
  if (after_prefix(name.text, "__cpu_") &&
      graph_find_global(graph, "__cpu_features2") != GRAFT_NONE)
    return false;
  return library_find_compiler_helper(name, address);
}

/* This waits until every fallback is open, since one of them may be the host's choice of libgcc. */
bool libgcc_find(graft_link *link, struct import *import) {
  import->found = session_uses_process(link->session) &&
                  link->fallbacks_used == link->fallbacks.count &&
                  !(import->flags & GRAFT_SYMBOL_WEAK) &&
                  find_in_shared(&link->link.graph, import->name, &import->address);
  return import->found;
}

static bool lacks_helper(const struct link *link) {
  VECTOR_FOR_EACH (index, &link->unresolved) {
    const struct symbol *symbol = &link->graph.symbols.items[*index];
    uint64_t address;
    if (symbol_is_wanted(symbol) && after_prefix(symbol->name, "__") &&
        !find_in_shared(&link->graph, name_of(symbol->name), &address))
      return true;
  }
  return false;
}

static bool has_archive(const graft_link *link) {
  VECTOR_FOR_EACH (fallback, &link->fallbacks) {
    const char *last_part = strrchr(fallback->name, '/');
    if (last_part && strcmp(last_part, "/libgcc.a") == 0)
      return true;
  }
  return false;
}

bool libgcc_open_fallback(struct link *inner, const struct input **archive, bool *done) {
  graft_link *link = inner->context;
  if (link->fallbacks_used == link->fallbacks.count && session_uses_process(link->session) &&
      !has_archive(link) && lacks_helper(inner)) {
    const char *path = file_find_libgcc(&link->arena);
    if (path && !VECTOR_PUSH(&link->arena, &link->fallbacks,
                             (struct fallback){.name = path, .is_path = true}))
      return false;
  }
  return inputs_open_fallback(inner, archive, done);
}
