/* From Mach-O's names to the graph's. A C name `x` is `_x` in Mach-O, and `x` in the graph. */
#include "format/macho/reader.h"
#include "graph/renames.h"

const char *macho_global_name(struct arena *arena, const char *name) {
  return name[0] == '_' ? name + 1 : arena_format(arena, "asm:%s", name);
}

/* glibc's headers give these their assembly names literally, so they come with no underscore. */
static bool is_spelled_out_by_glibc(const char *name) {
  static const char names[][sizeof "at_quick_exit"] = {
      "at_quick_exit", "basename",   "btowc",   "index",     "memchr",  "memrchr", "rawmemchr",
      "rindex",        "strcasestr", "strchr",  "strchrnul", "strpbrk", "strrchr", "strstr",
      "wcschr",        "wcspbrk",    "wcsrchr", "wcsstr",    "wcswcs",  "wctob",   "wmemchr",
  };
  for (size_t i = 0; i < COUNT_OF(names); i++)
    if (strcmp(name, names[i]) == 0)
      return true;
  return false;
}

/* `section` is "SEGMENT$section". */
static graft_symbol add_boundary(struct macho_reader *reader, const char *name, const char *section,
                                 bool is_end) {
  char *section_name = arena_string(reader->graph->arena, section, strlen(section));
  if (!section_name)
    return GRAFT_NONE;
  *strchr(section_name, '$') = ',';
  struct symbol boundary = {
      .name = name,
      .kind = GRAFT_SYMBOL_BOUNDARY,
      .place = macho_output_section(reader->graph, section_name),
      .value = is_end,
  };
  return boundary.place == GRAFT_NONE ? GRAFT_NONE : graph_add_local(reader->graph, boundary);
}

/* Even with this system's headers, such an import is bound under an ABI of its own. */
static void mark_convention(struct macho_reader *reader, struct symbol *symbol) {
  enum macho_convention convention = reader->machine->convention_of(symbol->name);
  if (LIKELY(convention == MACHO_SAME_CONVENTION))
    return;
  unsigned abi = reader->graph->objects.items[reader->object].abi;
  symbol->flags |= abi << SYMBOL_ABI_SHIFT;
  reader->graph->foreign_abis |= 1U << abi;
  if (convention == MACHO_ALWAYS_DIFFERS) {
    symbol->flags |= SYMBOL_OWN_CONVENTION;
    reader->graph->has_many_abis = true;
  }
}

graft_symbol macho_add_external(struct macho_reader *reader, struct symbol symbol) {
  const char *name = symbol.name;
  if (UNLIKELY(name[0] != '_')) {
    const char *start = after_prefix(name, "section$start$");
    const char *section = start ? start : after_prefix(name, "section$end$");
    if (section && strchr(section, '$'))
      return add_boundary(reader, name, section, !start);
  }
  if (name[0] == '_' || reader->abi != ABI_HOST || !is_spelled_out_by_glibc(name))
    symbol.name = macho_global_name(reader->graph->arena, name);
  if (UNLIKELY(reader->graph->renames) && symbol.name && symbol.kind == GRAFT_SYMBOL_UNDEFINED)
    symbol.name = graph_rename_reference(reader->graph, name_of(symbol.name)).text;
  if (!symbol.name)
    return GRAFT_NONE;
  mark_convention(reader, &symbol);
  return graph_add_global(reader->graph, symbol, reader->object);
}
