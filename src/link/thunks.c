/* Range-extension thunks, for a module with more code than a direct branch can span.
 *
 * A branch that falls short is led to a thunk near it, which reaches the target with an indirect
 * jump. Thunks go in islands between blocks. The code is cut into runs of blocks that each span at
 * most half of a branch's range, and there is an island at each end of each run, so a branch finds
 * one unless it is deep inside a single huge block. Thunks push code apart, which can put more
 * branches out of range, so layout repeats until a round adds none.
 *
 * A processor may require a landing pad where an indirect jump arrives, and compilers leave the pad
 * out of functions that are only called directly. The thunk then jumps to a pad in the island next
 * to the target, which ends in a direct branch. */
#include "link/lower.h"
#include "link/steps.h"

#include <stdlib.h>

/* A place between two blocks of code. */
struct island {
  graft_section section;
  uint32_t rank;    /* of its thunks */
  graft_block last; /* the block that it ends with for now; GRAFT_NONE at the start of the code */
};

struct planner {
  graft_graph *graph;
  const struct range_extension *code;
  uint64_t range;          /* of a branch, to either side */
  graft_block block_count; /* blocks from here on are thunks and landing pads */
  uint32_t *island_before; /* by block of code; the next island is the one after it */
  VECTOR(struct island) islands;
  struct name_table made; /* thunks and pads, by island and target */
  bool has_grown;
};

/* From the start of the code, as of the last layout. */
static uint64_t offset_of(const graft_graph *graph, const struct block *block) {
  return graph->sections.items[block->section].address + block->address;
}

static bool is_live_code(const graft_graph *graph, const struct block *block) {
  return !(block->flags & BLOCK_DEAD) && block_protection(graph, block) == GRAFT_CODE;
}

struct span {
  uint64_t start, end;
  graft_block block;
};

static int compare_spans(const void *left, const void *right) {
  const struct span *a = left;
  const struct span *b = right;
  if (a->start != b->start)
    return a->start < b->start ? -1 : 1;
  if (a->end != b->end)
    return a->end < b->end ? -1 : 1;
  return (a->block > b->block) - (a->block < b->block);
}

static bool set_rank(graft_graph *graph, graft_block block, uint32_t rank) {
  return VECTOR_PUSH(graph->arena, &graph->ranked_blocks, (struct ranked_block){block, rank});
}

static void forget_ranks_of_code(graft_graph *graph) {
  uint32_t kept = 0;
  VECTOR_FOR_EACH (ranked, &graph->ranked_blocks)
    if (block_protection(graph, &graph->blocks.items[ranked->block]) != GRAFT_CODE)
      graph->ranked_blocks.items[kept++] = *ranked;
  graph->ranked_blocks.count = kept;
}

/* Ranks the blocks of code in their present order, with odd numbers. Islands take even ones. */
static bool plan_islands(struct planner *planner) {
  graft_graph *graph = planner->graph;
  struct span *spans = arena_alloc(graph->arena, planner->block_count * sizeof *spans);
  planner->island_before = arena_alloc(graph->arena, planner->block_count * sizeof(uint32_t));
  if (!spans || !planner->island_before)
    return false;
  uint32_t count = 0;
  for (graft_block i = 0; i < planner->block_count; i++) {
    const struct block *block = &graph->blocks.items[i];
    uint64_t start = offset_of(graph, block);
    if (is_live_code(graph, block))
      spans[count++] = (struct span){start, start + block->size, i};
  }
  qsort(spans, count, sizeof *spans, compare_spans);
  forget_ranks_of_code(graph);

  struct island first = {graph->blocks.items[spans[0].block].section, 0, GRAFT_NONE};
  if (!VECTOR_PUSH(graph->arena, &planner->islands, first))
    return false;
  for (uint32_t i = 0, run_start = 0; i < count; i++) {
    graft_block block = spans[i].block;
    planner->island_before[block] = planner->islands.count - 1;
    if (!set_rank(graph, block, 2 * i + 1))
      return false;
    if (i + 1 < count && spans[i + 1].end - spans[run_start].start <= planner->range / 2)
      continue;
    struct island after = {graph->blocks.items[block].section, 2 * i + 2, block};
    if (!VECTOR_PUSH(graph->arena, &planner->islands, after))
      return false;
    run_start = i + 1;
  }
  return true;
}

/* Where the island's next thunk would go. */
static uint64_t end_of(const graft_graph *graph, const struct island *island) {
  if (island->last == GRAFT_NONE)
    return 0;
  const struct block *last = &graph->blocks.items[island->last];
  return offset_of(graph, last) + last->size;
}

static uint64_t distance(uint64_t a, uint64_t b) {
  return a < b ? b - a : a - b;
}

/* The island for a place in a block, or NULL if the place can reach neither of its two. The one
 * after is preferred, so that an image goes on starting with its first object's code. */
static struct island *island_near(const struct planner *planner, graft_block block,
                                  uint64_t place) {
  struct island *before = &planner->islands.items[planner->island_before[block]];
  uint64_t back = distance(place, end_of(planner->graph, before));
  uint64_t ahead = distance(place, end_of(planner->graph, before + 1));
  if (ahead <= back || ahead <= planner->range / 4 * 3)
    return ahead < planner->range ? before + 1 : NULL;
  return back < planner->range ? before : NULL;
}

/* Finds or makes, in the island, a copy of the template that leads to `target` + `addend`. */
static graft_symbol code_in(struct planner *planner, struct island *island,
                            const struct code_template *code, graft_symbol target, int64_t addend) {
  graft_graph *graph = planner->graph;
  uint32_t tag = 2 * (uint32_t)(island - planner->islands.items) + (code == &planner->code->thunk);
  graft_symbol *made = remembered_symbol(graph, &planner->made, tag, target, addend);
  if (!made || *made != GRAFT_NONE)
    return made ? *made : GRAFT_NONE;
  uint64_t offset = end_of(graph, island);
  graft_symbol symbol = add_code(graph, island->section, code, &target);
  if (symbol == GRAFT_NONE || !set_rank(graph, graph->symbols.items[symbol].place, island->rank))
    return GRAFT_NONE;
  island->last = graph->symbols.items[symbol].place;
  struct block *block = &graph->blocks.items[island->last];
  block->address = offset - graph->sections.items[island->section].address; /* until next layout */
  for (uint32_t i = 0; i < block->edge_count; i++)
    block_edges(graph, block)[i].addend = addend;
  planner->has_grown = true;
  return *made = symbol;
}

static bool accepts_thunk(const struct planner *planner, const struct block *block,
                          uint64_t offset) {
  return block->content && offset < block->size &&
         planner->code->accepts_thunk(
             (struct bytes){block->content + offset, block->size - offset});
}

static bool extend_if_short(struct planner *planner, struct edge_ref ref) {
  graft_graph *graph = planner->graph;
  struct edge edge = *edge_at(graph, ref);
  struct symbol target = graph->symbols.items[edge.target];
  if (target.kind != GRAFT_SYMBOL_DEFINED || target.place >= planner->block_count ||
      !is_live_code(graph, &graph->blocks.items[target.place]))
    return true;
  uint64_t offset = target.value + (uint64_t)edge.addend;
  uint64_t from = offset_of(graph, &graph->blocks.items[ref.block]) + edge.offset;
  uint64_t to = offset_of(graph, &graph->blocks.items[target.place]) + offset;
  if (to - from + planner->range < 2 * planner->range)
    return true;
  struct island *near_branch = island_near(planner, ref.block, from);
  if (!near_branch) /* the fixup will say so */
    return true;

  graft_symbol next = edge.target;
  struct island *near_target = island_near(planner, target.place, to);
  if (near_target && !accepts_thunk(planner, &graph->blocks.items[target.place], offset)) {
    next = code_in(planner, near_target, &planner->code->landing_pad, edge.target, edge.addend);
    edge.addend = 0;
  }
  if (next != GRAFT_NONE)
    next = code_in(planner, near_branch, &planner->code->thunk, next, edge.addend);
  if (next == GRAFT_NONE)
    return false;
  const struct edge_kind *kind = &graph->arch->edge_kinds[edge.kind];
  *edge_at(graph, ref) = (struct edge){
      edge.offset, kind->traits & EDGE_RELAXABLE ? kind->becomes : edge.kind, next, 0};
  return true;
}

static bool extend_short_branches(struct planner *planner) {
  const graft_graph *graph = planner->graph;
  const struct edge_kind *kinds = graph->arch->edge_kinds;
  unsigned branch = kinds[graph->arch->branch_kind].encoding;
  for (struct edge_ref ref = {0, 0}; ref.block < planner->block_count; ref.block++) {
    if (!is_live_code(graph, &graph->blocks.items[ref.block]))
      continue;
    for (ref.index = 0; ref.index < graph->blocks.items[ref.block].edge_count; ref.index++)
      if (kinds[edge_at(graph, ref)->kind].encoding == branch && !extend_if_short(planner, ref))
        return false;
  }
  return true;
}

bool add_thunks(graft_graph *graph, struct layout *layout) {
  const struct arch *arch = graph->arch;
  struct planner planner = {graph, arch->range_extension,
                            (uint64_t)1 << (arch->edge_kinds[arch->branch_kind].bits - 1),
                            .block_count = graph->blocks.count};
  if (layout->segments[GRAFT_CODE].size < planner.range)
    return true;
  if (!plan_islands(&planner))
    return false;
  /* A branch is led to a thunk at most once, so this ends. Each round walks every edge, and an
   * input can be built so that each one pushes just one more branch out of range. */
  enum {
    MOST_ROUNDS = 16
  };
  for (int round = 0; round < MOST_ROUNDS; round++) {
    planner.has_grown = false;
    if (!extend_short_branches(&planner))
      return false;
    if (!planner.has_grown)
      break;
    if (!lay_out(graph, layout))
      return false;
  }
  return true;
}
