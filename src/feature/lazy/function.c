/* Redirectable functions. Each is a module that holds one stub, and the graft_function as its data.
 * So publishing, dependencies, symbolizing and unloading need no code of their own. */
#include "base/options.h"
#include "feature/lazy/long_lock.h"
#include "feature/lazy/slot.h"
#include "session/dependencies.h"

#include <graft/lazy.h>

struct graft_function {
  struct slot slot;
  graft_module *module;
  uint64_t address;
  const void *(*compile)(void *context, graft_function *function);
  void *context;
  const void *on_failure;
  struct long_lock compiling;
};

/* The module's one dependency changes under the same lock as the slot, so the two always agree. */
static bool set_body(graft_function *function, uint64_t body, bool only_if_lazy,
                     graft_error **error) {
  graft_module *module = function->module;
  struct dependency *old = NULL;
  bool succeeded = true;
  session_lock(module->session);
  if (!only_if_lazy || !slot_body(&function->slot)) {
    succeeded = dependencies_replace(module, module_at(module->session, body), &old, error);
    if (succeeded)
      slot_set_body(&function->slot, body);
  }
  session_unlock(module->session);
  if (old)
    module_release_dependency(module->session, old);
  return succeeded;
}

static uint64_t compile_once(struct slot *slot) {
  graft_function *function = CONTAINER_OF(slot, graft_function, slot);
  bool is_recursive = long_lock_take(&function->compiling) > 1;
  uint64_t body = slot_body(slot);
  if (!body && !is_recursive) {
    body = (uintptr_t)function->compile(function->context, function);
    if (body && !set_body(function, body, true, NULL))
      body = 0;
  }
  long_lock_release(&function->compiling);
  return body ? body : (uintptr_t)function->on_failure;
}

struct making {
  graft_link *link;
  graft_symbol data, stub;
  graft_function *function;
};

/* A pass, so that the function is whole before it is published. */
static bool fill_in(graft_graph *graph, void *context) {
  struct making *making = context;
  graft_module *module = making->link->module;
  making->function = (graft_function *)(uintptr_t)graph->addresses[making->data];
  making->function->module = module;
  making->function->address = graph->addresses[making->stub];
  module->may_be_in_cycle = true; /* a recursive body depends on the function that leads to it */
  return true;
}

static bool check_options(const graft_function_options *options, graft_error **error) {
  const char *need = NULL;
  if (!options->body && !options->compile)
    need = "a body, or a callback that compiles one";
  else if (options->compile && !options->on_failure)
    need = "on_failure, for the calls whose body cannot be compiled";
  else if (options->flags && !options->name)
    need = "a name to be published";
  if (need)
    return error_set(error, GRAFT_ERROR_USAGE, "a redirectable function needs %s", need);
  return options_check_flags(options->flags, GRAFT_LINK_PUBLISH | GRAFT_LINK_OVERRIDE,
                             "graft_function_options", error);
}

graft_function *graft_function_new(graft_session *session, const graft_function_options *options,
                                   graft_error **error) {
  error_reset(error);
  graft_function_options ours;
  if (!options_read(&ours, sizeof ours, options, "graft_function_options", error) ||
      !check_options(&ours, error))
    return NULL;
  graft_link_options link_options = {sizeof link_options, ours.flags,
                                     .name = ours.name ? ours.name : "<function>"};
  struct making making = {.link = graft_link_new(session, &link_options, error)};
  if (!making.link)
    return NULL;

  graft_function initial = {
      .compile = ours.compile, .context = ours.context, .on_failure = ours.on_failure};
  slot_init(&initial.slot, compile_once);
  slot_set_body(&initial.slot, (uintptr_t)ours.body);
  graft_graph *graph = graft_link_graph(making.link);
  making.data = slots_add(graph, &initial, sizeof initial);
  if (making.data != GRAFT_NONE)
    making.stub = slot_add_stub(graph, making.data, offsetof(graft_function, slot), ours.name, 0);
  graft_link_add_pass(making.link, GRAFT_POST_FIXUP, fill_in, &making);
  graft_module *module = graft_link_finish(making.link, error);
  if (!module)
    return NULL;
  if (!ours.body || set_body(making.function, (uintptr_t)ours.body, false, error))
    return making.function;
  graft_unload_when_unused(module, NULL);
  return NULL;
}

graft_module *graft_function_module(const graft_function *function) {
  return function->module;
}

void *graft_function_address(const graft_function *function) {
  return (void *)(uintptr_t)function->address;
}

void *graft_function_body(const graft_function *function) {
  return (void *)(uintptr_t)slot_body(&function->slot);
}

bool graft_function_redirect(graft_function *function, const void *body, graft_error **error) {
  error_reset(error);
  if (!function)
    return error_set(error, GRAFT_ERROR_USAGE, "graft_function_redirect needs a function");
  if (!body && !function->compile)
    return error_set(error, GRAFT_ERROR_USAGE,
                     "%s cannot be made lazy: it has no callback that compiles it",
                     function->module->name);
  if ((uintptr_t)body == function->address)
    return error_set(error, GRAFT_ERROR_USAGE, "%s cannot be its own body", function->module->name);
  return set_body(function, (uintptr_t)body, false, error);
}
