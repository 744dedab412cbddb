/* Sections, blocks and edges. */
#include "graph/builder.h"

static const struct section standard_sections[STANDARD_SECTION_COUNT] = {
    [SECTION_INIT] = {".init", .protection = GRAFT_CODE},
    [SECTION_FINI] = {".fini", .protection = GRAFT_CODE},
    [SECTION_STUBS] = {".plt", .protection = GRAFT_CODE},
    [SECTION_TEXT] = {".text", .protection = GRAFT_CODE},
    [SECTION_GOT] = {".got", .protection = GRAFT_CONSTANTS},
    [SECTION_IFUNC_SLOTS] = {".igot", .protection = GRAFT_CONSTANTS},
    [SECTION_PREINIT_ARRAY] = {".preinit_array", .protection = GRAFT_CONSTANTS},
    [SECTION_INIT_ARRAY] = {".init_array", .protection = GRAFT_CONSTANTS},
    [SECTION_FINI_ARRAY] = {".fini_array", .protection = GRAFT_CONSTANTS},
    [SECTION_EH_FRAME] = {".eh_frame", .protection = GRAFT_CONSTANTS},
    [SECTION_RODATA] = {".rodata", .protection = GRAFT_CONSTANTS},
    [SECTION_DATA] = {".data", .protection = GRAFT_DATA},
    [SECTION_BSS] = {".bss", .protection = GRAFT_DATA},
    [SECTION_LARGE_BSS] = {".lbss", .protection = GRAFT_DATA},
    [SECTION_TDATA] = {".tdata", .protection = GRAFT_THREAD_DATA},
    [SECTION_TBSS] = {".tbss", .protection = GRAFT_THREAD_DATA},
};

/* Room for a small link, which would otherwise spend a twentieth of its time growing arrays. */
struct first_arrays {
  struct section sections[STANDARD_SECTION_COUNT];
  struct object objects[2];
  struct block blocks[32];
  struct symbol symbols[48];
  struct edge edges[48];
  uint32_t wanted_names[16];
};

bool graph_init(graft_graph *graph, struct arena *arena) {
  graph->arena = arena;
  graph->stage = STAGE_BUILDING;
  graph->exec_stack_object = GRAFT_NONE;
  arena->error = &graph->error;
  struct first_arrays *first = arena_alloc(arena, sizeof *first);
  if (!first)
    return false;
  memcpy(first->sections, standard_sections, sizeof standard_sections);
  graph->sections.items = first->sections;
  graph->sections.count = graph->sections.capacity = STANDARD_SECTION_COUNT;
  VECTOR_START_IN(&graph->objects, first->objects);
  VECTOR_START_IN(&graph->blocks, first->blocks);
  VECTOR_START_IN(&graph->symbols, first->symbols);
  VECTOR_START_IN(&graph->edges, first->edges);
  VECTOR_START_IN(&graph->wanted_names, first->wanted_names);
  return true;
}

graft_graph *graph_muted_copy(const graft_graph *graph) {
  graft_graph *copy = arena_copy(graph->arena, graph, sizeof *graph);
  if (copy)
    error_no_memory(&copy->error);
  return copy;
}

static graft_section join_protection(graft_graph *graph, graft_section index,
                                     graft_protection wanted) {
  static const char *const words[] = {"code", "constants", "writable data", "thread-locals"};
  struct section *section = &graph->sections.items[index];
  graft_protection present = section->protection;
  if (wanted == present ||
      (wanted == GRAFT_CONSTANTS && (present == GRAFT_CODE || present == GRAFT_DATA)))
    return index;
  if (present == GRAFT_CONSTANTS && wanted != GRAFT_THREAD_DATA &&
      index >= STANDARD_SECTION_COUNT) {
    section->protection = wanted;
    return index;
  }
  error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED, "section '%s' would hold both %s and %s",
            section->name, words[present], words[wanted]);
  error_hint(&graph->error, "give them sections of their own");
  return GRAFT_NONE;
}

graft_section graph_section(graft_graph *graph, const char *name, graft_protection protection) {
  for (graft_section i = 0; i < STANDARD_SECTION_COUNT; i++)
    if (standard_sections[i].protection == protection && !strcmp(standard_sections[i].name, name))
      return i;
  uint32_t index = names_enter(&graph->names, graph->arena, name_of(name));
  if (index == GRAFT_NONE)
    return GRAFT_NONE;
  struct name_entry *entry = &graph->names.entries.items[index];
  if (entry->section != GRAFT_NONE)
    return join_protection(graph, entry->section, protection);
  if (!VECTOR_PUSH(graph->arena, &graph->sections,
                   (struct section){name, .protection = protection}))
    return GRAFT_NONE;
  return entry->section = graph->sections.count - 1;
}

graft_block graph_add_block(graft_graph *graph, graft_section section, const uint8_t *content,
                            uint64_t size, unsigned alignment_log2) {
  struct block *block = builder_add_blocks(graph, 1);
  if (!block)
    return GRAFT_NONE;
  *block = (struct block){
      .content = content,
      .input_name = graph->sections.items[section].name,
      .size = size,
      .section = section,
      .object = GRAFT_NONE,
      .owner = GRAFT_NONE,
      .alignment_log2 = (uint8_t)alignment_log2,
  };
  return graph->blocks.count - 1;
}

uint8_t *graph_edit_content(graft_graph *graph, graft_block index) {
  struct block *block = &graph->blocks.items[index];
  if (!(block->flags & BLOCK_OWNS_CONTENT)) {
    uint8_t *copy = block->content ? arena_copy(graph->arena, block->content, block->size)
                                   : arena_array(graph->arena, block->size, 1, 0);
    if (!copy)
      return NULL;
    block->content = copy;
    block->flags |= BLOCK_OWNS_CONTENT;
  }
  return (uint8_t *)block->content;
}

/* Moves the block's edges to the end of the array, with room to double. */
static bool move_edges_to_end(graft_graph *graph, struct block *block) {
  size_t room = 2;
  while (room <= block->edge_count)
    room *= 2;
  if (!VECTOR_RESERVE(graph->arena, &graph->edges, room))
    return false;
  struct edge *run = graph->edges.items + graph->edges.count;
  memset(run, 0, room * sizeof *run);
  memcpy(run, block_edges(graph, block), block->edge_count * sizeof *run);
  block->first_edge = graph->edges.count;
  block->flags |= BLOCK_HAS_EDGE_ROOM;
  graph->edges.count += (uint32_t)room;
  return true;
}

/* The block's edges must be the last in the array, and the array must have room. */
static inline bool append_edge(graft_graph *graph, struct block *block, struct edge edge) {
  graph->edges.items[graph->edges.count] = edge;
  builder_commit_edges(graph, block, 1);
  return true;
}

/* These two are out of line so that graph_add_edge need save no registers. */
__attribute__((noinline)) static bool
add_edge_after_growing(graft_graph *graph, struct block *block, struct edge edge) {
  return builder_edge_room(graph, 1) && append_edge(graph, block, edge);
}

__attribute__((noinline)) static bool add_edge_in_own_room(graft_graph *graph, struct block *block,
                                                           struct edge edge) {
  bool has_own_room = block->flags & BLOCK_HAS_EDGE_ROOM;
  bool is_full = !has_own_room || !block->edge_count || is_power_of_two(block->edge_count);
  if (is_full && !move_edges_to_end(graph, block))
    return false;
  block_edges(graph, block)[block->edge_count++] = edge;
  return true;
}

bool graph_add_edge(graft_graph *graph, graft_block index, struct edge edge) {
  struct block *block = &graph->blocks.items[index];
  if (!builder_edges_are_last(graph, block))
    return add_edge_in_own_room(graph, block, edge);
  if (UNLIKELY(graph->edges.count == graph->edges.capacity))
    return add_edge_after_growing(graph, block, edge);
  return append_edge(graph, block, edge);
}
