#include "backend/native/thread_locals.h"

#include "backend/native/native.h"
#include "graph/describe.h"
#include "runtime/libraries.h"
#include "runtime/tls/tls.h"
#include "session/scope.h"

#include <inttypes.h>

/* A variable of the executable or of a shared library. The session has those that every link would
 * find, and a module has the rest of those that it uses. */
struct foreign {
  struct name_node node;
  struct tls_foreign variable;
  char text[];
};

struct thread_locals {
  struct tls_image image;
  struct tls_area area;
  bool has_area;
  struct name_node *foreigns;
};

/* NULL if the module has none. */
static struct thread_locals *existing_state(const graft_module *module) {
  return UNLIKELY(module->state) ? native_module_of(module)->thread_locals : NULL;
}

static struct thread_locals *thread_locals_of(graft_link *link) {
  struct native_module *module = native_module_for(link);
  if (module && !module->thread_locals)
    module->thread_locals = heap_alloc_zeroed(&link->session->heap, sizeof *module->thread_locals,
                                              &link->link.graph.error);
  return module ? module->thread_locals : NULL;
}

static struct name_map *process_cache(const graft_session *session) {
  struct native_session *state = session_backend_state(session, &native_backend);
  return &state->process_thread_locals;
}

/* ---- Errors ---- */

/* The first edge that wants a fixed offset for `wanted` or, given GRAFT_NONE, for any variable of
 * the link's own. */
static bool find_static_use(const graft_graph *graph, graft_symbol wanted, struct edge_ref *use) {
  for (use->block = 0; use->block < graph->blocks.count; use->block++) {
    const struct block *block = &graph->blocks.items[use->block];
    for (use->index = 0; use->index < block->edge_count; use->index++) {
      const struct edge *edge = edge_at(graph, *use);
      bool is_own = graph->symbols.items[edge->target].kind == GRAFT_SYMBOL_DEFINED;
      if ((graph->arch->edge_kinds[edge->kind].traits & EDGE_STATIC_TLS) &&
          !(block->flags & BLOCK_DEAD) && (wanted == GRAFT_NONE ? is_own : edge->target == wanted))
        return true;
    }
  }
  return false;
}

/* Lowering has moved an initial-exec edge into the GOT: this finds the code that loads it. */
static struct edge_ref user_of_slot(const graft_graph *graph, struct edge_ref slot) {
  for (graft_block i = 0; graph->blocks.items[slot.block].section == SECTION_GOT && i < slot.block;
       i++) {
    for (struct edge_ref use = {i, 0}; use.index < graph->blocks.items[i].edge_count; use.index++) {
      const struct symbol *target = &graph->symbols.items[edge_at(graph, use)->target];
      if (target->kind == GRAFT_SYMBOL_DEFINED && target->place == slot.block)
        return use;
    }
  }
  return slot;
}

/* Replaces the graph's error with one that names the code to blame. */
static bool fail_not_static(graft_link *link, graft_symbol wanted, const char *why) {
  graft_graph *graph = &link->link.graph;
  graft_error_free(graph->error);
  graph->error = NULL;
  struct edge_ref use;
  if (!why)
    return error_no_memory(&graph->error);
  if (!find_static_use(graph, wanted, &use)) {
    error_set(&graph->error, GRAFT_ERROR_STATIC_TLS,
              "%s: its thread-locals need a fixed offset for shared libraries to use them, but %s",
              link->name, why);
    return error_hint(&graph->error, "if none does, give them hidden visibility");
  }
  const char *symbol = graph_symbol_label(graph, edge_at(graph, use)->target);
  use = user_of_slot(graph, use);
  graph_fail_at(graph, GRAFT_ERROR_STATIC_TLS, use.block, edge_at(graph, use)->offset,
                "needs '%s' at a fixed offset from the thread pointer, but %s", symbol, why);
  return error_hint(&graph->error, "compile %s with -fPIC",
                    graph_object_name(graph, graph->blocks.items[use.block].object));
}

static bool lacks_room(const graft_graph *graph) {
  return graft_error_kind_of(graph->error) == GRAFT_ERROR_STATIC_TLS;
}

static bool fail_without_room(graft_link *link, graft_symbol wanted, const char *why,
                              const struct tls_image *image) {
  fail_not_static(link, wanted, why);
  if (lacks_room(&link->link.graph))
    tls_hint_at_room(&link->link.graph.error, image->size, image->alignment);
  return false;
}

/* ---- Imports ---- */

static size_t foreign_size(struct name name) {
  return sizeof(struct foreign) + name.length + 1;
}

static void free_foreigns(struct heap *heap, struct name_node *node) {
  while (node) {
    struct foreign *foreign = CONTAINER_OF(node, struct foreign, node);
    node = node->next;
    tls_foreign_free(&foreign->variable);
    heap_free(heap, foreign, foreign_size(foreign->node.name));
  }
}

static void bind_to(struct import *import, const struct tls_foreign *variable) {
  import->found = true;
  import->tls = variable->area;
  import->address = variable->offset;
}

static bool find_cached(graft_session *session, struct import *import) {
  session_lock(session);
  struct name_node *node = name_map_find(process_cache(session), import->name);
  const struct foreign *known = node ? CONTAINER_OF(node, struct foreign, node) : NULL;
  if (known && (known->variable.area.is_static || !import->needs_static_tls))
    bind_to(import, &known->variable);
  session_unlock(session);
  return import->found;
}

static bool give_to_session(graft_session *session, struct foreign *foreign) {
  struct name_map *map = process_cache(session);
  session_lock(session);
  bool is_taken =
      !name_map_find(map, foreign->node.name) && name_map_reserve(map, &session->heap, 1, NULL);
  if (is_taken)
    name_map_insert(map, &foreign->node);
  session_unlock(session);
  return is_taken;
}

static bool keep(graft_link *link, struct name name, const struct tls_foreign *variable,
                 bool is_process_wide) {
  struct thread_locals *own = thread_locals_of(link);
  struct foreign *foreign =
      own ? heap_alloc(&link->session->heap, foreign_size(name), &link->link.graph.error) : NULL;
  if (!foreign) {
    tls_foreign_free(variable);
    return false;
  }
  *foreign = (struct foreign){.node.name = name, .variable = *variable};
  foreign->node.name.text = memcpy(foreign->text, name.text, name.length + 1);
  if (!is_process_wide || !give_to_session(link->session, foreign)) {
    foreign->node.next = own->foreigns;
    own->foreigns = &foreign->node;
  }
  return true;
}

/* Searches the process, and then the first `library_count` of the link's libraries. */
static bool ask_loader(graft_link *link, struct import *import, uint32_t library_count) {
  struct tls_request request = {
      .name = arena_string(&link->arena, import->name.text, strcspn(import->name.text, "@")),
      .needs_static = import->needs_static_tls,
      .libraries = link->libraries.items,
      .library_count = library_count,
  };
  struct tls_foreign variable;
  if (!request.name)
    return false;
  if (!tls_foreign_find(&request, &link->arena, &variable))
    return lacks_room(&link->link.graph) &&
           fail_without_room(link, import->symbol,
                             "its library is already in use without one, or there is no room",
                             &variable.image);
  if (!variable.stub)
    return true;
  bind_to(import, &variable);
  return keep(link, import->name, &variable, library_count == 0);
}

static bool is_in_libraries(const graft_link *link, struct name name) {
  uint64_t address;
  VECTOR_FOR_EACH (library, &link->libraries)
    if (library_find(*library, name, &address))
      return true;
  return false;
}

static bool import_from_module(graft_link *link, struct import *import, graft_module *provider) {
  import->tls = thread_locals_area(provider);
  return import->tls.is_static || !import->needs_static_tls ||
         fail_not_static(link, import->symbol,
                         arena_format(&link->arena, "%s was linked without one", provider->name));
}

static bool is_used_statically(const graft_graph *graph, graft_symbol symbol) {
  struct edge_ref use;
  return find_static_use(graph, symbol, &use);
}

bool thread_locals_check_area(graft_link *link, graft_symbol symbol, struct tls_area area,
                              const char *provider) {
  return area.is_static || !is_used_statically(&link->link.graph, symbol) ||
         fail_not_static(link, symbol,
                         arena_format(&link->arena, "%s was linked without one", provider));
}

bool thread_locals_import_from_process(graft_link *link, struct import *import) {
  import->needs_static_tls = is_used_statically(&link->link.graph, import->symbol);
  return find_cached(link->session, import) || ask_loader(link, import, 0);
}

bool thread_locals_import(graft_link *link, struct import *import) {
  graft_module *provider = NULL;
  if (!import->is_retry && !scope_find(link->module, import, &provider, &link->link.graph.error))
    return false;
  if (provider)
    return import_from_module(link, import, provider);
  if (import->is_defined && !(import->flags & SYMBOL_ONE_COPY))
    return true;
  bool may_use_process = session_uses_process(link->session);
  if (may_use_process && !find_cached(link->session, import) && !ask_loader(link, import, 0))
    return false;
  if (import->found || !link->libraries.count)
    return true;
  if (!ask_loader(link, import, link->libraries.count))
    return false;
  /* dlsym of a thread-local allocates it in this thread, after which glibc will not give it a fixed
   * offset. So this check must follow ask_loader. */
  import->found = import->found && (may_use_process || is_in_libraries(link, import->name));
  return true;
}

/* ---- The module's own area ---- */

bool thread_locals_allocate(graft_link *link, struct layout *layout) {
  struct segment *segment = &layout->segments[GRAFT_THREAD_DATA];
  graft_graph *graph = &link->link.graph;
  layout->tls_runtime = tls_runtime();
  if (LIKELY(!segment->size)) {
    /* Only weak references and empty variables can use this. Nothing is stored there. */
    graph->own_tls = tls_area_at(-(int64_t)max_u64(segment->alignment, 1));
    return true;
  }
  if (segment->size > MAX_TLS_BYTES)
    return error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
                     "%s has %" PRIu64 " bytes of thread-locals, and the limit is 1 GiB",
                     link->name, segment->size);
  struct thread_locals *own = thread_locals_of(link);
  /* One thread's block counts against the session's limit. */
  if (!own || !heap_charge(&link->session->heap, segment->size, &graph->error))
    return false;
  own->image = (struct tls_image){.size = segment->size, .alignment = segment->alignment};
  if (!segment->content_size)
    return true;
  segment->memory = heap_alloc(&link->session->heap, segment->content_size, &graph->error);
  if (segment->memory)
    own->image.content = (struct bytes){segment->memory, segment->content_size};
  return segment->memory != NULL;
}

static bool exports_thread_locals(const graft_graph *graph) {
  VECTOR_FOR_EACH (symbol, &graph->symbols)
    if ((symbol->flags & GRAFT_SYMBOL_THREAD_LOCAL) && symbol_is_exported(graph, symbol))
      return true;
  return false;
}

static bool defines_global_thread_local(const graft_graph *graph) {
  const unsigned wanted = GRAFT_SYMBOL_THREAD_LOCAL | GRAFT_SYMBOL_GLOBAL;
  VECTOR_FOR_EACH (symbol, &graph->symbols)
    if ((symbol->flags & wanted) == wanted && symbol->kind == GRAFT_SYMBOL_DEFINED)
      return true;
  return false;
}

/* Descriptors are faster with a fixed offset, and a program's signal handlers must not allocate.
 * Other modules may need one for a variable that is published, or that a staged link shows. */
static bool prefers_static(graft_link *link) {
  const graft_graph *graph = &link->link.graph;
  if (link->link.lowering.prefers_static_tls || native_is_program(link->module))
    return true;
  if (native_link_of(link)->is_staged && defines_global_thread_local(graph))
    return true;
  return (link->link.flags & GRAFT_LINK_PUBLISH) && exports_thread_locals(graph);
}

static bool make_area(graft_link *link, struct thread_locals *own) {
  graft_error **error = &link->link.graph.error;
  struct tls_image image = own->image;
  bool is_shared = false;
  FOR_EACH_FEATURE_WITH (share_thread_locals, feature, &link->features)
    if (!feature->share_thread_locals(link, &image, &is_shared))
      return false;
  if (link->link.lowering.needs_static_tls || is_shared)
    return tls_static_new(&image, &own->area, error) ||
           (lacks_room(&link->link.graph) &&
            fail_without_room(link, GRAFT_NONE,
                              arena_format(&link->arena,
                                           "the process has no room there for %" PRIu64 " bytes",
                                           own->image.size),
                              &own->image));
  return (prefers_static(link) && tls_static_can_spare(&own->image) &&
          tls_static_new(&own->image, &own->area, NULL)) ||
         tls_dynamic_new(&own->image, &own->area, error);
}

bool thread_locals_place(void *context, graft_graph *graph) {
  graft_link *link = context;
  struct thread_locals *own = existing_state(link->module);
  own->has_area = make_area(link, own);
  graph->own_tls = own->area;
  return own->has_area;
}

bool thread_locals_check_image(graft_link *link) {
  const struct thread_locals *own = existing_state(link->module);
  if (!own || !own->area.is_static || !own->image.content.size || !link->link.passes.count ||
      memcmp(thread_locals_address(link->module, 0), own->image.content.data,
             own->image.content.size) == 0)
    return true;
  return error_set(&link->link.graph.error, GRAFT_ERROR_USAGE,
                   "%s: a pass must change thread data before GRAFT_POST_FIXUP", link->name);
}

struct tls_area thread_locals_area(const graft_module *module) {
  const struct thread_locals *own = existing_state(module);
  return own ? own->area : (struct tls_area){0};
}

void *thread_locals_address(const graft_module *module, uint64_t offset) {
  return tls_get_address(&(struct tls_index){thread_locals_area(module).key, offset});
}

void thread_locals_free(graft_module *module) {
  struct thread_locals *own = existing_state(module);
  struct heap *heap = &module->session->heap;
  if (!own)
    return;
  if (own->has_area && own->area.is_static)
    tls_static_free(own->area);
  else if (own->has_area)
    tls_dynamic_free(own->area);
  free_foreigns(heap, own->foreigns);
  heap_free(heap, (void *)own->image.content.data, own->image.content.size);
  heap_refund(heap, own->image.size);
  heap_free(heap, own, sizeof *own);
}

void thread_locals_forget(graft_session *session) {
  free_foreigns(&session->heap, name_map_free(process_cache(session), &session->heap));
}
