/* BPF modules: the backend, and the calls of <graft/bpf.h> that take a link or a module. */
#include "arch/x86_64/host/bpf/compile.h"
#include "backend/bpf/load.h"
#include "backend/bpf/maps/maps.h"
#include "backend/bpf/space.h"
#include "base/options.h"
#include "session/session.h"

#include <inttypes.h>

enum {
  MAX_CPUS = 4096
};

extern const struct backend bpf_backend;

/* Exports are built from the graph after this. With the places of compiled code in them, whatever
 * names a native address works for BPF too. */
static void export_native_ranges(const struct vm *vm, graft_graph *graph) {
  for (graft_symbol i = 0; i < graph->symbols.count; i++) {
    struct symbol *symbol = &graph->symbols.items[i];
    const graft_bpf_program *function = vm_function_starting(vm, graph->addresses[i]);
    if (function && (symbol->flags & GRAFT_SYMBOL_FUNCTION) && is_live_definition(graph, symbol))
      graph->addresses[i] = vm_native_range(function, &symbol->size);
  }
}

static bool compile(graft_link *link, struct vm *vm) {
  graft_graph *graph = &link->link.graph;
  graft_module *module = link->module;
  struct memory *memory = &link->session->memory;
  struct draft draft;
  if (!vm_compile(vm, &link->arena, &draft))
    return false;
  struct segment segments[POOL_COUNT] = {
      [GRAFT_CODE] = {.size = draft.size,
                      .alignment = NATIVE_ALIGNMENT,
                      .content_size = draft.size},
      [GRAFT_CONSTANTS] = {.alignment = 1},
      [GRAFT_DATA] = {.alignment = 1},
  };
  struct memory_request request = {.segments = segments, .highest = UINT64_MAX, .owner = module};
  if (!memory_allocate(memory, &request, &module->allocation, &graph->error))
    return false;
  vm->native = segments[GRAFT_CODE].address;
  draft_assemble(&draft, vm, segments[GRAFT_CODE].memory);
  export_native_ranges(vm, graph);
  return memory_seal(memory, &module->allocation, &graph->error);
}

static const graft_bpf_program *function_named(const struct vm *vm, const char *name) {
  const graft_bpf_program *found = NULL;
  VECTOR_FOR_EACH (function, &vm->functions)
    if (!strcmp(function->name, name) && (!found || function->is_global))
      found = function;
  return found;
}

static bool link_bpf(graft_link *link) {
  static const struct vm_request defaults;
  graft_graph *graph = &link->link.graph;
  if (link->link.flags & GRAFT_LINK_PUBLISH)
    return error_set(&graph->error, GRAFT_ERROR_USAGE,
                     "%s: a BPF module has addresses of its own, so it cannot be published",
                     link->name);
  link->module->flags &= ~GRAFT_LINK_AS_EXECUTABLE;
  const struct vm_request *request = *link_backend_state(link, &bpf_backend);
  struct vm *vm = vm_new(&link->session->heap, session_backend_state(link->session, &bpf_backend),
                         &graph->error);
  link->module->state = vm;
  if (!vm || !vm_link(vm, &link->link, request ? request : &defaults))
    return false;
  if (link->entry != GRAFT_NONE && !(vm->entry = function_named(vm, link->entry_name)))
    return error_set(&graph->error, GRAFT_ERROR_USAGE, "%s: the entry '%s' is not a BPF function",
                     link->name, link->entry_name);
  link->entry = GRAFT_NONE; /* the host cannot call it */
  return (vm->options.flags & GRAFT_BPF_INTERPRET) || compile(link, vm);
}

static void destroy(graft_module *module) {
  if (module->state)
    vm_free(module->state);
}

static void *pointer_to(const graft_module *module, const struct export *entry) {
  const struct vm *vm = module->state;
  bool is_data = !(entry->flags & GRAFT_SYMBOL_FUNCTION) && entry->address >= MEMORY_BASE &&
                 entry->address < vm->static_end;
  return is_data ? vm_memory(vm, entry->address) : NULL;
}

static bool accepts(const graft_link *link) {
  return link->link.graph.arch == &arch_bpf;
}

/* An interpreted function keeps its BPF address, which has 32 bits. */
static bool is_machine_code(const graft_link *link, const struct export *function) {
  return link->module->allocation.region && function->address > UINT32_MAX;
}

static void end_session(graft_session *session) {
  space_pool_free(session_backend_state(session, &bpf_backend));
}

const struct backend bpf_backend = {
    .accepts = accepts,
    .link = link_bpf,
    .destroy = destroy,
    .pointer_to = pointer_to,
    .is_machine_code = is_machine_code,
    .session_state_size = sizeof(struct space_pool),
    .end_session = end_session,
};

/* ---- Adding to a link ---- */

/* NULL on failure. `complaint` is what is wrong with the caller's arguments, or NULL. */
static struct vm_request *request_of(graft_link *link, const char *complaint) {
  if (!link)
    return NULL;
  graft_error **error = &link->link.graph.error;
  if (link->module)
    complaint = "a link's BPF options cannot change while it runs";
  if (complaint)
    error_set(error, GRAFT_ERROR_USAGE, "%s", complaint);
  void **request = link_backend_state(link, &bpf_backend);
  if (!*error && !*request)
    *request = arena_array(&link->arena, 1, sizeof(struct vm_request), 0);
  return *error ? NULL : *request;
}

bool graft_bpf_configure(graft_link *link, const graft_bpf_options *options) {
  if (!link)
    return false;
  graft_error **error = &link->link.graph.error;
  graft_bpf_options ours;
  if (!options_read(&ours, sizeof ours, options, "graft_bpf_options", error) ||
      !options_check_flags(ours.flags, GRAFT_BPF_INTERPRET, "graft_bpf_flag", error))
    return false;
  struct vm_request *request =
      request_of(link, ours.cpu_count > MAX_CPUS ? "cpu_count can be at most 4096" : NULL);
  if (request)
    request->options = ours;
  return request;
}

bool graft_bpf_add_helper(graft_link *link, uint32_t number, graft_bpf_helper helper,
                          void *context) {
  struct vm_request *request = request_of(link, helper ? NULL : "a helper cannot be NULL");
  const char *name = request ? arena_format(&link->arena, "helper %" PRIu32, number) : NULL;
  return name && VECTOR_PUSH(&link->arena, &request->helpers,
                             (struct helper){helper, context, name, number});
}

bool graft_bpf_add_function(graft_link *link, const char *name, graft_bpf_helper helper,
                            void *context) {
  struct vm_request *request =
      request_of(link, name && helper ? NULL : "an extern function needs a name and a helper");
  name = request ? arena_string(&link->arena, name, strlen(name)) : NULL;
  return name &&
         VECTOR_PUSH(&link->arena, &request->functions, (struct helper){helper, context, name, 0});
}

bool graft_bpf_add_variable(graft_link *link, const char *name, const void *value, size_t size) {
  bool is_sound = name && value && size <= MAX_STATIC_BYTES;
  struct vm_request *request = request_of(
      link, is_sound ? NULL : "an extern variable needs a name and up to 1 GiB of value");
  struct host_variable variable = {.value.size = size};
  return request && (variable.name = arena_string(&link->arena, name, strlen(name))) &&
         (variable.value.data = arena_copy(&link->arena, value, size)) &&
         VECTOR_PUSH(&link->arena, &request->variables, variable);
}

bool graft_bpf_add_code(graft_link *link, const char *name, const void *code, size_t size) {
  graft_graph *graph = graft_link_graph(link);
  bool is_sound = name && code && size && size % INSTRUCTION_BYTES == 0;
  if (!request_of(link, is_sound ? NULL : "BPF code needs a name and whole 8-byte instructions") ||
      !arch_select(graph, &arch_bpf, GRAFT_NONE))
    return false;
  graft_block block = graft_graph_add_block(graph, SECTION_TEXT, code, size, INSTRUCTION_BYTES);
  return block != GRAFT_NONE &&
         graft_graph_add_symbol(graph, name, block, 0, size,
                                GRAFT_SYMBOL_GLOBAL | GRAFT_SYMBOL_FUNCTION) != GRAFT_NONE;
}

/* ---- Finding what a module holds ---- */

bool graft_module_is_bpf(const graft_module *module) {
  return module && module->backend == &bpf_backend;
}

static const struct vm *vm_of(const graft_module *module) {
  static const struct vm empty;
  return graft_module_is_bpf(module) ? module->state : &empty;
}

static const graft_bpf_program *only_program(const graft_module *module, graft_error **error) {
  enum {
    MOST_NAMED = 20
  };
  const struct vm *vm = vm_of(module);
  bool has_sections = false;
  VECTOR_FOR_EACH (function, &vm->functions)
    has_sections |= function->is_global && function->is_outside_text;
  const graft_bpf_program *programs[MOST_NAMED];
  uint32_t count = 0;
  VECTOR_FOR_EACH (function, &vm->functions)
    if (function->is_global && function->is_outside_text == has_sections && count++ < MOST_NAMED)
      programs[count - 1] = function;
  if (count == 1)
    return programs[0];

  error_set(error, GRAFT_ERROR_USAGE, "%s has %" PRIu32 " programs", module->name, count);
  for (uint32_t i = 0; i < min_u64(count, MOST_NAMED); i++)
    error_append(error, "%s%s", i ? ", " : ": ", programs[i]->name);
  error_hint(error, "name the function to run (--entry)");
  return NULL;
}

const graft_bpf_program *graft_bpf_find_program(const graft_module *module, const char *name,
                                                graft_error **error) {
  error_reset(error);
  const struct vm *vm = vm_of(module);
  const graft_bpf_program *program = name ? function_named(vm, name) : vm->entry;
  if (program)
    return program;
  if (!graft_module_is_bpf(module))
    error_set(error, GRAFT_ERROR_USAGE, "%s is not a BPF module", module ? module->name : "NULL");
  else if (name)
    error_set(error, GRAFT_ERROR_UNDEFINED, "%s has no function '%s'", module->name, name);
  else
    return only_program(module, error);
  return NULL;
}

bool graft_bpf_get_variable(const graft_module *module, size_t index,
                            graft_bpf_variable *variable) {
  const struct vm *vm = vm_of(module);
  if (index >= vm->variables.count)
    return false;
  const struct variable *found = &vm->variables.items[index];
  graft_bpf_variable ours = {
      .name = found->name,
      .type = &found->type,
      .value = vm_memory(vm, found->address),
      .value_size = found->size,
      .is_constant = found->address < vm->writable_base,
  };
  options_write(variable, &ours, sizeof ours);
  return true;
}

graft_bpf_map *graft_bpf_map_at(const graft_module *module, size_t index) {
  const struct vm *vm = vm_of(module);
  return index < vm->maps.count ? vm->maps.items[index] : NULL;
}

graft_bpf_map *graft_bpf_find_map(const graft_module *module, const char *name) {
  VECTOR_FOR_EACH (map, &vm_of(module)->maps)
    if (name && !strcmp((*map)->name, name))
      return *map;
  return NULL;
}

size_t graft_bpf_format(const graft_bpf_type *type, const void *value, size_t size, char *text,
                        size_t room) {
  static const struct btf no_types;
  bool is_known = type && type->id;
  return btf_print(is_known ? type->btf : &no_types, is_known ? type->id : 0,
                   (struct bytes){value, size}, text, room);
}
