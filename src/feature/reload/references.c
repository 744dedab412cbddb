/* Finding out what each edge of a unit refers to.
 *
 * Relocations alone do not tell. Within one section the assembler resolves a call or a function's
 * address itself, and leaves none. And a static is named as its section plus an addend, which is
 * short by however many bytes the instruction has after the field. Decoding each function gives the
 * missing edges, the exact destinations, and what is done with them. */
#include "base/sort.h"
#include "feature/reload/plan.h"

/* What is known of the field that starts at one byte of code. */
struct field {
  bool has_edge : 1;
  bool is_decoded : 1; /* it is an instruction's distance, and the rest is known */
  uint8_t use : 3;     /* an operand_use */
  uint8_t bias : 4;
  uint8_t rest : 4; /* of the instruction, from the start of the field */
};

struct scan {
  struct plan *plan;
  graft_block block;
  struct field *fields; /* NULL unless the block is code */
};

/* Adds the edge that the assembler left out, if the instruction refers to a function. */
static bool recover_edge(struct scan *scan, struct definition *function, uint64_t start,
                         struct instruction instruction) {
  graft_graph *graph = scan->plan->graph;
  int64_t destination = (int64_t)start + instruction.distance;
  bool is_within = (uint64_t)destination - function->offset < function->size.most;
  if (is_within && instruction.use == USE_ADDRESS && !function->finds_got &&
      destination != (int64_t)function->offset)
    function->takes_labels = function->has_labels = true;
  if ((is_within && (instruction.use == USE_JUMP || function->finds_got)) ||
      instruction.use == USE_ACCESS || instruction.use == USE_STORE)
    return true;
  const struct definition *callee = definition_at(scan->plan, scan->block, destination);
  if (!callee || (int64_t)callee->offset != destination)
    return true;
  graft_symbol place = graph_add_anonymous(graph, scan->block, callee->offset);
  /* A short jump cannot be redirected, but it still shows who calls whom. */
  struct edge edge = {(uint32_t)(start + instruction.field), instruction.edge_kind, place,
                      -(int64_t)instruction.bias};
  return place != GRAFT_NONE && graph_add_edge(graph, scan->block, edge);
}

static bool looks_unoptimised(const struct plan *plan, const struct definition *function,
                              struct bytes code) {
  /* Compilers write these helpers and thunks in the same way at any level. */
  if (after_prefix(function->name, "__clang_") || after_prefix(function->name, "_ZT"))
    return true;
  return plan->processor->has_unoptimised_prologue &&
         plan->processor->has_unoptimised_prologue(code);
}

static void note_loop(struct definition *function, uint64_t start, uint64_t end) {
  if (start < function->offset || start > end) /* a tail call */
    return;
  function->loops_start =
      (uint32_t)(function->loops_end ? min_u64(function->loops_start, start) : start);
  function->loops_end = (uint32_t)end;
}

static bool scan_function(struct scan *scan, struct definition *function) {
  struct plan *plan = scan->plan;
  const uint8_t *code = plan->graph->blocks.items[scan->block].content;
  uint64_t end = function->offset + function->size.most;
  bool has_padding = false;
  if (!looks_unoptimised(plan, function,
                         (struct bytes){code + function->offset, function->size.most}))
    function->update->is_optimised = true;
  struct instruction instruction;
  for (uint64_t at = function->offset; at < end; at += instruction.length) {
    if (!plan->processor->decode((struct bytes){code + at, end - at}, &instruction)) {
      /* In Mach-O this is a jump table. In ELF, the rest may take a function's address unseen. */
      plan->must_pin |= plan->graph->objects.items[function->update->object].format == FORMAT_ELF;
      return true;
    }
    has_padding |= instruction.is_padding;
    function->calls_outside |= instruction.is_indirect_call;
    if (!instruction.is_relative)
      continue;
    struct field *field = &scan->fields[at + instruction.field];
    bool is_loop = instruction.use == USE_JUMP && !field->has_edge && instruction.distance <= 0;
    if (is_loop)
      note_loop(function, at + (uint64_t)instruction.distance, at);
    /* Only an optimiser aligns a loop. */
    function->update->is_optimised |= has_padding && is_loop;
    field->is_decoded = true;
    field->use = instruction.use;
    field->bias = instruction.bias;
    field->rest = instruction.length - instruction.field;
    if (!field->has_edge && !recover_edge(scan, function, at, instruction))
      return false;
  }
  return true;
}

static bool scan_code(struct scan *scan) {
  struct plan *plan = scan->plan;
  const struct block *block = &plan->graph->blocks.items[scan->block];
  scan->fields = arena_array(plan->graph->arena, block->size + 1, sizeof *scan->fields, 0);
  if (!scan->fields)
    return false;
  for (uint32_t i = 0; i < block->edge_count; i++) {
    const struct edge *edge = &block_edges(plan->graph, block)[i];
    scan->fields[edge->offset].has_edge = true;
    struct definition *function =
        edge->kind == GRAFT_EDGE_DELTA64 ? definition_at(plan, scan->block, edge->offset) : NULL;
    if (function)
      function->finds_got = true;
  }
  uint64_t scanned = 0;
  for (struct definition *function = first_definition_in(plan, scan->block);
       function < end_of_definitions_in(plan, scan->block); function++) {
    if (function->offset < scanned || !function->size.most)
      continue;
    scanned = function->offset + function->size.most;
    if (!scan_function(scan, function))
      return false;
  }
  return true;
}

static struct reference describe(const struct scan *scan, uint32_t index) {
  const struct plan *plan = scan->plan;
  struct reference reference = {.edge = {scan->block, index}, .block = GRAFT_NONE};
  const struct edge *edge = edge_at(plan->graph, reference.edge);
  const struct symbol *target = &plan->graph->symbols.items[edge->target];
  reference.offset = edge->offset;
  reference.holder = definition_at(plan, scan->block, edge->offset);
  if (scan->fields) {
    reference.from = reference.holder;
    reference.use = scan->fields[edge->offset].use;
    reference.is_decoded = scan->fields[edge->offset].is_decoded;
    reference.bias = scan->fields[edge->offset].bias;
    reference.instruction_end = edge->offset + scan->fields[edge->offset].rest;
  }
  if (target->kind != GRAFT_SYMBOL_DEFINED || !update_of_block(plan, target->place))
    return reference;
  reference.block = target->place;
  reference.destination = (int64_t)(target->value + (uint64_t)edge->addend + reference.bias);
  reference.to =
      edge->target < plan->symbol_count ? plan->definition_of_symbol[edge->target] : NULL;
  reference.is_by_name = reference.to != NULL;
  if (!reference.to)
    reference.to = definition_at(plan, reference.block, reference.destination);
  return reference;
}

static int compare_offsets(const void *left, const void *right) {
  const struct reference *a = left;
  const struct reference *b = right;
  return (a->offset > b->offset) - (a->offset < b->offset);
}

static bool is_to_label(const struct plan *plan, const struct reference *reference) {
  const struct definition *to = reference->to;
  return to && to->kind == KIND_FUNCTION && reference->destination != (int64_t)to->offset &&
         reference->use == USE_ADDRESS &&
         (reference->from ? reference->from == to && !to->finds_got
                          : edge_at(plan->graph, reference->edge)->kind == GRAFT_EDGE_POINTER64);
}

static void note_reference(const struct plan *plan, const struct reference *reference,
                           uint32_t index) {
  struct definition *holder = reference->holder;
  struct definition *to = reference->to;
  if (!holder->reference_count)
    holder->first_reference = index;
  holder->reference_count = index + 1 - holder->first_reference;
  if (is_to_label(plan, reference)) {
    to->has_labels = true;
    to->takes_labels |= holder == to;
    holder->holds_labels = holder->kind == KIND_VARIABLE;
  }
  bool is_tail_call = reference->use == USE_JUMP && to != holder;
  if (reference->use == USE_CALL || is_tail_call)
    holder->calls_outside |= !to || to->update != holder->update;
  /* C++ thunks end that way at any level. */
  if (is_tail_call && !after_prefix(holder->name, "_ZT"))
    holder->update->is_optimised = true;
}

static bool survey_block(struct plan *plan, graft_block index) {
  const graft_graph *graph = plan->graph;
  const struct block *block = &graph->blocks.items[index];
  struct scan scan = {.plan = plan, .block = index};
  if (block_protection(graph, block) == GRAFT_CODE && block->content && !scan_code(&scan))
    return false;
  if (!block->edge_count)
    return true;
  if (!VECTOR_RESERVE(graph->arena, &plan->references, block->edge_count))
    return false;
  struct reference *references = plan->references.items + plan->references.count;
  for (uint32_t i = 0; i < block->edge_count; i++)
    references[i] = describe(&scan, i);
  sort_items(references, block->edge_count, sizeof *references, compare_offsets);
  for (uint32_t i = 0; i < block->edge_count; i++)
    if (references[i].holder)
      note_reference(plan, &references[i], plan->references.count + i);
  plan->references.count += block->edge_count;
  return true;
}

bool survey_references(struct plan *plan) {
  if (!VECTOR_RESERVE(plan->graph->arena, &plan->references, 1))
    return false;
  for (graft_block i = 0; i < plan->block_count; i++)
    if (update_of_block(plan, i) && !survey_block(plan, i))
      return false;
  return true;
}
