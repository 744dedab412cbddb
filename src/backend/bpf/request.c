/* The calls of <graft/bpf.h> and <graft/bpf_test.h> that add to a link. */
#include "backend/bpf/context.h"
#include "backend/bpf/load.h"
#include "base/options.h"
#include "session/session.h"

#include <inttypes.h>

enum {
  MAX_CPUS = 4096,
  KNOWN_FLAGS =
      GRAFT_BPF_INTERPRET | GRAFT_BPF_TRAP_UNSUPPORTED | GRAFT_BPF_STRICT | GRAFT_BPF_COVERAGE,
};

struct vm_request *vm_request_of(graft_link *link, const char *complaint) {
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
      !options_check_flags(ours.flags, KNOWN_FLAGS, "graft_bpf_flag", error))
    return false;
  struct vm_request *request =
      vm_request_of(link, ours.cpu_count > MAX_CPUS ? "cpu_count can be at most 4096" : NULL);
  if (request)
    request->options = ours;
  return request;
}

/* NULL on failure, which includes having no request. */
static const char *keep_name(graft_link *link, const struct vm_request *request, const char *name) {
  return request ? arena_string(&link->arena, name, strlen(name)) : NULL;
}

bool graft_bpf_add_helper(graft_link *link, uint32_t number, graft_bpf_helper helper,
                          void *context) {
  struct vm_request *request = vm_request_of(link, helper ? NULL : "a helper cannot be NULL");
  const char *name = request ? arena_format(&link->arena, "helper %" PRIu32, number) : NULL;
  return name && VECTOR_PUSH(&link->arena, &request->helpers,
                             (struct helper){helper, context, name, number, true});
}

bool graft_bpf_add_function(graft_link *link, const char *name, graft_bpf_helper helper,
                            void *context) {
  struct vm_request *request =
      vm_request_of(link, name && helper ? NULL : "an extern function needs a name and a helper");
  name = keep_name(link, request, name);
  return name && VECTOR_PUSH(&link->arena, &request->functions,
                             (struct helper){helper, context, name, 0, true});
}

bool graft_bpf_add_map(graft_link *link, const char *name, graft_bpf_helper helper, void *context) {
  struct vm_request *request =
      vm_request_of(link, name && helper ? NULL : "the mock of a map needs a name and a helper");
  name = keep_name(link, request, name);
  return name && VECTOR_PUSH(&link->arena, &request->map_mocks,
                             (struct helper){helper, context, name, 0, true});
}

bool graft_bpf_resize_map(graft_link *link, const char *name, uint32_t max_entries) {
  struct vm_request *request = vm_request_of(
      link, name && max_entries ? NULL : "resizing a map needs its name, and a size above zero");
  name = keep_name(link, request, name);
  return name &&
         VECTOR_PUSH(&link->arena, &request->map_sizes, (struct named_number){name, max_entries});
}

bool graft_bpf_set_program_type(graft_link *link, const char *name, uint32_t type) {
  struct vm_request *request = vm_request_of(
      link, name && is_program_type(type) ? NULL : "a program needs a name and a kernel's type");
  name = keep_name(link, request, name);
  return name &&
         VECTOR_PUSH(&link->arena, &request->program_types, (struct named_number){name, type});
}

bool graft_bpf_add_variable(graft_link *link, const char *name, const void *value, size_t size) {
  bool is_sound = name && value && size <= MAX_STATIC_BYTES;
  struct vm_request *request = vm_request_of(
      link, is_sound ? NULL : "an extern variable needs a name and up to 1 GiB of value");
  struct host_variable variable = {.value.size = size};
  return request && (variable.name = arena_string(&link->arena, name, strlen(name))) &&
         (variable.value.data = arena_copy(&link->arena, value, size)) &&
         VECTOR_PUSH(&link->arena, &request->variables, variable);
}

bool graft_bpf_add_code(graft_link *link, const char *name, const void *code, size_t size) {
  graft_graph *graph = graft_link_graph(link);
  bool is_sound = name && code && size && size % INSTRUCTION_BYTES == 0;
  if (!vm_request_of(link,
                     is_sound ? NULL : "BPF code needs a name and whole 8-byte instructions") ||
      !arch_select(graph, &arch_bpf, GRAFT_NONE))
    return false;
  graft_block block = graft_graph_add_block(graph, SECTION_TEXT, code, size, INSTRUCTION_BYTES);
  return block != GRAFT_NONE &&
         graft_graph_add_symbol(graph, name, block, 0, size,
                                GRAFT_SYMBOL_GLOBAL | GRAFT_SYMBOL_FUNCTION) != GRAFT_NONE;
}
