/* Binding the imports of a link that has Mach-O objects. */
#include "feature/darwin_abi/darwin.h"
#include "format/format.h"
#include "graph/describe.h"
#include "os/darwin_host.h"
#include "runtime/libraries.h"
#include "session/session.h"

typedef bool host_search(graft_link *link, struct import *import);

static bool follow_binding(graft_link *link, struct darwin_binding binding, struct import *import,
                           host_search *find_by_name) {
  if (binding.shim) {
    import->address = (uintptr_t)binding.shim;
    return true;
  }
  struct name own_name = import->name;
  import->name = name_of(binding.host_name);
  bool is_found = find_by_name(link, import);
  import->name = own_name;
  return is_found;
}

static bool is_in_named_library(const graft_link *link, struct import *import) {
  VECTOR_FOR_EACH (input, &link->link.inputs)
    if (input->library && library_find(input->library, import->name, &import->address) &&
        !darwin_is_in_glibc(import->address))
      return true;
  return false;
}

/* Whether no stream can pass between the link's code and any that was built for this system: it is
 * the process's program, all of it is macOS's code, and it calls only the table and the compiler's
 * runtimes, whose names start with an underscore. */
static bool keeps_streams_to_itself(const graft_link *link) {
  const graft_graph *graph = &link->link.graph;
  if (!(link->link.flags & GRAFT_LINK_AS_EXECUTABLE) || !session_uses_process(link->session))
    return false;
  VECTOR_FOR_EACH (object, &graph->objects)
    if (object->abi != ABI_DARWIN)
      return false;
  VECTOR_FOR_EACH (symbol, &graph->symbols) {
    bool is_external =
        symbol->kind == GRAFT_SYMBOL_UNDEFINED || symbol->kind == GRAFT_SYMBOL_IMPORTED;
    if (is_external && abi_of_flags(symbol->flags) == ABI_DARWIN && symbol->name[0] != '_' &&
        !darwin_find(name_of(symbol->name), &(struct darwin_binding){0}))
      return false;
  }
  return true;
}

/* Code built for macOS gets glibc through the table alone, and other libraries by name. */
static bool find_for_abi(graft_link *link, struct import *import, host_search *find_by_name) {
  struct darwin_binding binding;
  if (abi_of_flags(import->flags) == ABI_DARWIN) {
    if (UNLIKELY(link->link.flags & GRAFT_LINK_AS_EXECUTABLE) &&
        darwin_depends_on_streams(import->name) && keeps_streams_to_itself(link))
      return darwin_find_for_wrapped_streams(import->name, &binding) &&
             follow_binding(link, binding, import, find_by_name);
    if (darwin_find(import->name, &binding) &&
        (session_uses_process(link->session) || !binding.shim))
      return follow_binding(link, binding, import, find_by_name);
    if (darwin_libc_has(import->name.text))
      return is_in_named_library(link, import);
    if (find_by_name(link, import))
      return !darwin_is_in_glibc(import->address);
  } else if (find_by_name(link, import)) {
    return true;
  }
  return darwin_find_compiler_support(import->name.text, &binding) &&
         follow_binding(link, binding, import, find_by_name);
}

static bool refuse_call(graft_link *link, const struct import *import, const char *why) {
  graft_graph *graph = &link->link.graph;
  uint32_t name = names_find(&graph->names, import->name);
  graph_fail_in(graph, GRAFT_ERROR_UNSUPPORTED,
                name == GRAFT_NONE ? GRAFT_NONE : graph->names.entries.items[name].object,
                "cannot call '%s', which %s", import->name.text, why);
  return error_hint(&graph->error, "call it from an ELF object instead");
}

/* For the functions that Apple's compilers call differently, whichever headers they were given. */
static bool find_through_plan(graft_link *link, struct import *import, struct apple_call call,
                              host_search *find_by_name) {
  struct name own_name = import->name;
  if (call.function) {
    import->address = (uintptr_t)call.function;
    return true;
  }
  /* A library of the user's may have a function of its own called `error` or `warn`. */
  if (own_name.text[0] != '_' && is_in_named_library(link, import))
    return true;
  if (call.refusal)
    return refuse_call(link, import, call.refusal);
  import->name = name_of(call.name);
  bool is_found = find_for_abi(link, import, find_by_name);
  import->name = own_name;
  if (!is_found)
    return false;
  import->address = host_adapt_apple_call(own_name.text, import->address);
  return import->address ||
         refuse_call(link, import, "needs an adapter, and the process has used them all");
}

static bool find_in_host(graft_link *link, struct import *import, host_search *find_by_name) {
  char buffer[APPLE_CALL_NAME_BYTES];
  struct apple_call call = {0};
  if (abi_of_flags(import->flags) != ABI_HOST)
    call = host_plan_apple_call(import->name.text, buffer);
  if (call.function || call.name || call.refusal)
    return find_through_plan(link, import, call, find_by_name);
  return find_for_abi(link, import, find_by_name);
}

const struct feature darwin_abi_feature = {
    .name = "the Darwin ABI",
    .formats = 1U << FORMAT_MACHO,
    .find_in_host = find_in_host,
};
