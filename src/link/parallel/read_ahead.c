/* Objects must join a link one at a time, because their order decides which members are pulled and
 * which definitions win. But most of that time would go to measuring, hashing and comparing names,
 * and to mapping the pages that hold them, and none of that depends on the order. So a large link
 * does it first, on all its threads:
 *
 * 1. Each archive's index is parsed and hashed.
 * 2. The calling thread enters those names in the graph's table.
 * 3. The globals of the objects are looked up in that table. Each undefined one leads to the first
 *    member that an index lists for it, whose globals are looked up next, and so on.
 *
 * Step 3 only predicts the members that the archive search will pull. It is right for nearly all,
 * and any other member is read as in a small link. */
#include "link/parallel/read_ahead.h"

#include "base/parallel.h"
#include "format/format.h"

struct reading {
  struct link *link;
  struct early_input *inputs;
  struct shared_buffer buffer;
  struct early_object **first_listed; /* by index in graph->names; NULL if no index has the name */
  struct early_object **expected;     /* in the order in which they were found */
  atomic_uint expected_count;
  uint32_t round_start; /* in `expected` */
};

/* ---- Indices ---- */

/* Errors go to `muted`, a graph that has one already. */
static bool open_input(struct early_input *early, const struct input *input, graft_graph *muted,
                       struct arena *arena) {
  if (input->open_when_reached)
    return true;
  if (!archive_has_magic(input->bytes)) {
    early->objects =
        arena_copy(arena, &(struct early_object){.bytes = input->bytes}, sizeof *early->objects);
    early->object_count = 1;
    return early->objects != NULL;
  }
  if (!archive_open(&early->archive, muted, input->name, input->bytes) || early->archive.is_thin ||
      !early->archive.index.data || !archive_count_symbols(&early->archive, &early->symbol_count))
    return true;
  early->symbols = arena_alloc(arena, early->symbol_count * sizeof *early->symbols);
  early->names = arena_alloc(arena, early->symbol_count * sizeof *early->names);
  return early->symbols && early->names;
}

static bool starts_member(const struct early_input *early, uint32_t symbol) {
  return !symbol || early->symbols[symbol].member != early->symbols[symbol - 1].member;
}

/* False unless the index lists its members in order, and their format can be read ahead. They are
 * only checked if `objects` is NULL. */
static bool list_members(const struct early_input *early, struct early_object *objects) {
  struct archive_member member = {0};
  for (uint32_t i = 0; i < early->symbol_count; i++) {
    if (!starts_member(early, i))
      continue;
    if (early->symbols[i].member < member.next ||
        !archive_member_at(&early->archive, early->symbols[i].member, &member))
      return false;
    const struct object_format *format = format_of(member.content);
    if (!format || !format->find_names)
      return false;
    if (objects)
      *objects++ = (struct early_object){.bytes = member.content};
  }
  return true;
}

static void parse_index(void *context, struct portion portion) {
  struct reading *reading = context;
  struct early_input *early = &reading->inputs[portion.number];
  if (!early->symbols)
    return;
  if (!archive_parse_index(&early->archive, early->symbols, early->symbol_count) ||
      archive_has_versions(early->symbols, early->symbol_count)) {
    early->symbols = NULL;
    return;
  }
  uint32_t count = 0;
  for (uint32_t i = 0; i < early->symbol_count; i++)
    count += starts_member(early, i);
  struct early_object *objects = shared_buffer_take(&reading->buffer, count * sizeof *objects);
  if (!list_members(early, objects)) {
    early->symbols = NULL;
  } else if (objects) {
    early->objects = objects;
    early->object_count = count;
  }
}

static void enter_index(struct reading *reading, struct early_input *early) {
  graft_graph *graph = &reading->link->graph;
  const struct archive_symbol *symbols = early->symbols;
  uint32_t members_seen = 0;
  for (uint32_t i = 0; i < early->symbol_count; i++) {
    if (early->symbol_count - i > NAMES_AHEAD)
      names_prefetch_stages(&graph->names, symbols[i + NAMES_AHEAD].name,
                            symbols[i + NAMES_AHEAD * 2 / 3].name,
                            symbols[i + NAMES_AHEAD / 3].name);
    uint32_t count = graph->names.entries.count;
    early->names[i] = names_enter(&graph->names, graph->arena, symbols[i].name);
    members_seen += starts_member(early, i);
    if (early->names[i] == count)
      reading->first_listed[count] = early->objects ? &early->objects[members_seen - 1] : NULL;
  }
}

static bool enter_indices(struct reading *reading) {
  graft_graph *graph = &reading->link->graph;
  struct early_input *end = reading->inputs + reading->link->inputs.count;
  size_t names = 0;
  size_t objects = 0;
  for (uint32_t i = reading->link->inputs.count; i-- > 0;) {
    struct early_input *early = &reading->inputs[i];
    early->symbols_from_here = names += early->symbols ? early->symbol_count : 0;
    objects += early->object_count;
  }
  size_t known = graph->names.entries.count;
  reading->expected = (struct early_object **)arena_alloc(graph->arena, objects * sizeof(void *));
  reading->first_listed =
      (struct early_object **)arena_alloc(graph->arena, (known + names) * sizeof(void *));
  if (!reading->expected || !reading->first_listed ||
      !names_reserve(&graph->names, graph->arena, names + 1))
    return false;
  memset((void *)reading->first_listed, 0, known * sizeof(void *));
  for (struct early_input *early = reading->inputs; early < end; early++)
    if (early->symbols)
      enter_index(reading, early);
  return true;
}

/* ---- Objects ---- */

static void expect(struct reading *reading, struct early_object *object) {
  if (object && !object->is_expected && !atomic_exchange(&object->is_expected, true))
    reading->expected[reading->expected_count++] = object;
}

static void find_names(void *context, struct portion portion) {
  struct reading *reading = context;
  struct early_object *object = reading->expected[reading->round_start + portion.number];
  const struct object_format *format = format_of(object->bytes);
  if (!format || !format->find_names)
    return;
  object->names = format->find_names(object->bytes, &reading->link->graph.names, &reading->buffer,
                                     &object->name_count);
  for (uint32_t i = 0; object->names && i < object->name_count; i++)
    if (object->names[i].is_wanted && object->names[i].entry != GRAFT_NONE)
      expect(reading, reading->first_listed[object->names[i].entry]);
}

static void follow_references(struct reading *reading) {
  const struct link *link = reading->link;
  for (uint32_t i = 0; i < link->inputs.count; i++) {
    const struct early_input *early = &reading->inputs[i];
    if (!early->archive.name || (link->inputs.items[i].flags & GRAFT_INPUT_WHOLE_ARCHIVE))
      for (uint32_t j = 0; j < early->object_count; j++)
        expect(reading, &early->objects[j]);
  }
  for (uint32_t end; (end = reading->expected_count) > reading->round_start;
       reading->round_start = end)
    parallel_for(link->graph.workers, end - reading->round_start, 1, find_names, reading);
}

bool read_ahead(struct link *link, uint64_t input_bytes) {
  enum {
    INPUT_BYTES_PER_BUFFER_BYTE = 8 /* a found name stands for a symbol, its text and its use */
  };
  graft_graph *graph = &link->graph;
  graft_graph *muted = graph_muted_copy(graph);
  struct reading reading = {
      link, arena_array(graph->arena, link->inputs.count, sizeof *reading.inputs, 0),
      .buffer.size = input_bytes / INPUT_BYTES_PER_BUFFER_BYTE};
  reading.buffer.bytes = arena_alloc(graph->arena, reading.buffer.size);
  if (!muted || !reading.inputs || !reading.buffer.bytes)
    return false;
  link->read_ahead_buffer = (struct bytes){reading.buffer.bytes, reading.buffer.size};
  for (uint32_t i = 0; i < link->inputs.count; i++) {
    link->inputs.items[i].early = &reading.inputs[i];
    if (!open_input(&reading.inputs[i], &link->inputs.items[i], muted, graph->arena))
      return false;
  }
  parallel_for(graph->workers, link->inputs.count, 1, parse_index, &reading);
  if (!enter_indices(&reading))
    return false;
  if (!graph->renames)
    follow_references(&reading);
  return true;
}

void read_ahead_end(struct link *link) {
  VECTOR_FOR_EACH (input, &link->inputs)
    input->early->object_count = 0;
  arena_reuse(link->graph.arena, (void *)link->read_ahead_buffer.data,
              link->read_ahead_buffer.size);
}

const struct found_name *read_ahead_names(const struct early_input *early, struct bytes bytes) {
  uint32_t low = 0;
  for (uint32_t high = early ? early->object_count : 0; low < high;) {
    uint32_t middle = low + (high - low) / 2;
    const struct early_object *object = &early->objects[middle];
    if (object->bytes.data == bytes.data)
      return object->bytes.size == bytes.size ? object->names : NULL;
    if (object->bytes.data < bytes.data)
      low = middle + 1;
    else
      high = middle;
  }
  return NULL;
}
