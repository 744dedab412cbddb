/* Setting up the first link of a reloadable module, and each reload. */
#include "backend/native/native.h"
#include "base/options.h"
#include "feature/reload/plan.h"
#include "format/archive.h"
#include "link/steps.h"

#include <unistd.h>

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
    return define_dso_handle(link, true) != GRAFT_NONE;
  if (own == GRAFT_NONE)
    return true;
  const struct record handle = {.address = plan->program->dso_handle};
  graft_symbol named = graph_find_global(graph, "__dso_handle");
  /* The name may be bound to a handle of the host's instead. */
  bool names_own = named != GRAFT_NONE && (graph->symbols.items[named].flags & SYMBOL_SYNTHETIC);
  link->dso_handle = GRAFT_NONE;
  return plan_bind(plan, own, &handle) && (!names_own || plan_bind(plan, named, &handle));
}

static bool make_reloadable(graft_graph *graph, void *context) {
  struct plan *plan = context;
  plan->processor = graph->arch->reload;
  if (!plan->processor || plan->link->backend != &native_backend)
    return error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
                     "%s: only native code that runs in this process can be reloaded",
                     plan->link->name);
  /* clang-format off */
  return find_unit_objects(plan) &&
         survey_definitions(plan) &&
         survey_references(plan) &&
         read_debug_info(plan) &&
         take_fingerprints(plan) &&
         find_callers(plan) &&
         match_definitions(plan) &&
         check_types(plan) &&
         check_lost_values(plan) &&
         check_labels(plan) &&
         check_imports(plan) &&
         select_initialisers(plan) &&
         check_pieces(plan) &&
         compare_initial_values(plan) &&
         check_stale_calls(plan) &&
         name_variables(plan) &&
         route_functions(plan) &&
         settle_storage(plan) &&
         share_dso_handle(plan);
  /* clang-format on */
}

/* ---- The hooks ---- */

bool plan_event(struct plan *plan, graft_reload_event_kind kind, const char *object,
                const char *symbol) {
  return !plan->is_reload ||
         VECTOR_PUSH(plan->graph->arena, &plan->events,
                     (graft_reload_event){sizeof(graft_reload_event), kind, object, symbol});
}

static bool remember_source(struct program *program, struct fallback source) {
  source.name = source.is_path ? program_keep_path(program, source.name)
                               : arena_string(&program->arena, source.name, strlen(source.name));
  return source.name && VECTOR_PUSH(&program->arena, &program->fallbacks, source);
}

static bool remember_sources(struct plan *plan) {
  const graft_link *link = plan->link;
  struct program *program = plan->program;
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
  plan->program->serial++;
  plan->program->arena.error = &graph->error;
  if (!select_inputs(plan))
    return false;
  /* A later version may need what nothing needs now, and may want thread-locals at any offset. */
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
  end_units(plan);
  if (plan->is_reload)
    plan->program->is_busy = false;
}

/* A reload's constructors get the same arguments. Those of the process last; a host's may not. */
static bool keep_arguments(graft_module *module, int argc, char **argv, graft_error **error) {
  struct program *program = generation_of(module)->program;
  program->argc = argc;
  program->argv = argv;
  if (argc < 0 || native_is_program(module) || argv + argc + 1 == environ)
    return true;
  program->arena.error = error;
  char **copy = program->argv =
      (char **)arena_array(&program->arena, (size_t)argc + 1, sizeof *argv, 0);
  for (int i = 0; copy && i < argc; i++)
    if (argv[i] && !(copy[i] = arena_string(&program->arena, argv[i], strlen(argv[i]))))
      return false;
  return copy != NULL;
}

const struct feature reload_feature = {
    .name = "hot reload",
    .link_flags = GRAFT_LINK_RELOADABLE,
    .prepare = reload_prepare,
    .commit = reload_commit,
    .end_link = reload_end,
    .claim_import = reload_import,
    .note_arguments = keep_arguments,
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

static struct plan *reload_being_set_up(graft_link *link) {
  struct plan *plan = link ? plan_of(link) : NULL;
  if (plan && plan->is_reload && !link->module)
    return plan;
  if (link)
    error_set(&link->link.graph.error, GRAFT_ERROR_USAGE,
              "this call needs a link from graft_reload_new that is not running");
  return NULL;
}

bool graft_reload_set_flags(graft_link *link, uint64_t flags) {
  const uint64_t known_flags = GRAFT_RELOAD_APPLY_INITIALISERS | GRAFT_RELOAD_WHOLE_PROGRAM;
  struct plan *plan = reload_being_set_up(link);
  if (!plan || !options_check_flags(flags, known_flags, "graft_reload_flag", &plan->graph->error))
    return false;
  plan->flags = flags;
  return true;
}

bool graft_reload_set_reporter(graft_link *link, graft_reload_reporter report, void *context) {
  struct plan *plan = reload_being_set_up(link);
  if (!plan)
    return false;
  plan->report = report;
  plan->report_context = context;
  return true;
}

bool graft_reload(graft_module *module, const char *name, const void *bytes, size_t size,
                  graft_error **error) {
  graft_link *link = graft_reload_new(module, NULL, error);
  if (!link)
    return false;
  const struct program *program = plan_of(link)->program;
  if (!name && program->unit_count == 1)
    name = CONTAINER_OF(program->units.next, struct unit, in_program)->name;
  if (name)
    graft_link_add(link, name, bytes, size, 0);
  else
    error_set(&link->link.graph.error, GRAFT_ERROR_USAGE,
              "%s has %u objects, so a reload must name one", module->name, program->unit_count);
  return graft_link_finish(link, error) != NULL;
}
