/* Binding the imports of a link that has Mach-O objects. */
#include "feature/darwin_abi/darwin.h"
#include "format/format.h"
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

/* Code built for macOS gets glibc through the table alone, and other libraries by name. */
static bool find_in_host(graft_link *link, struct import *import, host_search *find_by_name) {
  struct darwin_binding binding;
  if (abi_of_flags(import->flags) == ABI_DARWIN) {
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
  return link->link.graph.formats & 1U << FORMAT_MACHO &&
         darwin_find_compiler_support(import->name.text, &binding) &&
         follow_binding(link, binding, import, find_by_name);
}

/* No flag turns it on: any input may turn out to be Mach-O, even a fallback's member. */
const struct feature darwin_abi_feature = {
    .name = "the Darwin ABI",
    .is_always_on = true,
    .find_in_host = find_in_host,
};
