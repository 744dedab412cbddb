/* Lowering on many threads.
 *
 * GOT slots and stubs are laid out in the order of their first use, so one thread makes them. But
 * nine edges in ten need nothing, and most of the time goes to finding the others.
 * The threads do that, and list those edges in order. */
#include "link/walk.h"

#include "base/parallel.h"

enum {
  PORTIONS = 256,
  RUN_LENGTH = 340, /* so that a run fills a page */
  AHEAD = 24,
};

struct listed_edge {
  struct edge_ref ref;
  uint32_t index : 31; /* in graph->edges */
  uint32_t is_usual : 1;
};

/* Part of a list. */
struct run {
  struct run *next;
  uint32_t count;
  struct listed_edge items[RUN_LENGTH];
};

struct edge_list {
  struct run *first;
  graft_block end; /* of its blocks; zero if the buffer ran out before it was complete */
};

struct scan {
  struct walk *walk;
  load_test is_load;
  struct shared_buffer buffer;
  struct edge_list lists[PORTIONS];
};

static struct run *add_run(struct scan *scan, struct edge_list *list, struct run *last) {
  struct run *run = shared_buffer_take(&scan->buffer, sizeof *run);
  if (run) {
    run->next = NULL;
    run->count = 0;
  }
  return *(last ? &last->next : &list->first) = run;
}

static void list_edges(void *context, struct portion blocks) {
  struct scan *scan = context;
  const graft_graph *graph = scan->walk->entries.graph;
  const struct arch *arch = graph->arch;
  const uint8_t *plain_symbols = scan->walk->plain_symbols;
  struct edge_list *list = &scan->lists[blocks.number];
  struct run *run = NULL;
  for (graft_block i = blocks.first; i < blocks.end; i++) {
    const struct block *block = &graph->blocks.items[i];
    prefetch_ahead(block);
    if (block->flags & BLOCK_DEAD)
      continue;
    if (block->section <= SECTION_FINI)
      scan->walk->has_fragments[block->section] = true;
    struct edge *first = block_edges(graph, block);
    struct edge *end = first + block->edge_count;
    for (struct edge *edge = first;
         (edge = skip_plain_edges(arch, plain_symbols, edge, end, PREFETCH_DISTANCE)) != end;
         edge++) {
      if ((!run || run->count == RUN_LENGTH) && !(run = add_run(scan, list, run)))
        return;
      uint32_t index = (uint32_t)(edge - first);
      bool is_usual = is_usual_request(arch, scan->is_load, scan->walk, block, edge);
      run->items[run->count++] =
          (struct listed_edge){{i, index}, block->first_edge + index, is_usual};
    }
  }
  list->end = blocks.end;
}

static bool lower_run(struct walk *walk, const struct run *run) {
  graft_graph *graph = walk->entries.graph;
  for (uint32_t i = 0; i < run->count; i++) {
    const struct listed_edge *item = &run->items[i];
    if (run->count - i > AHEAD)
      __builtin_prefetch(&graph->edges.items[item[AHEAD].index]);
    struct edge *edge = &graph->edges.items[item->index];
    if (!lower_or_reuse(graph->arch, walk, edge, item->ref, item->is_usual))
      return false;
  }
  return true;
}

bool walk_in_parallel(struct walk *walk, load_test is_load, uint32_t block_count,
                      graft_block *done) {
  graft_graph *graph = walk->entries.graph;
  struct scan *scan = arena_array(graph->arena, 1, sizeof *scan, 0);
  size_t room = (graph->edges.count / 3 / RUN_LENGTH + PORTIONS) * sizeof(struct run);
  uint8_t *buffer = arena_alloc(graph->arena, room);
  if (!scan || !buffer)
    return false;
  scan->walk = walk;
  scan->is_load = is_load;
  scan->buffer = (struct shared_buffer){buffer, room, 0};
  parallel_for(graph->workers, block_count, block_count / PORTIONS + 1, list_edges, scan);
  for (const struct edge_list *list = scan->lists; *done < block_count && list->end; list++) {
    for (const struct run *run = list->first; run; run = run->next)
      if (!lower_run(walk, run))
        return false;
    *done = list->end;
  }
  return true;
}
