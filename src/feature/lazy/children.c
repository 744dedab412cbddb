/* Linking some of a lazy module's objects as a child module. */
#include "backend/native/native.h"
#include "backend/native/thread_locals.h"
#include "feature/lazy/lazy.h"
#include "feature/lazy/long_lock.h"
#include "format/format.h"
#include "graph/describe.h"
#include "session/dependencies.h"

/* One for the process, like dlopen's. With a lock for each module, two threads whose constructors
 * call each other's modules would deadlock. */
static struct long_lock linking;

/* ---- Choosing the objects, and whose definitions count ---- */

static bool read_object(graft_link *link, struct lazy_link *state, uint32_t index) {
  struct lazy_object *object = &state->lazy->objects[index];
  if (!VECTOR_PUSH(&link->arena, &state->objects, index))
    return false;
  object->state = LAZY_LINKING;
  return format_read_object(&link->link.graph, object->object);
}

static bool is_strong(const struct symbol *symbol) {
  return symbol->kind != GRAFT_SYMBOL_UNDEFINED && symbol->kind != SYMBOL_COMMON &&
         !(symbol->flags & GRAFT_SYMBOL_WEAK);
}

/* Whether the link's own view of a global may stand, though its definer is not in the link. Any
 * copy of an inline function or variable will do, and the first to be linked is kept. */
static bool can_define(const struct symbol *symbol, const struct lazy_global *global) {
  if (symbol->kind == GRAFT_SYMBOL_UNDEFINED)
    return false;
  return is_strong(symbol) || ((global->flags & GRAFT_SYMBOL_WEAK) && !global->is_common);
}

/* Reads the first object, and then those that define the variables that the link needs. */
static bool read_objects(graft_link *link, struct lazy_link *state) {
  graft_graph *graph = &link->link.graph;
  if (!read_object(link, state, state->objects.items[--state->objects.count]))
    return false;
  for (uint32_t i = 0; i < graph->names.entries.count; i++) {
    struct name_entry entry = graph->names.entries.items[i];
    const struct lazy_global *global = lazy_find(state->lazy, entry.name);
    if (entry.symbol == GRAFT_NONE || !global || global->child || is_lazy_function(global) ||
        can_define(&graph->symbols.items[entry.symbol], global))
      continue;
    if (state->lazy->objects[global->definer].state == LAZY_WAITING &&
        !read_object(link, state, global->definer))
      return false;
  }
  return true;
}

static bool fail_duplicate(graft_graph *graph, const struct name_entry *entry,
                           const struct lazy_global *global) {
  return error_set(&graph->error, GRAFT_ERROR_DUPLICATE, "'%s' is defined in both %s and %s",
                   entry->name.text, global->child->name, graph_object_name(graph, entry->object));
}

/* Drops the definitions that another object's win over. For each function that stays, sets
 * stubs[symbol] to an import of its stub. */
static bool settle_definitions(graft_graph *graph, const struct lazy_module *lazy,
                               graft_symbol *stubs) {
  VECTOR_FOR_EACH (entry, &graph->names.entries) {
    const struct lazy_global *global = lazy_find(lazy, entry->name);
    if (entry->symbol == GRAFT_NONE || !global)
      continue;
    struct symbol symbol = graph->symbols.items[entry->symbol];
    if (symbol.kind == GRAFT_SYMBOL_UNDEFINED)
      continue;
    if (global->child && is_strong(&symbol))
      return fail_duplicate(graph, entry, global);
    if (global->child || (is_lazy_function(global) && !can_define(&symbol, global)))
      graft_graph_make_import(graph, entry->symbol);
    else if (is_lazy_function(global))
      stubs[entry->symbol] = graph_add_local(graph, (struct symbol){symbol.name, global->stub,
                                                                    .flags = GRAFT_SYMBOL_FUNCTION,
                                                                    .kind = GRAFT_SYMBOL_IMPORTED});
  }
  return !graph->error;
}

static bool takes_address(const graft_graph *graph, const struct block *block,
                          const struct edge *edge) {
  const struct arch *arch = graph->arch;
  const struct edge_kind *kind = &arch->edge_kinds[edge->kind];
  if (arch->is_branch(graph, block, edge) || (edge->addend && edge->addend != arch->pc_addend))
    return false;
  return kind->entry == ENTRY_GOT_SLOT || kind->formula == FORMULA_ADDRESS ||
         kind->formula == FORMULA_DELTA || kind->formula == FORMULA_PAGE_DELTA;
}

/* Everyone else knows a function by its stub, so the child's own pointers to it must be the same.
 * Its calls stay direct. */
static void use_stubs_as_addresses(graft_graph *graph, const graft_symbol *stubs) {
  VECTOR_FOR_EACH (block, &graph->blocks) {
    for (uint32_t i = 0; block->section != SECTION_EH_FRAME && i < block->edge_count; i++) {
      struct edge *edge = &block_edges(graph, block)[i];
      if (stubs[edge->target] != GRAFT_NONE && takes_address(graph, block, edge))
        edge->target = stubs[edge->target];
    }
  }
}

/* ---- The hooks ---- */

bool child_run(graft_link *link, struct lazy_link *state, struct target *target) {
  graft_graph *graph = &link->link.graph;
  link->module->parent = state->lazy->parent;
  target->handle_value = (uintptr_t)state->lazy->parent;
  graph->allows_coarse_blocks = false;
  if (!read_objects(link, state))
    return false;
  graft_symbol *stubs = arena_array(graph->arena, graph->symbols.count, sizeof *stubs, 0xff);
  if (!stubs || !settle_definitions(graph, state->lazy, stubs))
    return false;
  use_stubs_as_addresses(graph, stubs);
  return native_bind_dso_handle(link) && link_run(&link->link, target);
}

static bool fail_cycle(const struct lazy_global *global, graft_error **error) {
  error_set(error, GRAFT_ERROR_IN_USE, "'%s' is needed while %s, which defines it, is being linked",
            global->node.name.text, global->lazy->objects[global->definer].object.name);
  return error_hint(error, "put objects that use each other's variables in one lazy link");
}

bool child_claim_import(graft_link *link, const struct lazy_module *lazy, struct import *import) {
  graft_graph *graph = &link->link.graph;
  const struct lazy_global *global = lazy_find(lazy, import->name);
  if (!global || import->is_defined)
    return false;
  if ((global->flags ^ import->flags) & GRAFT_SYMBOL_THREAD_LOCAL) {
    error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
              "'%s' is thread-local in only one of %s and %s", import->name.text, link->name,
              lazy->objects[global->definer].object.name);
    return true;
  }
  if (!is_lazy_function(global) && !global->child) {
    /* If its definer is linked, the definition gave way to one outside, as this import will. */
    return lazy->objects[global->definer].state != LAZY_LINKED &&
           !fail_cycle(global, &graph->error);
  }
  import->found = true;
  import->address = is_lazy_function(global) ? global->stub : global->address;
  if (global->flags & GRAFT_SYMBOL_THREAD_LOCAL) {
    import->tls = thread_locals_area(global->child);
    thread_locals_check_area(link, import->symbol, import->tls, global->child->name);
  }
  return true;
}

/* Calls `visit` for each global that the link has an address for. */
static void for_each_global(graft_link *link, const struct lazy_module *lazy,
                            void (*visit)(struct lazy_global *, graft_link *, graft_symbol)) {
  VECTOR_FOR_EACH (entry, &link->link.graph.names.entries) {
    struct lazy_global *global = lazy_find(lazy, entry->name);
    if (global && entry->symbol != GRAFT_NONE)
      visit(global, link, entry->symbol);
  }
}

static void note_definition(struct lazy_global *global, graft_link *link, graft_symbol index) {
  const graft_graph *graph = &link->link.graph;
  const struct symbol *symbol = &graph->symbols.items[index];
  bool is_defined = symbol->kind == GRAFT_SYMBOL_DEFINED || symbol_is_exported(graph, symbol) ||
                    symbol->kind == GRAFT_SYMBOL_ABSOLUTE;
  if (!global->child && is_defined) {
    global->child = link->module;
    global->address = graph->addresses[index];
  }
}

static void open_slot(struct lazy_global *global, graft_link *link, graft_symbol index) {
  (void)index;
  if (global->child == link->module && is_lazy_function(global))
    slot_set_body(global->slot, global->address);
}

void child_commit(graft_link *link, struct lazy_link *state) {
  struct lazy_module *lazy = state->lazy;
  graft_module *child = link->module;
  session_lock(link->session);
  child->serial = ++link->session->link_count;
  /* A destructor can make a first call, and by then the parent has let go of its dependencies. */
  if (!lazy->parent->is_unloaded)
    dependencies_hand_over(child, lazy->parent);
  session_unlock(link->session);
  lazy->objects[state->objects.items[0]].child = child;
  VECTOR_FOR_EACH (index, &state->objects)
    lazy->objects[*index].state = LAZY_LINKED;
  for_each_global(link, lazy, note_definition);
  /* Other threads must wait until the constructors are done, so the slots change only then. */
  int argc;
  char **argv = process_arguments(&argc);
  native_construct(child, argc, argv);
  for_each_global(link, lazy, open_slot);
}

void child_end_link(struct lazy_link *state) {
  VECTOR_FOR_EACH (index, &state->objects)
    if (state->lazy->objects[*index].state == LAZY_LINKING)
      state->lazy->objects[*index].state = LAZY_WAITING;
}

/* ---- Starting a child's link ---- */

static bool link_child(struct lazy_module *lazy, uint32_t first, graft_error **error) {
  graft_link_options options = {
      sizeof options, GRAFT_LINK_DEFER_START | (lazy->parent->flags & GRAFT_LINK_ALLOW_EXEC_STACK),
      .name = lazy->objects[first].object.name};
  graft_link *link = graft_link_new(lazy->parent->session, &options, error);
  if (!link)
    return false;
  struct lazy_link state = {.lazy = lazy, .is_child = true};
  if (VECTOR_PUSH(&link->arena, &state.objects, first))
    feature_attach(&link->features, &lazy_feature, &state);
  /* The parent keeps its libraries open. */
  for (uint32_t i = 0; i < lazy->library_count; i++)
    link->libraries_kept += VECTOR_PUSH(&link->arena, &link->libraries, lazy->libraries[i]);
  for (uint32_t i = 0; i < lazy->fallback_count; i++) {
    const struct fallback *fallback = &lazy->fallbacks[i];
    (fallback->is_path ? graft_link_add_file : graft_link_add_library)(link, fallback->name,
                                                                       fallback->flags);
  }
  return graft_link_finish(link, error) != NULL;
}

bool lazy_link_global(struct lazy_global *global, graft_error **error) {
  long_lock_take(&linking);
  const struct lazy_object *definer = &global->lazy->objects[global->definer];
  bool succeeded = true;
  if (!global->child && definer->state == LAZY_LINKING)
    succeeded = fail_cycle(global, error);
  else if (!global->child && definer->state == LAZY_WAITING)
    succeeded = link_child(global->lazy, global->definer, error);
  if (succeeded && !global->child)
    succeeded = error_set(error, GRAFT_ERROR_UNDEFINED,
                          "%s does not export '%s': its definition gave way to the process's",
                          definer->object.name, global->node.name.text);
  long_lock_release(&linking);
  return succeeded;
}
