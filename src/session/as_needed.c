#include "session/as_needed.h"

#include "format/elf/shared_library.h"

struct needs {
  const struct link *link;
  bool is_fallback;
  struct name_table plain, versioned; /* the second holds its names without their versions */
};

static bool collect_needs(graft_graph *graph, struct needs *needs) {
  VECTOR_FOR_EACH (index, &graph->wanted_names) {
    const struct name_entry *entry = &graph->names.entries.items[*index];
    if (entry->symbol == GRAFT_NONE || !symbol_is_wanted(&graph->symbols.items[entry->symbol]))
      continue;
    /* ld never binds a hidden reference to a library. graft does if nothing else defines it. */
    if ((graph->symbols.items[entry->symbol].flags & GRAFT_SYMBOL_HIDDEN) && !needs->is_fallback)
      continue;
    size_t length = strcspn(entry->name.text, "@");
    bool has_version = length < entry->name.length;
    const char *text =
        has_version ? arena_string(graph->arena, entry->name.text, length) : entry->name.text;
    if (!text || names_enter(has_version ? &needs->versioned : &needs->plain, graph->arena,
                             name_sized(text, length)) == GRAFT_NONE)
      return false;
  }
  return true;
}

static bool holds(const struct name_table *table, const char *name) {
  return table->entries.count && names_find(table, name_of(name)) != GRAFT_NONE;
}

static bool is_wanted(void *context, const char *name, bool is_default) {
  const struct needs *needs = context;
  if (holds(&needs->versioned, name))
    return true;
  if (!is_default || !holds(&needs->plain, name))
    return false;
  VECTOR_FOR_EACH (input, &needs->link->inputs)
    if (input->library && input->library_defines(input->library, name))
      return false;
  return true;
}

bool library_is_needed(struct link *link, struct bytes file, bool is_fallback) {
  struct needs needs = {.link = link, .is_fallback = is_fallback};
  return collect_needs(&link->graph, &needs) && elf_library_defines_any(file, is_wanted, &needs);
}
