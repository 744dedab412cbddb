#include "feature/executable/precedence.h"

uint32_t precedence_rank(const struct deferred_init *deferred, const Elf64_Dyn *dynamic) {
  uint32_t index = 0;
  while (index < deferred->named.count && deferred->named.items[index].object.dynamic != dynamic)
    index++;
  return index + 1;
}

/* A versioned definition cannot override another library's, whose users ask for that library's
 * version. A unique symbol need not, since the loader already keeps one copy of it. */
static bool can_override(const struct loaded *object, const char *name) {
  const Elf64_Sym *symbol = loaded_find(object, name, NULL);
  return symbol && !loaded_has_version(object, symbol) &&
         ELF64_ST_BIND(symbol->st_info) != STB_GNU_UNIQUE &&
         ELF64_ST_TYPE(symbol->st_info) != STT_TLS;
}

struct search {
  const struct deferred_init *deferred;
  struct overrides *overrides;
  const struct named_library *library;
  bool has_failed;
};

static bool add_override(struct search *search, const char *name) {
  const struct named_library *first = search->deferred->named.items;
  while (!can_override(&first->object, name))
    first++;
  struct overrides *overrides = search->overrides;
  return VECTOR_PUSH(overrides->arena, &overrides->list, (struct override){name, first->handle});
}

static bool compare_with_earlier(const struct loaded *earlier, void *context) {
  struct search *search = context;
  const struct loaded *library = &search->library->object;
  if (earlier->dynamic == library->dynamic)
    return false;
  if (precedence_rank(search->deferred, earlier->dynamic) <= search->deferred->named.count)
    return true;
  uint32_t count = loaded_symbol_count(library);
  for (uint32_t i = 1; i < count && !search->has_failed; i++) {
    if (!loaded_may_both_define(library, i, earlier))
      continue;
    const char *name = loaded_name(library, &library->symbols[i]);
    search->has_failed = loaded_find(earlier, name, NULL) && can_override(library, name) &&
                         !add_override(search, name);
  }
  return !search->has_failed;
}

bool precedence_find_overrides(const struct deferred_init *deferred, struct overrides *overrides) {
  struct search search = {.deferred = deferred, .overrides = overrides};
  for (uint32_t i = 0; i < deferred->named.count && !search.has_failed; i++) {
    search.library = &deferred->named.items[i];
    loaded_for_each(compare_with_earlier, &search);
  }
  return !search.has_failed;
}
