/* Dividing linked code into functions. One starts at each block and at each function symbol. */
#include "backend/bpf/context.h"
#include "backend/bpf/load.h"
#include "base/sort.h"
#include "graph/describe.h"

static bool add_function(struct vm *vm, const graft_graph *graph, const struct block *block,
                         const struct symbol *symbol) {
  uint64_t offset = symbol ? symbol->value : 0;
  const graft_bpf_program *last =
      vm->functions.count ? &vm->functions.items[vm->functions.count - 1] : NULL;
  bool shares_section = last && !strcmp(last->section, block->input_name);
  graft_bpf_program function = {
      .vm = vm,
      .source = vm_source_of(vm, graph, block),
      .section = shares_section ? last->section : vm_keep_string(vm, block->input_name),
      .code = {.start = pc_at(block->address + offset), .end = pc_at(block->address + block->size)},
      .input_start = (block->input_offset + offset) / INSTRUCTION_BYTES,
      .is_global = symbol && (symbol->flags & GRAFT_SYMBOL_GLOBAL),
      .is_outside_text = block->section != SECTION_TEXT,
  };
  function.context_type.btf = &function.source->btf;
  function.name = symbol ? vm_keep_string(vm, symbol->name) : function.section;
  vm->marks[function.code.start] |= MARK_FUNCTION | MARK_LEADER;
  return function.section && function.name && VECTOR_PUSH(&vm->arena, &vm->functions, function);
}

static bool is_live_code(const graft_graph *graph, const struct block *block) {
  return block_protection(graph, block) == GRAFT_CODE && !(block->flags & BLOCK_DEAD) &&
         block->size;
}

static bool names_instruction(const graft_graph *graph, const struct symbol *symbol) {
  if (symbol->kind != GRAFT_SYMBOL_DEFINED || !symbol->name)
    return false;
  const struct block *block = &graph->blocks.items[symbol->place];
  return is_live_code(graph, block) && symbol->value < block->size &&
         symbol->value % INSTRUCTION_BYTES == 0;
}

/* What is known of the function with which a block starts. */
struct block_start {
  const struct symbol *symbol; /* NULL if nothing names it */
  uint64_t declared_size;
};

/* Adds the functions that start blocks first. They are nearly in order of address, which leaves
 * settle_bounds little to sort. */
static bool add_functions(struct vm *vm, graft_graph *graph) {
  struct block_start *starts = arena_array(graph->arena, graph->blocks.count, sizeof *starts, 0);
  VECTOR(const struct symbol *) others = {0};
  if (!starts || !VECTOR_RESERVE(&vm->arena, &vm->functions, graph->blocks.count))
    return false;
  VECTOR_FOR_EACH (symbol, &graph->symbols) {
    if (!(symbol->flags & (GRAFT_SYMBOL_FUNCTION | GRAFT_SYMBOL_GLOBAL)) ||
        !names_instruction(graph, symbol))
      continue;
    struct block_start *start = &starts[symbol->place];
    if (symbol->value == 0 && (symbol->flags & GRAFT_SYMBOL_FUNCTION))
      start->declared_size = symbol->size;
    if (symbol->value == 0 && !start->symbol)
      start->symbol = symbol;
    else if (!VECTOR_PUSH(graph->arena, &others, symbol))
      return false;
  }
  VECTOR_FOR_EACH (block, &graph->blocks) {
    graft_block index = block - graph->blocks.items;
    if (!is_live_code(graph, block))
      continue;
    if ((block->address | block->size) % INSTRUCTION_BYTES)
      return graph_fail_at(graph, GRAFT_ERROR_MALFORMED, index, 0,
                           "BPF code must be whole instructions, aligned to 8 bytes");
    if (!add_function(vm, graph, block, starts[index].symbol))
      return false;
  }
  /* In assembly a function may be just a global label. One within the size of a declared function
   * is no more than a label, since a gotox must be able to jump across it. */
  VECTOR_FOR_EACH (other, &others) {
    const struct symbol *symbol = *other;
    bool is_label = !(symbol->flags & GRAFT_SYMBOL_FUNCTION) && symbol->value &&
                    symbol->value < starts[symbol->place].declared_size;
    if (!is_label && !add_function(vm, graph, &graph->blocks.items[symbol->place], symbol))
      return false;
  }
  return true;
}

/* Of the names for one place, globals come last, so that messages use them. */
static int compare_functions(const void *left, const void *right) {
  const graft_bpf_program *a = left, *b = right;
  if (a->code.start != b->code.start)
    return a->code.start < b->code.start ? -1 : 1;
  return a->is_global != b->is_global ? a->is_global - b->is_global : strcmp(b->name, a->name);
}

static void mark_padding(struct vm *vm, uint32_t start, uint32_t end) {
  if (start == end)
    return;
  memset(vm->code + start, 0, (end - start) * sizeof *vm->code);
  memset(vm->marks + start, MARK_INSIDE, end - start);
}

/* An alias is left empty: the name after it has the instructions. */
static void settle_bounds(struct vm *vm) {
  sort_items(vm->functions.items, vm->functions.count, sizeof *vm->functions.items,
             compare_functions);
  uint32_t covered = 0;
  VECTOR_FOR_EACH (function, &vm->functions) {
    if (function + 1 != function_end)
      function->code.end = min_u64(function->code.end, function[1].code.start);
    mark_padding(vm, covered, function->code.start);
    covered = function->code.end;
  }
  mark_padding(vm, covered, vm->count + 1);
}

/* The global functions outside .text, or if there are none, those inside. */
static bool list_programs(struct vm *vm) {
  bool has_sections = false;
  VECTOR_FOR_EACH (function, &vm->functions)
    has_sections |= function->is_global && function->is_outside_text;
  VECTOR_FOR_EACH (function, &vm->functions)
    if (function->is_global && function->is_outside_text == has_sections &&
        !VECTOR_PUSH(&vm->arena, &vm->programs, function))
      return false;
  return true;
}

bool vm_list_functions(struct vm *vm, graft_graph *graph) {
  if (!add_functions(vm, graph))
    return false;
  settle_bounds(vm);
  return vm_find_program_types(vm, graph->arena) && list_programs(vm);
}
