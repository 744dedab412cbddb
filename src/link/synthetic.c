/* Symbols that the linker itself defines. */
#include "link/steps.h"

enum side {
  START,
  END
};

static const struct boundary {
  const char *name;
  uint8_t section;
  uint8_t side;
} boundaries[] = {
    {"_GLOBAL_OFFSET_TABLE_", SECTION_GOT, START},
    {"_TLS_MODULE_BASE_", SECTION_TDATA, START},
    {"__preinit_array_start", SECTION_PREINIT_ARRAY, START},
    {"__preinit_array_end", SECTION_PREINIT_ARRAY, END},
    {"__init_array_start", SECTION_INIT_ARRAY, START},
    {"__init_array_end", SECTION_INIT_ARRAY, END},
    {"__fini_array_start", SECTION_FINI_ARRAY, START},
    {"__fini_array_end", SECTION_FINI_ARRAY, END},
    {"__executable_start", SECTION_INIT, START},
    {"__etext", SECTION_TEXT, END},
    {"_etext", SECTION_TEXT, END},
    {"etext", SECTION_TEXT, END},
    {"__data_start", SECTION_DATA, START},
    {"data_start", SECTION_DATA, START},
    {"_edata", SECTION_DATA, END},
    {"edata", SECTION_DATA, END},
    {"__bss_start", SECTION_BSS, START},
    {"_end", SECTION_BSS, END},
    {"end", SECTION_BSS, END},
};

static void define_boundary(graft_graph *graph, graft_symbol index, graft_section section,
                            enum side side) {
  struct symbol *symbol = &graph->symbols.items[index];
  symbol->kind = GRAFT_SYMBOL_BOUNDARY;
  symbol->place = section;
  symbol->value = side;
  symbol->flags |= SYMBOL_SYNTHETIC;
  if (graph->sections.items[section].protection == GRAFT_THREAD_DATA)
    symbol->flags |= GRAFT_SYMBOL_THREAD_LOCAL;
}

static void define_if_section_bound(graft_graph *graph, graft_symbol symbol, const char *name) {
  const char *start_of = after_prefix(name, "__start_");
  const char *section_name = start_of ? start_of : after_prefix(name, "__stop_");
  uint32_t entry = section_name ? names_find(&graph->names, name_of(section_name)) : GRAFT_NONE;
  if (entry != GRAFT_NONE && graph->names.entries.items[entry].section != GRAFT_NONE)
    define_boundary(graph, symbol, graph->names.entries.items[entry].section,
                    start_of ? START : END);
}

/* Linked code passes the address of __dso_handle to __cxa_atexit. The word there holds the target's
 * handle_value, from which graft's own __cxa_atexit finds the module. */
graft_symbol define_dso_handle(struct link *link, bool is_shared) {
  graft_graph *graph = &link->graph;
  link->is_dso_handle_shared |= is_shared;
  if (link->dso_handle != GRAFT_NONE)
    return link->dso_handle;
  const uint8_t *content = (const uint8_t *)&link->target->handle_value;
  graft_block block = graph_add_block(graph, SECTION_RODATA, content, sizeof(uint64_t), 3);
  if (block == GRAFT_NONE)
    return GRAFT_NONE;
  graph->blocks.items[block].flags |= BLOCK_RETAINED;
  return link->dso_handle = graph_add_anonymous(graph, block, 0);
}

__attribute__((noinline)) static bool define_by_name(struct link *link, graft_symbol symbol,
                                                     const char *name) {
  graft_graph *graph = &link->graph;
  if (!strcmp(name, "__dso_handle")) {
    graft_symbol handle = define_dso_handle(link, true);
    if (handle == GRAFT_NONE)
      return false;
    graph_define_at(graph, symbol, handle);
    graph->symbols.items[symbol].flags |= SYMBOL_SYNTHETIC;
    return true;
  }
  for (size_t i = 0; i < COUNT_OF(boundaries); i++)
    if (!strcmp(name, boundaries[i].name))
      define_boundary(graph, symbol, boundaries[i].section, boundaries[i].side);
  define_if_section_bound(graph, symbol, name);
  return true;
}

bool define_if_synthetic(struct link *link, graft_symbol symbol, bool last_resort) {
  const char *name = link->graph.symbols.items[symbol].name;
  return LIKELY((name[0] == '_') == last_resort) || after_prefix(name, "_Z") ||
         define_by_name(link, symbol, name);
}

/* In the order of their first mention in an object. The order of graph->names would not do, because
 * a large link enters the names of every archive's index first. */
__attribute__((cold)) bool allocate_commons(graft_graph *graph) {
  VECTOR_FOR_EACH (symbol, &graph->symbols) {
    if (symbol->kind != SYMBOL_COMMON)
      continue;
    uint32_t name = names_find(&graph->names, name_of(symbol->name));
    unsigned alignment_log2 =
        symbol->value > 1 ? 64 - (unsigned)__builtin_clzll(symbol->value - 1) : 0;
    graft_block block = graph_add_block(graph, symbol->place, NULL, symbol->size, alignment_log2);
    if (block == GRAFT_NONE)
      return false;
    graph->blocks.items[block].object = graph->names.entries.items[name].object;
    graph->blocks.items[block].input_name = "COMMON";
    symbol->kind = GRAFT_SYMBOL_DEFINED;
    symbol->place = block;
    symbol->value = 0;
  }
  graph->has_commons = false;
  return true;
}
