/* The module that stands for lazy objects: its stubs, its exports, and the feature's hooks. */
#include "backend/native/native.h"
#include "backend/native/thread_locals.h"
#include "base/options.h"
#include "feature/lazy/lazy.h"

struct global_slot {
  struct slot slot;
  struct lazy_global *global;
};

static struct lazy_module *lazy_of(const graft_module *module) {
  return feature_state(&module->features, &lazy_feature);
}

/* For the callers that have no way to return an error. */
static bool link_or_report(struct lazy_global *global) {
  const graft_lazy_options *options = &global->lazy->options;
  graft_error *error = NULL;
  bool is_linked = lazy_link_global(global, &error);
  if (!is_linked && options->report)
    options->report(options->context, global->node.name.text, error);
  graft_error_free(error);
  return is_linked;
}

static uint64_t link_on_call(struct slot *slot) {
  struct lazy_global *global = CONTAINER_OF(slot, struct global_slot, slot)->global;
  return link_or_report(global) ? global->address : (uintptr_t)global->lazy->options.on_failure;
}

/* ---- The parent's link ---- */

/* What a lazy link cannot have, or NULL. Each would apply to the stubs and not to the objects. */
static const char *unsupported_part(const graft_link *link) {
  const graft_graph *graph = &link->link.graph;
  if (link->link.flags &
      ~(uint64_t)(GRAFT_LINK_PUBLISH | GRAFT_LINK_OVERRIDE | GRAFT_LINK_ALLOW_EXEC_STACK))
    return "flags other than PUBLISH, OVERRIDE and ALLOW_EXEC_STACK";
  if (link->link.passes.count || graph->renames || graph->allows_duplicates)
    return "passes, or calls of <graft/symbols.h>";
  if (graph->blocks.count || graph->symbols.count)
    return "an entry, roots, or a graph that is built by hand";
  return link->backend ? "an output other than native code" : NULL;
}

/* A variable is exported with no address, which find_export and look_up then supply. */
static bool add_symbols(graft_graph *graph, struct lazy_link *state) {
  struct lazy_module *lazy = state->lazy;
  struct global_slot *slots = arena_array(graph->arena, lazy->global_count + 1, sizeof *slots, 0);
  if (!slots)
    return false;
  size_t count = 0;
  for (uint32_t i = 0; i < lazy->global_count; i++) {
    if (is_lazy_function(&lazy->globals[i])) {
      slot_init(&slots[count].slot, link_on_call);
      slots[count++].global = &lazy->globals[i];
    }
  }
  state->slots = slots_add(graph, slots, count * sizeof *slots);
  size_t offset = 0;
  for (uint32_t i = 0; i < lazy->global_count && !graph->error; i++) {
    const struct lazy_global *global = &lazy->globals[i];
    const char *name = global->node.name.text;
    if (is_lazy_function(global)) {
      slot_add_stub(graph, state->slots, offset, name, global->flags);
      offset += sizeof *slots;
    } else {
      graph_add_global(graph,
                       (struct symbol){name, .size = global->size, .flags = global->flags,
                                       .kind = GRAFT_SYMBOL_ABSOLUTE},
                       GRAFT_NONE);
    }
  }
  return !graph->error;
}

static bool prepare(graft_link *link) {
  struct lazy_link *state = lazy_link_of(link);
  if (state->is_child)
    return true;
  const char *part = unsupported_part(link);
  if (part)
    return error_set(&link->link.graph.error, GRAFT_ERROR_USAGE, "%s: a lazy link cannot have %s",
                     link->name, part);
  state->lazy = lazy_catalogue(link);
  if (!state->lazy)
    return false;
  state->lazy->options = state->options;
  feature_attach(&link->module->features, &lazy_feature, state->lazy);
  link->module->may_be_in_cycle = true; /* a child may need a module that depends on the parent */
  return add_symbols(&link->link.graph, state);
}

static void note_stubs(const graft_graph *graph, const struct lazy_link *state) {
  struct global_slot *slot = (struct global_slot *)(uintptr_t)graph->addresses[state->slots];
  for (uint32_t i = 0; i < state->lazy->global_count; i++) {
    struct lazy_global *global = &state->lazy->globals[i];
    if (is_lazy_function(global)) {
      global->stub = graph->addresses[graph_find_global(graph, global->node.name.text)];
      global->slot = &slot++->slot;
    }
  }
}

/* ---- The hooks that a child's link shares ---- */

static bool run(graft_link *link, struct target *target) {
  struct lazy_link *state = lazy_link_of(link);
  return state->is_child ? child_run(link, state, target) : link_run(&link->link, target);
}

static bool claim_import(graft_link *link, struct import *import) {
  const struct lazy_link *state = lazy_link_of(link);
  return state->is_child && child_claim_import(link, state->lazy, import);
}

static bool commit(graft_link *link) {
  struct lazy_link *state = lazy_link_of(link);
  graft_error **error = &link->link.graph.error;
  if (!state->is_child) {
    note_stubs(&link->link.graph, state);
    /* The native state will hold the children's destructors. */
    return native_module_for(link) && module_commit(link->module, error);
  }
  if (!native_prepare_start(link->module, state->lazy->parent, error))
    return false;
  child_commit(link, state);
  return true;
}

static void end_link(graft_link *link) {
  child_end_link(lazy_link_of(link));
}

/* ---- The parent ---- */

static bool find_export(graft_module *user, struct import *import, graft_module **provider,
                        graft_error **error) {
  struct lazy_global *global = lazy_find(lazy_of(*provider), import->name);
  if (!global || is_lazy_function(global))
    return true;
  /* A child is looking for a definition that its own should give way to, and found its own. */
  if (user->parent == *provider) {
    import->found = false;
    *provider = NULL;
    return true;
  }
  if (!lazy_link_global(global, error))
    return error_hint(error, "while linking '%s', which %s needs", import->name.text, user->name);
  import->address = global->address;
  *provider = global->child;
  return true;
}

static void *look_up(const graft_module *module, const char *symbol) {
  struct lazy_global *global = module->exports ? lazy_find(lazy_of(module), name_of(symbol)) : NULL;
  if (!global || !flags_allow_export(global->flags))
    return NULL;
  if (is_lazy_function(global))
    return (void *)(uintptr_t)global->stub;
  if (!link_or_report(global))
    return NULL;
  if (global->flags & GRAFT_SYMBOL_THREAD_LOCAL)
    return thread_locals_address(global->child, global->address);
  return (void *)(uintptr_t)global->address;
}

static void destroy(graft_module *module) {
  struct lazy_module *lazy = lazy_of(module);
  for (uint32_t i = 0; i < lazy->object_count; i++)
    if (lazy->objects[i].child)
      module_discard(lazy->objects[i].child);
  lazy_free(lazy, &module->session->heap);
}

const struct feature lazy_feature = {
    .name = "lazy linking",
    .prepare = prepare,
    .commit = commit,
    .end_link = end_link,
    .run = run,
    .claim_import = claim_import,
    .lookup = look_up,
    .find_export = find_export,
    .destroy = destroy,
};

bool graft_link_make_lazy(graft_link *link, const graft_lazy_options *options) {
  if (!link)
    return false;
  graft_error **error = &link->link.graph.error;
  struct lazy_link *state = arena_array(&link->arena, 1, sizeof *state, 0);
  if (!state ||
      !options_read(&state->options, sizeof state->options, options, "graft_lazy_options", error))
    return false;
  if (link->module || !state->options.on_failure)
    return error_set(error, GRAFT_ERROR_USAGE, "%s needs %s", __func__,
                     link->module ? "a link that is not running"
                                  : "on_failure, for the calls whose object cannot be linked");
  feature_attach(&link->features, &lazy_feature, state);
  return true;
}

bool graft_lazy_link_now(graft_module *module, const char *symbol, graft_error **error) {
  error_reset(error);
  if (!module || !symbol || !lazy_of(module))
    return error_set(error, GRAFT_ERROR_USAGE, "%s needs a lazy module and a name", __func__);
  struct lazy_global *global = lazy_find(lazy_of(module), name_of(symbol));
  if (!global)
    return error_set(error, GRAFT_ERROR_UNDEFINED, "%s does not define '%s'", module->name, symbol);
  return lazy_link_global(global, error);
}
