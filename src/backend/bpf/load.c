#include "backend/bpf/load.h"

#include "arch/bpf/elf.h"
#include "backend/bpf/helpers.h"
#include "backend/bpf/maps/maps.h"
#include "graph/describe.h"

struct loader {
  struct vm *vm;
  const struct vm_request *request;
};

struct vm *vm_new(struct heap *heap, struct space_pool *pool, graft_error **error) {
  struct arena arena = {.heap = heap, .error = error};
  struct vm *vm = arena_array(&arena, 1, sizeof *vm, 0);
  if (!vm)
    return NULL;
  vm->arena = arena;
  vm->pool = pool;
  if (lock_init(&vm->lock, error))
    return vm;
  arena_free(&arena);
  return NULL;
}

void vm_free(struct vm *vm) {
  VECTOR_FOR_EACH (map, &vm->maps)
    map_destroy(*map);
  space_give_back(vm->pool, &vm->space, vm->arena.heap);
  lock_destroy(&vm->lock);
  struct arena arena = vm->arena;
  arena_free(&arena);
}

static bool add_helper(struct vm *vm, struct helper helper) {
  helper.name = vm_keep_string(vm, helper.name);
  return helper.name && VECTOR_PUSH(&vm->arena, &vm->helpers, helper);
}

static bool import(void *context, graft_graph *graph, struct import *import) {
  const struct loader *loader = context;
  struct vm *vm = loader->vm;
  struct helper found = {0};
  if (import->is_defined)
    return true;
  if (!strcmp(import->name.text, "__bpf_trap"))
    found = (struct helper){.function = helper_unreachable, .name = "__bpf_trap"};
  VECTOR_FOR_EACH (function, &loader->request->functions)
    if (!strcmp(function->name, import->name.text))
      found = *function;
  if (!found.function)
    return true;
  import->found = true;
  import->address = EXTERN_BASE + (uint64_t)vm->helpers.count * INSTRUCTION_BYTES;
  found.number = EXTERN_NUMBER | import->address;
  if (import->address >= CODE_BASE)
    return error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED, "a BPF module has too many externs");
  return add_helper(vm, found);
}

static bool place_code(struct vm *vm, graft_graph *graph, struct segment *code) {
  if (code->size > (uint64_t)MAX_INSTRUCTIONS * INSTRUCTION_BYTES || code->alignment > CODE_BASE)
    return error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED,
                     "the link has more than %d BPF instructions, which is graft's limit",
                     MAX_INSTRUCTIONS);
  vm->count = align_up(code->size, INSTRUCTION_BYTES) / INSTRUCTION_BYTES;
  vm->code = arena_alloc(&vm->arena, (vm->count + (size_t)1) * sizeof *vm->code);
  vm->marks = arena_array(&vm->arena, vm->count + 1, 1, 0);
  code->address = CODE_BASE;
  code->memory = (uint8_t *)vm->code;
  return vm->code && vm->marks;
}

static uint64_t place_after_margin(struct segment *segment, uint64_t base) {
  segment->address = align_up(base + MARGIN_BYTES, max_u64(segment->alignment, 1));
  return align_up(segment->address + segment->size, 16);
}

static bool allocate(void *context, graft_graph *graph, struct layout *layout) {
  struct vm *vm = ((struct loader *)context)->vm;
  struct segment *segments = layout->segments;
  if (segments[GRAFT_THREAD_DATA].size)
    return error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED, "BPF has no thread-locals");
  vm->writable_base = place_after_margin(&segments[GRAFT_CONSTANTS], MEMORY_BASE);
  vm->static_end = place_after_margin(&segments[GRAFT_DATA], vm->writable_base);
  if (vm->static_end - MEMORY_BASE > MAX_STATIC_BYTES)
    return error_set(
        &graph->error, GRAFT_ERROR_UNSUPPORTED,
        "the link has more than 1 GiB of BPF constants and data, which is graft's limit");
  if (!place_code(vm, graph, &segments[GRAFT_CODE]) ||
      !space_take(vm->pool, &vm->space, &graph->error) ||
      !space_grow(&vm->space, vm->arena.heap, vm->static_end - MEMORY_BASE, &graph->error))
    return false;
  for (int i = GRAFT_CONSTANTS; i <= GRAFT_DATA; i++) {
    segments[i].memory = vm_memory(vm, segments[i].address);
    segments[i].is_zeroed = true;
  }
  return true;
}

static bool define_variable(graft_graph *graph, const struct host_variable *variable) {
  graft_symbol present = graph_find_global(graph, variable->name);
  if (present == GRAFT_NONE || graph->symbols.items[present].kind != GRAFT_SYMBOL_UNDEFINED)
    return true;
  struct symbol symbol = {variable->name, .size = variable->value.size,
                          .kind = GRAFT_SYMBOL_DEFINED};
  symbol.place = graph_add_block(graph, SECTION_DATA, variable->value.data, symbol.size, 3);
  return symbol.place != GRAFT_NONE && graph_add_global(graph, symbol, GRAFT_NONE) != GRAFT_NONE;
}

static bool take_request(struct vm *vm, graft_graph *graph, const struct vm_request *request) {
  static const struct helper undefined = {helper_undefined, NULL, "a weak function", EXTERN_NUMBER};
  vm->options = request->options;
  if (!VECTOR_PUSH(&vm->arena, &vm->helpers, undefined))
    return false;
  VECTOR_FOR_EACH (helper, &request->helpers)
    if (!add_helper(vm, *helper))
      return false;
  /* Backwards, so that the last of a name counts, as it does for helpers and functions. */
  for (uint32_t i = request->variables.count; i-- > 0;)
    if (!define_variable(graph, &request->variables.items[i]))
      return false;
  return true;
}

/* With no entry to prune from, the programs in named sections are what the host will ask for. */
static void retain_programs(graft_graph *graph) {
  VECTOR_FOR_EACH (symbol, &graph->symbols)
    if (symbol->flags & GRAFT_SYMBOL_ROOT)
      return;
  VECTOR_FOR_EACH (symbol, &graph->symbols) {
    if (symbol->kind != GRAFT_SYMBOL_DEFINED || !(symbol->flags & GRAFT_SYMBOL_GLOBAL) ||
        !(symbol->flags & GRAFT_SYMBOL_FUNCTION))
      continue;
    struct block *block = &graph->blocks.items[symbol->place];
    if (block->section != SECTION_TEXT)
      block->flags |= BLOCK_RETAINED;
  }
}

static bool keep_section(struct vm *vm, struct bytes section, struct bytes *copy) {
  *copy = (struct bytes){arena_copy(&vm->arena, section.data, section.size), section.size};
  return copy->data;
}

static bool keep_source(struct vm *vm, graft_graph *graph, graft_object index) {
  const struct object *object = &graph->objects.items[index];
  struct source *source = &vm->sources[index];
  struct bytes types = elf_bpf_section(object->bytes, ".BTF");
  source->name = vm_keep_string(vm, object->name);
  if (!source->name || !types.size)
    return source->name;
  if (!keep_section(vm, types, &types) ||
      !keep_section(vm, btf_ext_lines(elf_bpf_section(object->bytes, ".BTF.ext")), &source->lines))
    return false;
  return (btf_open(&source->btf, types) && btf_index(&source->btf, &vm->arena)) ||
         graph_fail_in(graph, GRAFT_ERROR_MALFORMED, index, "its .BTF section is damaged");
}

static bool keep_sources(struct vm *vm, graft_graph *graph) {
  vm->sources = arena_array(&vm->arena, graph->objects.count + 1, sizeof *vm->sources, 0);
  if (!vm->sources)
    return false;
  vm->sources[graph->objects.count].name = graph_object_name(graph, GRAFT_NONE);
  for (graft_object i = 0; i < graph->objects.count; i++)
    if (!keep_source(vm, graph, i))
      return false;
  return true;
}

static bool note_index_table(struct vm *vm, graft_graph *graph, const struct block *block,
                             const struct edge *edge) {

  uint64_t address = graph->addresses[edge->target] + edge->addend;
  uint64_t size = graph->symbols.items[edge->target].size - edge->addend;
  uint64_t pc = pc_at(block->address + edge->offset);
  if (pc >= vm->count || vm->code[pc].opcode != OP_GOTOX || address < MEMORY_BASE ||
      !range_fits(address, size, vm->writable_base))
    return graph_fail_at(graph, GRAFT_ERROR_MALFORMED, block - graph->blocks.items, edge->offset,
                         "an IndexTable edge must lead from a gotox to a table of constants");
  vm->marks[pc] |= MARK_INDEXED;
  vm->code[pc].imm = (int32_t)vm->index_tables.count;
  return VECTOR_PUSH(&vm->arena, &vm->index_tables, (struct index_table){address, size / 4});
}

static bool note_index_tables(struct vm *vm, graft_graph *graph) {
  VECTOR_FOR_EACH (block, &graph->blocks) {
    const struct edge *edges = block_edges(graph, block);
    for (uint32_t i = 0, count = block->flags & BLOCK_DEAD ? 0 : block->edge_count; i < count; i++)
      if (edges[i].kind == GRAFT_BPF_INDEX_TABLE && !note_index_table(vm, graph, block, &edges[i]))
        return false;
  }
  return true;
}

/* A label whose address is taken is a likely target of gotox. Any other works too, but slowly. */
static void note_labels(struct vm *vm, const graft_graph *graph) {
  const uint64_t *addresses = graph->addresses;
  uint8_t *marks = vm->marks;
  uint64_t count = vm->count;
  VECTOR_FOR_EACH (block, &graph->blocks) {
    if ((block->flags & BLOCK_DEAD) || !block->edge_count)
      continue;
    const struct edge *edge = block_edges(graph, block);
    for (const struct edge *end = edge + block->edge_count; edge < end; edge++) {
      uint64_t pc = pc_at(addresses[edge->target] + edge->addend);
      if (pc < count && !(marks[pc] & MARK_INSIDE) && edge->kind != GRAFT_EDGE_SUBTRAHEND)
        marks[pc] |= MARK_LEADER;
    }
  }
}

bool vm_link(struct vm *vm, struct link *link, const struct vm_request *request) {
  graft_graph *graph = &link->graph;
  struct loader loader = {vm, request};
  struct target target = {&loader, .import = import, .allocate = allocate};
  retain_programs(graph);
  if (!take_request(vm, graph, request) || !link_run(link, &target) || !keep_sources(vm, graph) ||
      !vm_list_functions(vm, graph) || !vm_list_data(vm, graph))
    return false;
  vm->cpus_end = vm->static_end = align_up(vm->static_end, 64);
  if (!note_index_tables(vm, graph) || !vm_check(vm, graph->arena))
    return false;
  note_labels(vm, graph);
  return true;
}
