/* Where a native link looks for the symbols that its own objects do not define. Two functions give
 * the order: `search` for the whole, and `search_host` for its step find_in_host, which a feature
 * may wrap to translate another system's names.
 *
 * Each step returns true to end the search: it has set import->found, or failed the link, or knows
 * that no later place may supply the symbol. */
#include "backend/native/search_order.h"

#include "backend/native/dladdr_shims.h"
#include "backend/native/libgcc.h"
#include "backend/native/shims.h"
#include "backend/native/thread_locals.h"
#include "runtime/libc.h"
#include "runtime/libraries.h"
#include "session/scope.h"

/* ---- The host: its process, and the link's shared libraries ---- */

static bool is_program(const graft_link *link) {
  return UNLIKELY(link->link.flags & GRAFT_LINK_AS_EXECUTABLE);
}

/* Natively a hidden reference never binds to a shared library. A weak one then stays null. */
static bool stop_at_hidden_weak(const struct import *import) {
  return (import->flags & GRAFT_SYMBOL_WEAK) && (import->flags & GRAFT_SYMBOL_HIDDEN);
}

/* A program's own libraries are searched before libc, which comes last in a native link command. */
static bool find_in_program_libraries(graft_link *link, struct import *import) {
  for (uint32_t i = 0; is_program(link) && i < link->link.inputs.count; i++) {
    void *library = link->link.inputs.items[i].library;
    if (library && library_defines(library, import->name.text)) {
      import->found = library_find(library, import->name, &import->address);
      return true;
    }
  }
  return false;
}

/* The global scope is searched before the link's libraries, as the dynamic loader does. If the
 * process has a definition, such as its own copy of `stdout` or its own malloc, those libraries are
 * bound to it too. */
static bool find_in_process(graft_link *link, struct import *import) {
  if (UNLIKELY(!session_uses_process(link->session)))
    return false;
  /* A program skips the session's dlsym cache: starting it changes what dlsym returns. */
  import->found = is_program(link)
                      ? library_find(NULL, import->name, &import->address)
                      : scope_find_in_process(link->session, import->name, &import->address);
  return import->found;
}

static bool find_in_libraries(graft_link *link, struct import *import) {
  VECTOR_FOR_EACH (library, &link->libraries)
    if (library_find(*library, import->name, &import->address))
      return import->found = true;
  return false;
}

static bool find_in_static_libc(graft_link *link, struct import *import) {
  import->address =
      session_uses_process(link->session) ? libc_find_unexported(import->name.text) : 0;
  return import->found = import->address != 0;
}

static bool search_host(graft_link *link, struct import *import) {
  return shims_find(link, import) ||                /* graft's own atexit, dlsym and the like */
         stop_at_hidden_weak(import) ||             /* which no library may define */
         find_in_program_libraries(link, import) || /* only with GRAFT_LINK_AS_EXECUTABLE */
         find_in_process(link, import) ||           /* the global scope */
         find_in_static_libc(link, import) ||       /* stat and the like, before glibc 2.33 */
         find_in_libraries(link, import) ||         /* the link's, and the open fallbacks */
         libgcc_find(link, import);                 /* the compiler's helpers */
}

static bool find_by_name(graft_link *link, struct import *import) {
  search_host(link, import);
  return import->found;
}

/* ---- The whole search ---- */

static bool ask_features(graft_link *link, struct import *import) {
  FOR_EACH_FEATURE_WITH (claim_import, feature, &link->features)
    if (feature->claim_import(link, import))
      return true;
  return false;
}

static bool find_thread_local(graft_link *link, struct import *import) {
  if (LIKELY(!(import->flags & GRAFT_SYMBOL_THREAD_LOCAL)))
    return false;
  thread_locals_import(link, import);
  return true;
}

static bool find_in_session(graft_link *link, struct import *import) {
  graft_module *provider;
  return LIKELY(!import->is_retry) &&
         (!scope_find(link->module, import, &provider, &link->link.graph.error) || import->found);
}

/* GRAFT_LINK_SHARE_WEAK shares definitions with other modules, and never with the process. */
static bool stop_at_own_definition(const struct import *import) {
  return UNLIKELY(import->is_defined) && !(import->flags & SYMBOL_ONE_COPY);
}

static bool ask_resolver(graft_link *link, struct import *import, bool is_last) {
  return LIKELY(!import->is_retry) &&
         is_last == !!(link->session_flags & GRAFT_SESSION_RESOLVER_LAST) &&
         (!scope_ask_resolver(link, import) || import->found);
}

static bool find_in_host(graft_link *link, struct import *import) {
  /* This cannot be settled earlier, since a fallback's member may bring in a new format. */
  if (UNLIKELY(link->link.graph.formats & ~(1U << FORMAT_ELF)))
    link->features.members |= features_of_formats(link->link.graph.formats);
  FOR_EACH_FEATURE_WITH (find_in_host, feature, &link->features) {
    import->found = feature->find_in_host(link, import, find_by_name);
    return import->found || link->link.graph.error;
  }
  return find_by_name(link, import);
}

static bool search(graft_link *link, struct import *import) {
  return find_thread_local(link, import) ||      /* which has its own order */
         shims_find_for_thread_locals(import) || /* not even the host replaces __tls_get_addr */
         find_in_session(link, import) ||        /* graft_define, then published modules */
         stop_at_own_definition(import) ||       /* only those override a weak definition */
         ask_resolver(link, import, false) ||    /* by default */
         find_in_host(link, import) ||           /* see search_host */
         dladdr_shims_define(link, import) ||    /* __ehdr_start and _DYNAMIC */
         ask_resolver(link, import, true);       /* with GRAFT_SESSION_RESOLVER_LAST */
}

/* ---- Names that need more than an address ---- */

/* libitm's _ITM_getTMClone* functions search a table of clones, which only the start-up code of an
 * executable or a shared library can register. */
static bool refuse_transactional_clone(graft_graph *graph, const struct import *import) {
  error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
            "'%s': graft does not support indirect calls in transactions (-fgnu-tm)",
            import->name.text);
  return error_hint(&graph->error, "call the function directly, or put it in a shared library");
}

/* Natively every program and library has its own __cpu_model, from libgcc.a, so all code reaches it
 * with a 32-bit offset. The module gets a copy. */
__attribute__((noinline)) static bool copy_cpu_model(graft_graph *graph, struct import *import) {
  enum {
    CPU_MODEL_BYTES = 16
  };
  graft_block block = graph_add_block(
      graph, SECTION_RODATA, (const uint8_t *)(uintptr_t)import->address, CPU_MODEL_BYTES, 2);
  graft_symbol copy = block == GRAFT_NONE ? GRAFT_NONE : graph_add_anonymous(graph, block, 0);
  if (copy == GRAFT_NONE)
    return false;
  graph_define_at(graph, import->symbol, copy);
  graph->symbols.items[import->symbol].flags |= SYMBOL_SYNTHETIC;
  import->found = false;
  return true;
}

bool native_import(void *context, graft_graph *graph, struct import *import) {
  bool is_claimed = ask_features(context, import); /* by the running program, for a reload */
  if (!is_claimed)
    search(context, import);
  if (UNLIKELY(graph->error))
    return false;
  if (is_claimed || LIKELY(import->name.text[0] != '_'))
    return true;
  if (import->found && !strcmp(import->name.text, "__cpu_model"))
    return copy_cpu_model(graph, import);
  return !after_prefix(import->name.text, "_ITM_getTMClone") ||
         refuse_transactional_clone(graph, import);
}
