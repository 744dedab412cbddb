/* The calls of <graft/symbols.h> that any kind of link can use. */
#include "graph/renames.h"
#include "session/session.h"

#include <graft/symbols.h>

enum {
  MAX_ALIAS_DEPTH = 256
};

struct alias {
  graft_symbol symbol;
  graft_symbol target; /* or GRAFT_NONE */
  int64_t addend;
};

struct aliases {
  struct name_table names;
  VECTOR(struct alias) list; /* by index in `names` */
};

/* The graph of a link that is not running, or NULL. `call` is the public function that asks. */
static graft_graph *graph_to_prepare(graft_link *link, bool has_name, const char *call) {
  if (!link)
    return NULL;
  graft_graph *graph = &link->link.graph;
  if (link->module || !has_name)
    error_set(&graph->error, GRAFT_ERROR_USAGE, "%s needs %s", call,
              has_name ? "a link that is not running" : "a name");
  return graph->error ? NULL : graph;
}

bool graft_link_wrap(graft_link *link, const char *symbol) {
  graft_graph *graph = graph_to_prepare(link, symbol, __func__);
  if (!graph)
    return false;
  const char *wrapper = arena_format(graph->arena, "__wrap_%s", symbol);
  const char *real = arena_format(graph->arena, "__real_%s", symbol);
  if (!wrapper || !real)
    return false;
  const char *plain = real + strlen("__real_");
  return graph_add_rename(graph, plain, wrapper) && graph_add_rename(graph, real, plain);
}

bool graft_link_allow_duplicates(graft_link *link) {
  graft_graph *graph = graph_to_prepare(link, true, __func__);
  if (graph)
    graph->allows_duplicates = true;
  return graph != NULL;
}

/* Follows a chain of aliases to its end, adding up their addends. */
static bool flatten_alias(graft_graph *graph, const struct aliases *aliases, struct alias *alias) {
  for (unsigned depth = 0; alias->target != GRAFT_NONE; depth++) {
    uint32_t next = names_find(&aliases->names, name_of(graph->symbols.items[alias->target].name));
    if (next == GRAFT_NONE)
      break;
    if (depth == MAX_ALIAS_DEPTH)
      return error_set(&graph->error, GRAFT_ERROR_USAGE,
                       "the alias '%s' leads to itself, or through more than %d others",
                       graph->symbols.items[alias->symbol].name, MAX_ALIAS_DEPTH);
    struct alias inner = aliases->list.items[next];
    alias->target = inner.target;
    alias->addend = (int64_t)((uint64_t)alias->addend + (uint64_t)inner.addend);
  }
  return true;
}

static bool define_alias(graft_graph *graph, struct alias alias) {
  enum {
    OWN_FLAGS = GRAFT_SYMBOL_GLOBAL | GRAFT_SYMBOL_HIDDEN | GRAFT_SYMBOL_ROOT,
    TARGET_FLAGS = GRAFT_SYMBOL_FUNCTION | GRAFT_SYMBOL_THREAD_LOCAL | SYMBOL_IFUNC,
  };
  struct symbol *symbol = &graph->symbols.items[alias.symbol];
  struct symbol target = {.kind = GRAFT_SYMBOL_ABSOLUTE};
  if (alias.target != GRAFT_NONE)
    target = graph->symbols.items[alias.target];
  if (target.kind == GRAFT_SYMBOL_UNDEFINED)
    return true; /* the link fails later, with every other missing root */
  if (target.kind == GRAFT_SYMBOL_IMPORTED) {
    error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
              "'%s' cannot be an alias of '%s', which is defined outside the link", symbol->name,
              target.name);
    return error_hint(&graph->error, "define a function that calls it");
  }
  if (alias.addend && (target.kind == GRAFT_SYMBOL_BOUNDARY || (target.flags & SYMBOL_IFUNC)))
    return error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
                     "'%s' cannot be at an offset from '%s', a section's boundary or an ifunc",
                     symbol->name, target.name);
  *symbol = (struct symbol){.name = symbol->name,
                            .value = target.value + (uint64_t)alias.addend,
                            .place = target.place,
                            .flags = (symbol->flags & OWN_FLAGS) | (target.flags & TARGET_FLAGS),
                            .kind = target.kind};
  return true;
}

static bool define_aliases(graft_graph *graph, void *context) {
  struct aliases *aliases = context;
  VECTOR_FOR_EACH (alias, &aliases->list)
    if (!flatten_alias(graph, aliases, alias) || !define_alias(graph, *alias))
      return false;
  return true;
}

/* The link's aliases are the context of the one pass that defines them. */
static struct aliases *aliases_of(graft_link *link) {
  VECTOR_FOR_EACH (pass, &link->link.passes)
    if (pass->run == define_aliases)
      return pass->context;
  struct aliases *aliases = arena_array(&link->arena, 1, sizeof *aliases, 0);
  return aliases && graft_link_add_pass(link, GRAFT_PRE_PRUNE, define_aliases, aliases) ? aliases
                                                                                        : NULL;
}

bool graft_link_add_alias(graft_link *link, const char *name, const char *target, int64_t addend) {
  graft_graph *graph = graph_to_prepare(link, name, __func__);
  struct aliases *aliases = graph ? aliases_of(link) : NULL;
  if (!aliases)
    return false;
  /* Until the pass, a weak definition keeps archives and libraries from being searched for it. */
  struct alias alias = {graft_graph_add_absolute(graph, name, 0, GRAFT_SYMBOL_WEAK), GRAFT_NONE,
                        addend};
  if (target && graph->renames)
    target = graph_rename_reference(graph, name_of(target)).text;
  if (target)
    alias.target = graft_graph_add_external(graph, target, GRAFT_SYMBOL_ROOT);
  if (graph->error)
    return false;
  uint32_t index =
      names_enter(&aliases->names, graph->arena, name_of(graph->symbols.items[alias.symbol].name));
  if (index >= aliases->list.count)
    return index != GRAFT_NONE && VECTOR_PUSH(graph->arena, &aliases->list, alias);
  aliases->list.items[index] = alias;
  return true;
}

bool graft_graph_hide_symbol(graft_graph *graph, graft_symbol index) {
  if (graph->stage > GRAFT_PRE_PRUNE || index >= graph->symbols.count ||
      !(graph->symbols.items[index].flags & GRAFT_SYMBOL_GLOBAL))
    return error_set(&graph->error, GRAFT_ERROR_USAGE,
                     "%s needs a global of this graph, and to be called by GRAFT_PRE_PRUNE",
                     __func__);
  graph->symbols.items[index].flags |= GRAFT_SYMBOL_HIDDEN;
  return true;
}
