/* What linked data means to the machine: variables, jump tables, and the declarations of maps. */
#include "arch/bpf/elf.h"
#include "backend/bpf/load.h"
#include "base/sort.h"
#include "graph/describe.h"

/* A symbol, in address order. */
struct place {
  uint64_t address;
  const struct symbol *symbol;
};

static bool is_table(const graft_graph *graph, const struct block *block) {
  return block->content && block_protection(graph, block) == GRAFT_CONSTANTS &&
         after_prefix(block->input_name, BPF_TABLES_SECTION);
}

static bool names_data(const graft_graph *graph, const struct symbol *symbol) {
  if (!symbol->name || !is_live_definition(graph, symbol))
    return false;
  const struct block *block = &graph->blocks.items[symbol->place];
  /* Old versions of LLVM give no symbol a size. */
  bool is_unsized_map = (symbol->flags & GRAFT_SYMBOL_GLOBAL) && symbol->value < block->size &&
                        is_map_section(block->input_name);
  if (!symbol->size && !is_unsized_map)
    return false;
  return block_protection(graph, block) != GRAFT_CODE && !is_table(graph, block) &&
         range_fits(symbol->value, symbol->size, block->size);
}

static int compare_places(const void *left, const void *right) {
  const struct place *a = left, *b = right;
  if (a->address != b->address)
    return a->address < b->address ? -1 : 1;
  return (a->symbol > b->symbol) - (a->symbol < b->symbol);
}

/* A variable that the host or the linker defines has the type that some object declares. */
static graft_bpf_type type_of(const struct vm *vm, const graft_graph *graph,
                              const struct symbol *symbol) {
  const struct block *block = &graph->blocks.items[symbol->place];
  const struct btf *btf = &vm_source_of(vm, graph, block)->btf;
  uint32_t id = btf_variable_type_at(btf, symbol->name, block->input_name,
                                     block->input_offset + symbol->value);
  for (uint32_t i = 0; !id && block->object == GRAFT_NONE && i < vm->source_count; i++) {
    btf = &vm->sources[i].btf;
    id = btf_variable_type(btf, symbol->name);
  }
  return (graft_bpf_type){btf, id};
}

static bool list_symbols(const struct loader *loader) {
  struct vm *vm = loader->vm;
  graft_graph *graph = loader->graph;
  VECTOR(struct place) places = {0};
  VECTOR_FOR_EACH (symbol, &graph->symbols)
    if (names_data(graph, symbol) &&
        !VECTOR_PUSH(graph->arena, &places,
                     (struct place){graph->addresses[symbol - graph->symbols.items], symbol}))
      return false;
  sort_items(places.items, places.count, sizeof *places.items, compare_places);
  VECTOR(struct map_declaration) maps = {0};
  VECTOR_FOR_EACH (place, &places) {
    const struct block *block = &graph->blocks.items[place->symbol->place];
    struct variable variable = {vm_keep_string(vm, place->symbol->name),
                                type_of(vm, graph, place->symbol), place->address,
                                place->symbol->size};
    if (!variable.size) {
      uint64_t next = place + 1 == place_end ? UINT64_MAX : place[1].address;
      variable.size = min_u64(next, block->address + block->size) - place->address;
    }
    bool is_kept = is_map_section(block->input_name)
                       ? VECTOR_PUSH(graph->arena, &maps, (struct map_declaration){variable, block})
                       : VECTOR_PUSH(&vm->arena, &vm->variables, variable);
    if (!variable.name || !is_kept)
      return false;
  }
  return vm_declare_maps(loader, maps.items, maps.count);
}

bool vm_list_data(const struct loader *loader) {
  struct vm *vm = loader->vm;
  const graft_graph *graph = loader->graph;
  /* The tables share a section, whose blocks are laid out in order, so the list is sorted. */
  VECTOR_FOR_EACH (block, &graph->blocks)
    if (!(block->flags & BLOCK_DEAD) && is_table(graph, block) &&
        !VECTOR_PUSH(&vm->arena, &vm->address_tables,
                     (struct jump_table){block->address, block->size / 8}))
      return false;
  return list_symbols(loader);
}
