/* Setting up the first link of a reloadable module, and each reload. */
#include "backend/native/native.h"
#include "base/options.h"
#include "feature/reload/plan.h"
#include "format/archive.h"
#include "format/macho/macho.h"
#include "link/steps.h"

#include <stdlib.h>

static struct plan *plan_new(graft_link *link, struct program *program) {
  struct plan *plan = arena_alloc(&link->arena, sizeof *plan);
  if (plan)
    *plan = (struct plan){.link = link, .graph = &link->link.graph, .program = program};
  feature_attach(&link->features, &reload_feature, plan);
  return plan;
}

/* ---- The pass ---- */

/* Every generation has the first one's __dso_handle, so that destructors run in one order when the
 * module is unloaded, and none when a generation is freed. */
static bool share_dso_handle(struct plan *plan) {
  graft_graph *graph = plan->graph;
  struct link *link = &plan->link->link;
  graft_symbol own = link->dso_handle;
  if (!plan->is_reload)
    return define_dso_handle(link) != GRAFT_NONE;
  if (own == GRAFT_NONE)
    return true;
  const struct record handle = {.address = plan->program->dso_handle};
  graft_symbol named = graph_find_global(graph, "__dso_handle");
  link->dso_handle = GRAFT_NONE;
  return plan_bind(plan, own, &handle) && (named == GRAFT_NONE || plan_bind(plan, named, &handle));
}

static bool make_reloadable(graft_graph *graph, void *context) {
  struct plan *plan = context;
  plan->processor = graph->arch->reload;
  if (!plan->processor || plan->link->backend != &native_backend)
    return error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
                     "%s: only native code that runs in this process can be reloaded",
                     plan->link->name);
  /* clang-format off */
  return survey_definitions(plan) &&
         survey_references(plan) &&
         match_definitions(plan) &&
         check_imports(plan) &&
         select_initialisers(plan) &&
         name_variables(plan) &&
         route_functions(plan) &&
         settle_storage(plan) &&
         share_dso_handle(plan);
  /* clang-format on */
}

/* ---- Inputs ---- */

static bool add_update(struct plan *plan, struct input *input, struct name_table *seen) {
  graft_graph *graph = plan->graph;
  struct program *program = plan->program;
  uint32_t index = names_enter(seen, graph->arena, name_of(input->name));
  if (index == GRAFT_NONE || !VECTOR_RESERVE(graph->arena, &plan->updates, 1))
    return false;
  if (index < plan->updates.count) {
    error_set(&graph->error, GRAFT_ERROR_USAGE, "two objects are named %s", input->name);
    return error_hint(&graph->error, "a reloadable module tells its objects apart by name");
  }
  struct unit_update update = {.unit = program_find_unit(program, input->name),
                               .name = input->name};
  update.is_new = !update.unit;
  if (update.is_new) {
    update.unit = unit_new(program, input->name, &graph->error);
    if (!update.unit)
      return false;
    update.unit->number = (uint32_t)program->units_by_name.count + plan->new_unit_count++;
    update.unit->input_flags = input->flags;
  }
  input->flags |= update.unit->input_flags & GRAFT_INPUT_HOST_ABI;
  update.unit->linked_in = program->serial;
  plan->updates.items[plan->updates.count++] = update;
  return true;
}

/* The program may change its directory later. */
static bool remember_source(struct program *program, struct fallback source) {
  char *absolute = source.is_path ? realpath(source.name, NULL) : NULL;
  const char *name = absolute ? absolute : source.name;
  source.name = arena_string(&program->arena, name, strlen(name));
  free(absolute);
  return source.name && VECTOR_PUSH(&program->arena, &program->fallbacks, source);
}

static bool remember_sources(struct plan *plan) {
  const graft_link *link = plan->link;
  struct program *program = plan->program;
  program->arena.error = &plan->graph->error;
  VECTOR_FOR_EACH (input, &link->link.inputs)
    if (input->is_file && archive_has_magic(input->bytes) &&
        !remember_source(program, (struct fallback){input->name, true, input->flags}))
      return false;
  VECTOR_FOR_EACH (fallback, &link->fallbacks)
    if (!remember_source(program, *fallback))
      return false;
  VECTOR_FOR_EACH (library, &link->libraries)
    if (!VECTOR_PUSH(&program->arena, &program->libraries, *library))
      return false;
  return true;
}

bool reload_prepare(graft_link *link) {
  graft_graph *graph = &link->link.graph;
  if (!plan_of(link)) {
    struct program *program = program_new(link->module, &graph->error);
    if (!program || !plan_new(link, program))
      return false;
  } else if (!generation_new(plan_of(link)->program, link->module, &graph->error)) {
    return false;
  }
  struct plan *plan = plan_of(link);
  struct name_table seen = {0};
  plan->program->serial++;
  VECTOR_FOR_EACH (input, &link->link.inputs) {
    if (input->library)
      continue;
    if (!macho_select_slice(graph, input->name, &input->bytes) ||
        (!archive_has_magic(input->bytes) && !add_update(plan, input, &seen)))
      return false;
  }
  /* A later definition may need what nothing needs now, and may want thread-locals at any offset.
   */
  link->link.flags &= ~(uint64_t)GRAFT_LINK_GC_SECTIONS;
  link->link.lowering.prefers_static_tls = true;
  link->keeps_local_names = true;
  return (plan->is_reload || remember_sources(plan)) &&
         graft_link_add_pass(link, GRAFT_PRE_PRUNE, make_reloadable, plan);
}

void reload_end(graft_link *link) {
  struct plan *plan = plan_of(link);
  if (!plan)
    return;
  VECTOR_FOR_EACH (record, &plan->new_records)
    record_free(plan->program, *record);
  VECTOR_FOR_EACH (update, &plan->updates) {
    record_array_free(plan->program, &update->imports);
    if (update->is_new)
      unit_free(plan->program, update->unit);
  }
  if (plan->is_reload)
    plan->program->is_busy = false;
}

const struct feature reload_feature = {
    .name = "hot reload",
    .link_flags = GRAFT_LINK_RELOADABLE,
    .prepare = reload_prepare,
    .commit = reload_commit,
    .end_link = reload_end,
    .claim_import = reload_import,
    .lookup = reload_lookup,
    .destroy = reload_destroy,
};

/* ---- The public calls ---- */

static bool program_defines(struct link *link, const char *name) {
  const struct plan *plan = plan_of(link->context);
  const struct record *record = program_find_record(plan->program, name_of(name));
  return record && !record->is_removed && !is_being_replaced(plan, record);
}

static bool set_up_reload(graft_link *link, struct program *program,
                          const graft_reload_options *options) {
  struct plan *plan = plan_new(link, program);
  if (!plan) {
    program->is_busy = false;
    return false;
  }
  plan->is_reload = true;
  plan->options = *options;
  link->link.is_defined_outside = program_defines;
  /* The first generation keeps these open. */
  VECTOR_FOR_EACH (library, &program->libraries) {
    if (!VECTOR_PUSH(&link->arena, &link->libraries, *library))
      return false;
    link->libraries_kept++;
  }
  VECTOR_FOR_EACH (fallback, &program->fallbacks)
    if (!VECTOR_PUSH(&link->arena, &link->fallbacks, *fallback))
      return false;
  return true;
}

graft_link *graft_reload_new(graft_module *module, const graft_reload_options *options,
                             graft_error **error) {
  error_reset(error);
  graft_reload_options ours;
  if (!options_read(&ours, sizeof ours, options, "graft_reload_options", error))
    return NULL;
  struct program *program = program_take(module, error);
  if (!program)
    return NULL;
  graft_link_options link_options = {
      .size = sizeof link_options,
      .flags = GRAFT_LINK_RELOADABLE | GRAFT_LINK_DEFER_START |
               (module->flags & GRAFT_LINK_ALLOW_EXEC_STACK),
  };
  graft_link *link = graft_link_new(module->session, &link_options, error);
  if (!link)
    program->is_busy = false;
  else if (set_up_reload(link, program, &ours))
    return link;
  graft_link_finish(link, error);
  return NULL;
}

bool graft_reload(graft_module *module, const char *name, const void *bytes, size_t size,
                  graft_error **error) {
  graft_link *link = graft_reload_new(module, NULL, error);
  if (!link)
    return false;
  const struct program *program = plan_of(link)->program;
  if (!name && program->units_by_name.count == 1)
    name = CONTAINER_OF(program->units.next, struct unit, in_program)->name;
  if (name)
    graft_link_add(link, name, bytes, size, 0);
  else
    error_set(&link->link.graph.error, GRAFT_ERROR_USAGE,
              "%s has %zu objects, so a reload must name one", module->name,
              program->units_by_name.count);
  return graft_link_finish(link, error) != NULL;
}
