/* Finding each function's jump tables and labels. jumps.h has the plan. */
#include "backend/relocatable/jumps.h"
#include "base/sort.h"
#include "format/size_budget.h"

enum {
  FIRST_LABEL_NUMBER = 0x1000, /* so that no label is null */
  ENTRY_BYTES = 8,
  STEPS_PER_BYTE = 64,
};

/* An edge that stores the address of an instruction. */
struct reference {
  graft_block function, holder;
  uint32_t offset;  /* in the holder */
  uint32_t edge;    /* among the holder's */
  uint32_t target;  /* a byte offset in the function */
  uint32_t table;   /* that starts with this label, once it is made; GRAFT_NONE if none can */
  bool may_be_call; /* it leads to the start of a function */
};

struct references {
  struct reference *items;
  uint32_t count, capacity;
};

bool refuse_function(struct function *function, uint32_t pc, const char *why) {
  if (function->is_refused)
    return true;
  function->is_refused = true;
  return VECTOR_PUSH(function->graph->arena, &function->output->refusals,
                     (struct refusal){function->block, pc * INSTRUCTION_BYTES, why});
}

uint32_t checked_label(const struct function *function, uint64_t pc) {
  return pc < function->count && (!pc || function->code[pc - 1].opcode != OP_LDDW) ? pc : NO_LABEL;
}

uint32_t label_of(const struct function *function, const struct edge *edge) {
  const struct symbol *target = &function->graph->symbols.items[edge->target];
  uint64_t offset = target->value + (uint64_t)edge->addend;
  if (target->kind != GRAFT_SYMBOL_DEFINED || target->place != function->block ||
      offset % INSTRUCTION_BYTES)
    return NO_LABEL;
  return checked_label(function, offset / INSTRUCTION_BYTES);
}

static bool is_in_tables_section(const struct block *block) {
  return after_prefix(block->input_name, BPF_TABLES_SECTION);
}

static bool has_gotox(const struct block *block) {
  for (uint64_t at = 0; at < block->size; at += INSTRUCTION_BYTES)
    if (block->content[at] == OP_GOTOX)
      return true;
  return false;
}

/* ---- Labels ---- */

static int compare_references(const void *left, const void *right) {
  const struct reference *a = left, *b = right;
  if (a->function != b->function)
    return a->function < b->function ? -1 : 1;
  if (a->holder != b->holder)
    return a->holder < b->holder ? -1 : 1;
  if (a->offset != b->offset)
    return a->offset < b->offset ? -1 : 1;
  return (a->edge > b->edge) - (a->edge < b->edge);
}

static bool note_reference(struct output *output, struct edge_ref ref, struct references *all) {
  graft_graph *graph = output->graph;
  const struct edge *edge = edge_at(graph, ref);
  const struct symbol *target = &graph->symbols.items[edge->target];
  uint64_t offset = target->value + (uint64_t)edge->addend;
  bool is_address = edge->kind == GRAFT_EDGE_POINTER64 || edge->kind == GRAFT_EDGE_POINTER32 ||
                    edge->kind == GRAFT_BPF_LOAD64;
  if (!is_address || target->kind != GRAFT_SYMBOL_DEFINED || offset % INSTRUCTION_BYTES)
    return true;
  const struct block *function = &graph->blocks.items[target->place];
  if (!is_code(graph, function) || offset > function->size)
    return true;
  struct reference reference = {
      target->place, ref.block, edge->offset,
      ref.index,     offset,    .may_be_call = starts_function(output, target->place, offset)};
  return VECTOR_PUSH(graph->arena, all, reference);
}

static bool is_label_beside(const struct reference *reference, const struct reference *other) {
  return !other->may_be_call && other->function == reference->function &&
         other->holder == reference->holder &&
         (other->offset - reference->offset == ENTRY_BYTES ||
          reference->offset - other->offset == ENTRY_BYTES);
}

/* The address of a function is a label only in a table of that function's labels. */
static void settle_function_starts(const graft_graph *graph, struct reference *first,
                                   uint32_t count, bool function_has_gotox) {
  for (uint32_t i = 0; i < count && function_has_gotox; i++)
    if (is_in_tables_section(&graph->blocks.items[first[i].holder]) ||
        (i && is_label_beside(&first[i], &first[i - 1])))
      first[i].may_be_call = false;
  for (uint32_t i = count; i > 1 && function_has_gotox; i--)
    if (is_label_beside(&first[i - 2], &first[i - 1]))
      first[i - 2].may_be_call = false;
}

static bool find_references(struct output *output, struct references *all) {
  const graft_graph *graph = output->graph;
  for (graft_block block = 0; block < graph->blocks.count; block++)
    for (uint32_t i = 0; i < graph->blocks.items[block].edge_count; i++)
      if (!note_reference(output, (struct edge_ref){block, i}, all))
        return false;
  sort_items(all->items, all->count, sizeof *all->items, compare_references);
  return true;
}

/* The index of the first of the function's labels at or after that place. */
static uint32_t first_label_from(struct references labels, graft_block holder, uint64_t offset) {
  uint32_t low = 0;
  for (uint32_t high = labels.count; low < high;) {
    const struct reference *middle = &labels.items[(low + high) / 2];
    if (middle->holder < holder || (middle->holder == holder && middle->offset < offset))
      low = (low + high) / 2 + 1;
    else
      high = (low + high) / 2;
  }
  return low;
}

/* ---- Tables ---- */

static struct table *add_table(struct function *function, uint32_t count) {
  uint32_t index = function->tables.count;
  struct table table = {arena_array(function->graph->arena, count, sizeof(uint32_t), 0xff), count,
                        .copy = GRAFT_NONE, .parent = index, .next = index};
  if (index > 1)
    table.number = function->tables.items[index - 1].number +
                   function->tables.items[index - 1].count * ENTRY_BYTES;
  if (!table.labels || !VECTOR_PUSH(function->graph->arena, &function->tables, table))
    return NULL;
  return &function->tables.items[index];
}

/* Makes a table of the bytes [start, end), if each entry there is one of `labels` or null. */
static bool read_address_table(struct function *function, struct references labels, uint64_t start,
                               uint64_t end) {
  const graft_graph *graph = function->graph;
  const struct block *holder = &graph->blocks.items[labels.items->holder];
  labels.items->table = GRAFT_NONE;
  if ((end - start) % ENTRY_BYTES || !spend(function->budget, end - start))
    return true;
  struct table *table = add_table(function, (end - start) / ENTRY_BYTES);
  if (!table)
    return false;
  table->start = start;
  table->is_in_data = !is_in_tables_section(holder);
  uint32_t used = 0;
  for (uint64_t at = start; at < end; at += ENTRY_BYTES) {
    const struct reference *label = &labels.items[used];
    if (used < labels.count && label->offset == at &&
        block_edges(graph, holder)[label->edge].kind == GRAFT_EDGE_POINTER64) {
      table->labels[(at - start) / ENTRY_BYTES] =
          checked_label(function, label->target / INSTRUCTION_BYTES);
      used++;
    } else if (!table->is_in_data || load64(holder->content + at)) {
      break;
    }
    if (at + ENTRY_BYTES == end && used == labels.count)
      labels.items->table = function->tables.count - 1;
  }
  function->tables.count -= labels.items->table == GRAFT_NONE;
  return true;
}

/* Decides what a lddw makes. A table in data is the variable that the address is in or, without a
 * symbol, everything from the function's first label in that block to its last. */
static bool classify_address(struct function *function, uint32_t pc, struct references labels) {
  const graft_graph *graph = function->graph;
  struct site *site = &function->sites[pc];
  const struct symbol *target = &graph->symbols.items[site->edge->target];
  if (target->kind != GRAFT_SYMBOL_DEFINED)
    return true;
  const struct block *holder = &graph->blocks.items[target->place];
  if (block_protection(graph, holder) != GRAFT_CONSTANTS || !holder->content)
    return true;
  uint64_t offset = target->value + (uint64_t)site->edge->addend, start = 0, end = holder->size;
  const struct symbol *variable = symbol_at(function->output, target->place, offset);
  bool is_whole = is_in_tables_section(holder), has_size = !is_whole && variable && variable->size;
  if (has_size) {
    start = variable->value;
    end = start + variable->size;
  }
  site->value = (struct value){VALUE_CONSTANTS, pc};
  uint32_t first = first_label_from(labels, target->place, start);
  labels.count = first_label_from(labels, target->place, end) - first;
  if (!labels.count)
    return true;
  labels.items += first;
  if (!is_whole && !has_size) {
    start = labels.items[0].offset;
    end = min_u64(labels.items[labels.count - 1].offset + ENTRY_BYTES, end);
  }
  if (!labels.items->table && !read_address_table(function, labels, start, end))
    return false;
  if (labels.items->table == GRAFT_NONE)
    return true;
  const struct table *table = &function->tables.items[labels.items->table];
  if (offset % ENTRY_BYTES == table->start % ENTRY_BYTES &&
      offset - table->start < (uint64_t)table->count * ENTRY_BYTES)
    site->value = (struct value){VALUE_POINTER, labels.items->table};
  return true;
}

/* Each entry is a pair of edges: to the gotox that the distance was measured from, and to a label.
 * Another gotox that names the table jumps by the same distances. */
static bool read_index_table(struct function *function, uint32_t pc) {
  const graft_graph *graph = function->graph;
  struct site *site = &function->sites[pc];
  const struct symbol *target = &graph->symbols.items[site->edge->target];
  if (target->kind != GRAFT_SYMBOL_DEFINED || function->code[pc].opcode != OP_GOTOX)
    return refuse_function(function, pc, "an IndexTable edge must lead from a gotox to a table");
  const struct block *holder = &graph->blocks.items[target->place];
  const struct edge *edges = block_edges(graph, holder);
  uint64_t start = min_u64(target->value + (uint64_t)site->edge->addend, holder->size);
  if (!spend(function->budget, holder->size))
    return refuse_function(function, pc, "too many jumps share it");
  struct table *table = add_table(function, (holder->size - start) / 4);
  if (!table)
    return false;
  for (uint32_t i = 1; i < holder->edge_count; i++) {
    uint64_t entry = (edges[i].offset - start) / 4;
    if (edges[i].kind != GRAFT_BPF_INDEX_ENTRY || entry >= table->count)
      continue;
    uint32_t label = label_of(function, &edges[i]), origin = label_of(function, &edges[i - 1]);
    if (label != NO_LABEL && origin != NO_LABEL)
      table->labels[entry] = checked_label(function, (uint64_t)label - origin + pc);
  }
  site->value = (struct value){VALUE_POINTER, function->tables.count - 1};
  return true;
}

static bool find_tables(struct function *function, struct references labels) {
  graft_graph *graph = function->graph;
  const struct block *block = &graph->blocks.items[function->block];
  function->sites = arena_array(graph->arena, function->count + 1, sizeof(struct site), 0);
  struct table *escaped = function->sites ? add_table(function, function->count) : NULL;
  if (!escaped)
    return false;
  escaped->count = 0;
  escaped->escapes = true;
  for (uint32_t i = 0; i < block->edge_count; i++) {
    struct edge *edge = &block_edges(graph, block)[i];
    uint32_t pc = edge->offset / INSTRUCTION_BYTES;
    if (edge->kind == GRAFT_EDGE_KEEP_ALIVE)
      continue;
    if (edge->offset % INSTRUCTION_BYTES || function->sites[pc].edge)
      return refuse_function(function, pc, "an edge is not on an instruction of its own");
    function->sites[pc].edge = edge;
    if (edge->kind == GRAFT_BPF_LOAD64 && !classify_address(function, pc, labels))
      return false;
    if (edge->kind == GRAFT_BPF_INDEX_TABLE && !read_index_table(function, pc))
      return false;
  }
  /* Data can be reached in ways that the analysis does not follow, and so can a table that it has
   * not recognised. */
  uint32_t table = 0;
  VECTOR_FOR_EACH (label, &labels) {
    if (label == labels.items || label->holder != label[-1].holder)
      table = is_in_tables_section(&graph->blocks.items[label->holder]) ? label->table : 0;
    if (!table || table == GRAFT_NONE)
      add_escaped_label(function, checked_label(function, label->target / INSTRUCTION_BYTES));
  }
  return true;
}

/* ---- Functions ---- */

/* `references` are all those to the function. */
static bool process_function(struct function *function, struct references references) {
  const struct block *block = &function->graph->blocks.items[function->block];
  bool jumps = has_gotox(block);
  settle_function_starts(function->graph, references.items, references.count, jumps);
  struct references labels = {references.items, 0, 0};
  VECTOR_FOR_EACH (reference, &references)
    if (!reference->may_be_call)
      labels.items[labels.count++] = *reference;
  if (!jumps && !labels.count)
    return true;
  function->code = instruction_at(block->content);
  function->count = block->size / INSTRUCTION_BYTES;
  if (!find_tables(function, labels) || (!function->is_refused && !analyze_flow(function)))
    return false;
  VECTOR_FOR_EACH (label, &labels) {
    struct edge *edge = edge_at(function->graph, (struct edge_ref){label->holder, label->edge});
    edge->target = function->output->zero;
    edge->addend = function->first_number + label->target;
  }
  return function->is_refused || rewrite_function(function);
}

uint64_t moved_offset(const struct output *output, graft_block block, uint64_t offset) {
  const struct moved_code *moved = block < output->moved_count ? &output->moved[block] : NULL;
  if (!moved || !moved->new_index || offset / INSTRUCTION_BYTES > moved->old_count)
    return offset;
  return (uint64_t)moved->new_index[offset / INSTRUCTION_BYTES] * INSTRUCTION_BYTES +
         offset % INSTRUCTION_BYTES;
}

static void follow_moved_code(const struct output *output) {
  graft_graph *graph = output->graph;
  VECTOR_FOR_EACH (block, &graph->blocks) {
    for (uint32_t i = 0; i < block->edge_count; i++) {
      struct edge *edge = &block_edges(graph, block)[i];
      const struct symbol *to = &graph->symbols.items[edge->target];
      if (to->kind == GRAFT_SYMBOL_DEFINED)
        edge->addend = (int64_t)(moved_offset(output, to->place, to->value + edge->addend) -
                                 moved_offset(output, to->place, to->value));
    }
  }
  VECTOR_FOR_EACH (symbol, &graph->symbols) {
    if (symbol->kind != GRAFT_SYMBOL_DEFINED)
      continue;
    uint64_t end = moved_offset(output, symbol->place, symbol->value + symbol->size);
    symbol->value = moved_offset(output, symbol->place, symbol->value);
    symbol->size = end - symbol->value;
  }
}

bool rewrite_jump_tables(struct output *output) {
  graft_graph *graph = output->graph;
  struct references all = {0};
  uint64_t budget = 0, number = FIRST_LABEL_NUMBER;
  VECTOR_FOR_EACH (block, &graph->blocks)
    budget += block->content ? block->size * STEPS_PER_BYTE : 0;
  output->moved_count = graph->blocks.count;
  output->moved = arena_array(graph->arena, output->moved_count, sizeof *output->moved, 0);
  output->tables_section = graph_section(graph, BPF_TABLES_SECTION, GRAFT_CONSTANTS);
  if (graph->error || !find_references(output, &all))
    return false;
  uint32_t next = 0;
  for (graft_block i = 0; i < output->moved_count; i++) {
    const struct block *block = &graph->blocks.items[i];
    struct references own = {all.count ? all.items + next : NULL, 0, 0};
    for (; next < all.count && all.items[next].function == i; next++)
      own.count++;
    if (!is_code(graph, block) || block->size % INSTRUCTION_BYTES)
      continue;
    struct function function = {output, graph, i, .first_number = number, .budget = &budget};
    number += block->size + INSTRUCTION_BYTES;
    if (!process_function(&function, own))
      return false;
  }
  follow_moved_code(output);
  return true;
}
