/* Listing what a lazy link's objects define, and keeping them until they are needed. */
#include "feature/lazy/lazy.h"
#include "format/format.h"

struct catalogue {
  graft_link *link;
  struct arena scratch; /* for one object's graph at a time */
  VECTOR(struct lazy_object) objects;
  struct name_table names;
  VECTOR(struct lazy_global) globals; /* by index in `names` */
  const char *input_name;
  bool is_in_archive;  /* the object that is being read, and not that input itself */
  size_t copied_bytes; /* of all the names and contents */
};

/* As in a link: strong beats common beats weak, and the largest common wins. */
static bool wins_over(const struct lazy_global *next, const struct lazy_global *known) {
  if (!(known->flags & GRAFT_SYMBOL_WEAK))
    return false;
  if (next->is_common)
    return !known->is_common || next->size > known->size;
  return !(next->flags & GRAFT_SYMBOL_WEAK);
}

static bool add_global(struct catalogue *catalogue, struct name name, struct lazy_global global) {
  struct arena *arena = &catalogue->link->arena;
  uint32_t index = names_find(&catalogue->names, name);
  if (index == GRAFT_NONE) {
    name.text = arena_string(arena, name.text, name.length);
    global.node.name = name;
    catalogue->copied_bytes += name.length + 1;
    return name.text && names_enter(&catalogue->names, arena, name) != GRAFT_NONE &&
           VECTOR_PUSH(arena, &catalogue->globals, global);
  }
  struct lazy_global *known = &catalogue->globals.items[index];
  /* An archive may hold two definitions, as long as no link needs both members. */
  if (!catalogue->is_in_archive && !((known->flags | global.flags) & GRAFT_SYMBOL_WEAK))
    return error_set(arena->error, GRAFT_ERROR_DUPLICATE, "'%s' is defined in both %s and %s",
                     name.text, catalogue->objects.items[known->definer].object.name,
                     catalogue->objects.items[global.definer].object.name);
  global.node = known->node;
  if (wins_over(&global, known))
    *known = global;
  return true;
}

static bool add_globals(struct catalogue *catalogue, const graft_graph *graph) {
  VECTOR_FOR_EACH (entry, &graph->names.entries) {
    if (entry->symbol == GRAFT_NONE)
      continue;
    const struct symbol *symbol = &graph->symbols.items[entry->symbol];
    /* Each child keeps its own pointer to a personality routine, near its unwind records. */
    if (symbol->kind == GRAFT_SYMBOL_UNDEFINED || after_prefix(entry->name.text, "DW.ref."))
      continue;
    struct lazy_global global = {.definer = catalogue->objects.count - 1,
                                 .flags = symbol->flags & SYMBOL_PUBLIC_FLAGS,
                                 .is_common = symbol->kind == SYMBOL_COMMON,
                                 .size = symbol->size};
    if (global.is_common)
      global.flags |= GRAFT_SYMBOL_WEAK;
    if (symbol->kind != GRAFT_SYMBOL_DEFINED)
      global.flags &= (uint16_t)~GRAFT_SYMBOL_FUNCTION;
    if (!add_global(catalogue, entry->name, global))
      return false;
  }
  return true;
}

static bool add_object(struct link *inputs, struct object object) {
  graft_link *link = inputs->context;
  struct catalogue *catalogue = lazy_link_of(link)->catalogue;
  catalogue->is_in_archive = object.name != catalogue->input_name;
  catalogue->copied_bytes += strlen(object.name) + 1 + object.bytes.size;
  if (!VECTOR_PUSH(&link->arena, &catalogue->objects, (struct lazy_object){.object = object}))
    return false;
  graft_graph graph = {.arch = host_arch, .reads_only_symbols = true};
  bool is_read = graph_init(&graph, &catalogue->scratch) && format_read_object(&graph, object);
  bool is_added = is_read && add_globals(catalogue, &graph);
  arena_reset(&catalogue->scratch, SIZE_MAX);
  return is_read ? is_added : error_move(&link->link.graph.error, graph.error);
}

/* Has the link read each input by itself, with every object diverted to add_object. */
static bool add_inputs(struct catalogue *catalogue) {
  struct link *link = &catalogue->link->link;
  struct input *inputs = link->inputs.items;
  uint32_t count = link->inputs.count;
  bool succeeded = true;
  lazy_link_of(catalogue->link)->catalogue = catalogue;
  link->graph.arch = host_arch;
  link->divert_object = add_object;
  link->inputs.count = 1;
  for (uint32_t i = 0; i < count && succeeded; i++) {
    inputs[0] = inputs[i];
    inputs[0].flags |= GRAFT_INPUT_WHOLE_ARCHIVE;
    catalogue->input_name = inputs[0].name;
    if (inputs[0].open_when_reached)
      succeeded =
          error_set(&link->graph.error, GRAFT_ERROR_USAGE,
                    "%s: a lazy link cannot tell yet whether a library is needed", inputs[0].name);
    else
      succeeded = link_read(link);
  }
  link->inputs.count = 0;
  link->divert_object = NULL;
  return succeeded;
}

/* Copies `size` bytes to the cursor, and moves it past them. */
static void *append(uint8_t **cursor, const void *bytes, size_t size) {
  void *copy = *cursor;
  if (size)
    memcpy(copy, bytes, size);
  *cursor += size;
  return copy;
}

static const char *append_string(uint8_t **cursor, const char *text) {
  return append(cursor, text, strlen(text) + 1);
}

#define BYTES_OF(vector) ((vector).count * sizeof *(vector).items)

/* One allocation, because a host may have thousands of small lazy modules. */
static struct lazy_module *keep(const struct catalogue *catalogue) {
  graft_link *link = catalogue->link;
  size_t bytes = sizeof(struct lazy_module) + BYTES_OF(catalogue->objects) +
                 BYTES_OF(catalogue->globals) + BYTES_OF(link->libraries) +
                 BYTES_OF(link->fallbacks) + catalogue->copied_bytes;
  VECTOR_FOR_EACH (fallback, &link->fallbacks)
    bytes += strlen(fallback->name) + 1;
  struct lazy_module *lazy = heap_alloc(&link->session->heap, bytes, &link->link.graph.error);
  if (!lazy)
    return NULL;
  *lazy = (struct lazy_module){.parent = link->module,
                               .bytes = bytes,
                               .object_count = catalogue->objects.count,
                               .global_count = catalogue->globals.count,
                               .library_count = link->libraries.count,
                               .fallback_count = link->fallbacks.count};
  uint8_t *cursor = (uint8_t *)(lazy + 1);
  lazy->objects = append(&cursor, catalogue->objects.items, BYTES_OF(catalogue->objects));
  lazy->globals = append(&cursor, catalogue->globals.items, BYTES_OF(catalogue->globals));
  lazy->libraries = append(&cursor, link->libraries.items, BYTES_OF(link->libraries));
  lazy->fallbacks = append(&cursor, link->fallbacks.items, BYTES_OF(link->fallbacks));
  for (uint32_t i = 0; i < lazy->object_count; i++) {
    struct object *object = &lazy->objects[i].object;
    object->name = append_string(&cursor, object->name);
    object->bytes.data = append(&cursor, object->bytes.data, object->bytes.size);
  }
  for (uint32_t i = 0; i < lazy->global_count; i++) {
    struct name *name = &lazy->globals[i].node.name;
    name->text = append_string(&cursor, name->text);
    lazy->globals[i].lazy = lazy;
  }
  for (uint32_t i = 0; i < lazy->fallback_count; i++)
    lazy->fallbacks[i].name = append_string(&cursor, lazy->fallbacks[i].name);
  return lazy;
}

struct lazy_module *lazy_catalogue(graft_link *link) {
  struct heap *heap = &link->session->heap;
  struct catalogue catalogue = {.link = link, .scratch.heap = heap};
  bool is_listed = add_inputs(&catalogue);
  arena_free(&catalogue.scratch);
  struct lazy_module *lazy = is_listed ? keep(&catalogue) : NULL;
  if (!lazy)
    return NULL;
  if (!name_map_reserve(&lazy->names, heap, lazy->global_count, &link->link.graph.error)) {
    lazy_free(lazy, heap);
    return NULL;
  }
  for (uint32_t i = 0; i < lazy->global_count; i++)
    name_map_insert(&lazy->names, &lazy->globals[i].node);
  return lazy;
}

void lazy_free(struct lazy_module *lazy, struct heap *heap) {
  name_map_free(&lazy->names, heap);
  heap_free(heap, lazy, lazy->bytes);
}
