/* A BPF link from start to end: the target that places code and data, and the steps around it. */
#include "backend/bpf/load.h"

#include "arch/bpf/elf.h"
#include "arch/bpf/types.h"
#include "backend/bpf/context.h"
#include "backend/bpf/maps/maps.h"
#include "backend/bpf/observe.h"
#include "graph/describe.h"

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
  for (size_t i = 0; vm_map_at(vm, i); i++)
    map_destroy(vm_map_at(vm, i));
  space_give_back(vm->pool, &vm->space, vm->arena.heap);
  lock_destroy(&vm->lock);
  struct arena arena = vm->arena;
  arena_free(&arena);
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
  vm->data_end = vm->static_end = place_after_margin(&segments[GRAFT_DATA], vm->writable_base);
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
      !keep_section(vm, elf_bpf_section(object->bytes, ".BTF.ext"), &source->ext))
    return false;
  return (btf_open(&source->btf, types) && btf_index(&source->btf, &vm->arena)) ||
         graph_fail_in(graph, GRAFT_ERROR_MALFORMED, index, "its .BTF section is damaged");
}

/* Adds those of the objects that are new since the last call. A pass can pull in more. */
static bool keep_sources(struct vm *vm, graft_graph *graph) {
  if (vm->sources && vm->source_count == graph->objects.count)
    return true;
  struct source *sources = arena_array(&vm->arena, graph->objects.count + 1, sizeof *sources, 0);
  if (!sources)
    return false;
  if (vm->sources)
    memcpy(sources, vm->sources, vm->source_count * sizeof *sources);
  vm->sources = sources;
  sources[graph->objects.count].name = graph_object_name(graph, GRAFT_NONE);
  for (; vm->source_count < graph->objects.count; vm->source_count++)
    if (!keep_source(vm, graph, vm->source_count))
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
  return VECTOR_PUSH(&vm->arena, &vm->index_tables, (struct jump_table){address, size / 4});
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
        marks[pc] |= MARK_LEADER | MARK_LABEL;
    }
  }
}

static bool set_program_types(const struct loader *loader) {
  VECTOR_FOR_EACH (setting, &loader->request->program_types) {
    graft_bpf_program *program = vm_function_named(loader->vm, setting->name);
    if (!program)
      return error_set(&loader->graph->error, GRAFT_ERROR_USAGE,
                       "the host sets the type of '%s', and the link has no such function",
                       setting->name);
    program_set_type(program, setting->number);
  }
  return true;
}

bool vm_link(struct vm *vm, struct link *link, const struct vm_request *request) {
  graft_graph *graph = &link->graph;
  struct loader loader = {vm, graph, request, .next_extern = EXTERN_BASE};
  struct target target = {&loader, .import = import_extern, .allocate = allocate};
  vm->options = request->options;
  vm->step_budget = (int64_t)min_u64(vm->options.max_steps, INT64_MAX / 2);
  vm->is_observed = vm->options.flags & (GRAFT_BPF_STRICT | GRAFT_BPF_COVERAGE);
  retain_programs(graph);
  if (!keep_sources(vm, graph) || !bpf_check_declarations(graph) || !define_externs(&loader) ||
      !link_run(link, &target) || !keep_sources(vm, graph))
    return false;
  name_weak_calls(&loader);
  if (!vm_list_functions(vm, graph) || !set_program_types(&loader) || !vm_list_data(&loader))
    return false;
  vm->made_maps_end = vm->cpus_end = vm->static_end = align_up(vm->static_end, CACHE_LINE_BYTES);
  if (!note_index_tables(vm, graph) || !vm_check(vm, graph->arena))
    return false;
  note_labels(vm, graph);
  return !(vm->options.flags & GRAFT_BPF_COVERAGE) || coverage_init(vm, graph->arena);
}
