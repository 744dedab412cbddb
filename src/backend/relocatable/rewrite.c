/* Making a function's new code, once flow.c has grouped its tables. jumps.h has the plan. */
#include "backend/relocatable/jumps.h"
#include "base/sort.h"

#define IS_NEW 0x80000000U /* marks a target as an index in the new code, and not in the old */

enum {
  ENTRY_SHIFT = 3,
  OP_ADD64_IMMEDIATE = CLASS_ALU64 | ALU_ADD,
  OP_IF_AT_LEAST = CLASS_JMP | JUMP_GE,
  LONG_BRANCH_LENGTH = 3,
  MAX_TREE_DEPTH = 32,
  MAX_RELAXATION_ROUNDS = 16,
};

/* An instruction of the new code. */
struct slot {
  struct instruction in;
  uint32_t target;   /* NO_LABEL, unless its distance is still to be filled in */
  uint32_t position; /* once jumps that are too far have become longer */
  bool is_far;
};

/* The values from `first` up to the next case's go to `label`. */
struct jump_case {
  uint32_t first, label;
};

struct rewriter {
  struct function *function;
  graft_graph *graph;
  VECTOR(struct slot) slots;
  uint32_t *first_slot; /* of each old instruction */
  VECTOR(struct jump_case) cases;
};

/* After a failure this does nothing, and the graph has the error. */
static void put_jump(struct rewriter *rewriter, struct instruction in, uint32_t target) {
  if (!rewriter->graph->error)
    (void)VECTOR_PUSH(rewriter->graph->arena, &rewriter->slots,
                      (struct slot){in, target, 0, false});
}

static void put(struct rewriter *rewriter, uint8_t opcode, unsigned dst, unsigned src,
                int32_t imm) {
  put_jump(rewriter, (struct instruction){opcode, dst, src, 0, imm}, NO_LABEL);
}

/* ---- Trees of compares ---- */

static int compare_cases(const void *left, const void *right) {
  const struct jump_case *a = left, *b = right;
  return (a->first > b->first) - (a->first < b->first);
}

/* What the gotox's register holds when it means that entry. */
static uint32_t value_for(const struct function *function, const struct site *site,
                          const struct table *group, const struct table *table, uint32_t entry) {
  if (takes_index(site))
    return entry;
  if (group->escapes)
    return function->first_number + table->labels[entry] * INSTRUCTION_BYTES;
  return table->number + (entry << ENTRY_SHIFT);
}

/* Neighbours with the same label make one case. */
static bool list_cases(struct rewriter *rewriter, uint32_t pc, const struct table *group) {
  const struct function *function = rewriter->function;
  const struct table *table = group;
  rewriter->cases.count = 0;
  do {
    for (uint32_t i = 0; i < table->count; i++) {
      struct jump_case next = {value_for(function, &function->sites[pc], group, table, i),
                               table->labels[i]};
      if (next.label != NO_LABEL && !VECTOR_PUSH(rewriter->graph->arena, &rewriter->cases, next))
        return false;
    }
    table = &function->tables.items[table->next];
  } while (table != group);
  struct jump_case *cases = rewriter->cases.items;
  sort_items(cases, rewriter->cases.count, sizeof *cases, compare_cases);
  uint32_t kept = 0;
  for (uint32_t i = 0; i < rewriter->cases.count; i++)
    if (!kept || cases[i].label != cases[kept - 1].label)
      cases[kept++] = cases[i];
  rewriter->cases.count = kept;
  return true;
}

/* A binary search: each compare jumps to the upper half, and falls through to the lower. */
static void put_tree(struct rewriter *rewriter, unsigned reg) {
  const struct jump_case *cases = rewriter->cases.items;
  struct {
    uint32_t low, high, compare;
  } pending[MAX_TREE_DEPTH];
  uint32_t depth = 0, low = 0, high = rewriter->cases.count;
  for (;;) {
    while (high - low > 1) {
      uint32_t middle = (low + high + 1) / 2;
      if (high - middle > 1) {
        pending[depth].low = middle;
        pending[depth].high = high;
        pending[depth++].compare = rewriter->slots.count;
      }
      put_jump(rewriter, (struct instruction){OP_IF_AT_LEAST, reg, .imm = cases[middle].first},
               cases[middle].label);
      high = middle;
    }
    put_jump(rewriter, (struct instruction){.opcode = OP_GOTO}, cases[low].label);
    if (!depth-- || rewriter->graph->error)
      return;
    low = pending[depth].low;
    high = pending[depth].high;
    rewriter->slots.items[pending[depth].compare].target = IS_NEW | rewriter->slots.count;
  }
}

/* An interpreter ends each of its N cases with a gotox. They share one tree, or the code would
 * grow with the square of N. */
static bool lower_gotox(struct rewriter *rewriter, uint32_t pc, struct table *group) {
  unsigned reg = rewriter->function->code[pc].dst;
  if (group->trees[reg]) {
    put_jump(rewriter, (struct instruction){.opcode = OP_GOTO}, IS_NEW | (group->trees[reg] - 1));
    return true;
  }
  if (!list_cases(rewriter, pc, group))
    return false;
  if (!rewriter->cases.count)
    return refuse_function(rewriter->function, pc, "this gotox has no label to go to");
  group->trees[reg] = rewriter->slots.count + 1;
  put_tree(rewriter, reg);
  return true;
}

/* ---- Tables in the kernel's form ---- */

/* The kernel wants every entry inside the function, so one that is never chosen repeats another.
 * The addends are offsets in the old code, and move with all others. */
static bool copy_table(struct rewriter *rewriter, struct table *table, uint32_t pc) {
  struct function *function = rewriter->function;
  graft_graph *graph = rewriter->graph;
  uint32_t label = NO_LABEL;
  for (uint32_t i = table->count; i-- > 0;)
    label = table->labels[i] == NO_LABEL ? label : table->labels[i];
  if (label == NO_LABEL)
    return refuse_function(function, pc, "it has no label of this function");
  uint64_t size = (uint64_t)table->count << ENTRY_SHIFT;
  const uint8_t *zeros = arena_array(graph->arena, size, 1, 0);
  const char *name = arena_format(graph->arena, "BPF.JT.%u.%u", function->block,
                                  (unsigned)(table - function->tables.items) - 1);
  graft_symbol start = graph_add_anonymous(graph, function->block, 0);
  graft_block block = graph_add_block(graph, function->output->tables_section, zeros, size, 3);
  if (graph->error)
    return false;
  graph->blocks.items[block].flags |= BLOCK_DISCARDABLE;
  graph->has_discardable_blocks = true;
  for (uint32_t i = 0; i < table->count; i++) {
    label = table->labels[i] == NO_LABEL ? label : table->labels[i];
    struct edge entry = {i << ENTRY_SHIFT, GRAFT_EDGE_POINTER64, start,
                         (int64_t)label * INSTRUCTION_BYTES};
    if (!graph_add_edge(graph, block, entry))
      return false;
  }
  table->copy = graph_add_local(
      graph, (struct symbol){name, .size = size, .place = block, .kind = GRAFT_SYMBOL_DEFINED});
  return table->copy != GRAFT_NONE;
}

static bool stays_table(const struct function *function, const struct table *group) {
  return !function->output->lowers_jump_tables && !group->escapes && group->is_jumped_through;
}

static void put_lddw(struct rewriter *rewriter, struct edge *edge, unsigned reg,
                     graft_symbol target, int64_t addend) {
  *edge = (struct edge){rewriter->slots.count, GRAFT_BPF_LOAD64, target, addend};
  put(rewriter, OP_LDDW, reg, 0, 0);
  put(rewriter, 0, 0, 0, 0);
}

/* The code for a gotox that takes an index needs a spare register. The index is put back, since the
 * cases may use it. */
static bool convert_index_gotox(struct rewriter *rewriter, uint32_t pc, struct table *table) {
  struct function *function = rewriter->function;
  unsigned index = function->code[pc].dst;
  uint32_t live = live_after(function, table);
  unsigned spare = __builtin_ctz(~(live | 1U << index));
  if (spare >= FRAME_POINTER)
    return lower_gotox(rewriter, pc, table);
  if (!copy_table(rewriter, table, pc))
    return false;
  put_lddw(rewriter, function->sites[pc].edge, spare, table->copy, 0);
  put(rewriter, CLASS_ALU64 | ALU_LSH, index, 0, ENTRY_SHIFT);
  put(rewriter, OP_ADD64_REGISTER, spare, index, 0);
  if (live >> index & 1)
    put(rewriter, CLASS_ALU64 | ALU_RSH, index, 0, ENTRY_SHIFT);
  put(rewriter, OP_LOAD64, spare, spare, 0);
  put(rewriter, OP_GOTOX, spare, 0, 0);
  return true;
}

/* ---- Instructions ---- */

static bool rewrite_gotox(struct rewriter *rewriter, uint32_t pc) {
  struct function *function = rewriter->function;
  struct site *site = &function->sites[pc];
  struct table *group = group_of_gotox(function, pc);
  if (!group)
    return refuse_function(function, pc, "no table reaches this gotox");
  if (takes_index(site)) { /* so that the old table is pruned */
    site->edge->target = function->output->zero;
    site->edge->addend = 0;
  }
  if (!stays_table(function, group))
    return lower_gotox(rewriter, pc, group);
  if (takes_index(site))
    return convert_index_gotox(rewriter, pc, group);
  put_jump(rewriter, function->code[pc], NO_LABEL);
  return true;
}

/* libbpf ignores the addend of a table's address. */
static bool rewrite_table_address(struct rewriter *rewriter, uint32_t pc) {
  struct function *function = rewriter->function;
  struct site *site = &function->sites[pc];
  struct table *table = &function->tables.items[site->value.index];
  unsigned reg = function->code[pc].dst;
  int64_t offset = (int64_t)rewriter->graph->symbols.items[site->edge->target].value +
                   site->edge->addend - table->start;
  if (!stays_table(function, group_of(function, site->value.index))) {
    put_lddw(rewriter, site->edge, reg, function->output->zero, table->number + offset);
    return true;
  }
  if (table->copy == GRAFT_NONE && !copy_table(rewriter, table, pc))
    return false;
  put_lddw(rewriter, site->edge, reg, table->copy, 0);
  if (offset)
    put(rewriter, OP_ADD64_IMMEDIATE, reg, 0, offset);
  return true;
}

static void rewrite_entry_load(struct rewriter *rewriter, struct instruction in, bool stays_load) {
  if (!stays_load || in.offset) {
    put(rewriter, OP_MOV64_REGISTER, in.dst, in.src, 0);
    in.src = in.dst;
  }
  if (in.offset)
    put(rewriter, OP_ADD64_IMMEDIATE, in.dst, 0, in.offset);
  if (stays_load)
    put(rewriter, OP_LOAD64, in.dst, in.src, 0);
}

/* Until the end, the offset of an edge is the index of its slot. */
static bool rewrite_instruction(struct rewriter *rewriter, uint32_t *pc) {
  struct function *function = rewriter->function;
  struct site *site = &function->sites[*pc];
  struct instruction in = function->code[*pc];
  if (site->edge)
    site->edge->offset = rewriter->slots.count;
  if (in.opcode == OP_GOTOX)
    return rewrite_gotox(rewriter, *pc);
  const struct table *group =
      site->value.kind == VALUE_POINTER ? group_of(function, site->value.index) : NULL;
  if (group && !group->escapes && in.opcode == OP_LDDW) {
    rewriter->first_slot[*pc + 1] = rewriter->slots.count + 1;
    return rewrite_table_address(rewriter, (*pc)++);
  }
  if (group && !group->escapes && in.opcode == OP_LOAD64) {
    rewrite_entry_load(rewriter, in, stays_table(function, group));
    return true;
  }
  uint32_t target = site->edge ? NO_LABEL : target_of(function, *pc);
  if (is_relative(&in) && !site->edge && target == NO_LABEL)
    return refuse_function(function, *pc, "this jump leads to no instruction");
  put_jump(rewriter, in, target);
  return true;
}

/* ---- Distances ---- */

static int64_t distance_from(const struct rewriter *rewriter, const struct slot *slot) {
  uint32_t target =
      slot->target & IS_NEW ? slot->target & ~IS_NEW : rewriter->first_slot[slot->target];
  return (int64_t)rewriter->slots.items[target].position - slot->position - 1;
}

/* A jump that no longer reaches in 16 bits needs a gotol, which may push others out of reach. After
 * a few rounds, those that are merely close get one too. The last slot marks the end. */
static void place_slots(struct rewriter *rewriter) {
  for (unsigned round = 0, has_grown = true; has_grown; round++) {
    int64_t reach = round < MAX_RELAXATION_ROUNDS ? INT16_MAX : INT16_MAX / LONG_BRANCH_LENGTH - 1;
    uint32_t position = 0;
    has_grown = false;
    VECTOR_FOR_EACH (slot, &rewriter->slots) {
      slot->position = position;
      position += slot->is_far && slot->in.opcode != OP_GOTO ? LONG_BRANCH_LENGTH : 1;
    }
    if (round > MAX_RELAXATION_ROUNDS)
      return;
    VECTOR_FOR_EACH (slot, &rewriter->slots) {
      if (slot->target == NO_LABEL || slot->is_far || has_long_distance(&slot->in))
        continue;
      int64_t distance = distance_from(rewriter, slot);
      has_grown |= slot->is_far = distance > reach || distance < -reach - 1;
    }
  }
}

/* Not every condition has an opposite, so a far one jumps to a gotol that the other path skips. */
static void encode(const struct rewriter *rewriter, const struct slot *slot,
                   struct instruction *out) {
  *out = slot->in;
  if (slot->target == NO_LABEL)
    return;
  int64_t distance = distance_from(rewriter, slot);
  if (has_long_distance(out)) {
    out->imm = distance;
  } else if (!slot->is_far) {
    out->offset = distance;
  } else if (out->opcode == OP_GOTO) {
    *out = (struct instruction){OP_GOTOL, .imm = distance};
  } else {
    out[0].offset = 1;
    out[1] = (struct instruction){OP_GOTO, .offset = 1};
    out[2] = (struct instruction){OP_GOTOL, .imm = distance - 2};
  }
}

static bool replace_code(struct rewriter *rewriter, struct edge *edges) {
  struct function *function = rewriter->function;
  graft_graph *graph = rewriter->graph;
  const struct slot *slots = rewriter->slots.items;
  uint32_t count = slots[rewriter->slots.count - 1].position;
  struct instruction *code = arena_array(graph->arena, count + 1, sizeof *code, 0);
  if (!code)
    return false;
  VECTOR_FOR_EACH (slot, &rewriter->slots)
    encode(rewriter, slot, &code[slot->position]);
  for (uint32_t pc = 0; pc <= function->count; pc++)
    rewriter->first_slot[pc] = slots[rewriter->first_slot[pc]].position;
  function->output->moved[function->block] =
      (struct moved_code){rewriter->first_slot, function->count};
  struct block *block = &graph->blocks.items[function->block];
  block->content = (const uint8_t *)code;
  block->size = (uint64_t)count * INSTRUCTION_BYTES;
  block->flags |= BLOCK_OWNS_CONTENT;
  for (uint32_t i = 0; i < block->edge_count; i++) {
    struct edge edge = edges[i];
    if (edge.kind == GRAFT_BPF_INDEX_TABLE) /* its gotox became compares */
      edge.kind = GRAFT_EDGE_KEEP_ALIVE;
    edge.offset =
        edge.kind == GRAFT_EDGE_KEEP_ALIVE ? 0 : slots[edge.offset].position * INSTRUCTION_BYTES;
    block_edges(graph, block)[i] = edge;
  }
  return true;
}

bool rewrite_function(struct function *function) {
  graft_graph *graph = function->graph;
  struct rewriter rewriter = {function, graph,
                              .first_slot = arena_array(graph->arena, function->count + 1, 4, 0)};
  /* The work is on a copy of the edges: adding a table moves the graph's, and a refusal must leave
   * them as they were. */
  const struct block *block = &graph->blocks.items[function->block];
  const struct edge *originals = block_edges(graph, block);
  struct edge *edges = arena_copy(graph->arena, originals, block->edge_count * sizeof *edges);
  if (graph->error)
    return false;
  for (uint32_t pc = 0; pc < function->count; pc++)
    if (function->sites[pc].edge)
      function->sites[pc].edge = edges + (function->sites[pc].edge - originals);
  for (uint32_t pc = 0; pc < function->count && !function->is_refused; pc++) {
    rewriter.first_slot[pc] = rewriter.slots.count;
    if (!rewrite_instruction(&rewriter, &pc))
      return false;
  }
  rewriter.first_slot[function->count] = rewriter.slots.count;
  put(&rewriter, 0, 0, 0, 0);
  if (graph->error || function->is_refused)
    return !graph->error;
  place_slots(&rewriter);
  return replace_code(&rewriter, edges);
}
