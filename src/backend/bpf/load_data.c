/* What linked data means to the machine: variables, jump tables, and the declarations of maps. */
#include "arch/bpf/elf.h"
#include "backend/bpf/load.h"
#include "backend/bpf/maps/maps.h"
#include "base/sort.h"
#include "graph/describe.h"

#include <inttypes.h>

#define MAPS_SECTION ".maps"

enum {
  MAX_MAPS = 1024
};

/* A symbol, in address order. */
struct place {
  uint64_t address;
  const struct symbol *symbol;
};

static bool read_shape(graft_graph *graph, graft_object object, graft_bpf_map *map,
                       graft_bpf_type declaration) {
  if (!declaration.btf->types.size) {
    graph_fail_in(graph, GRAFT_ERROR_UNSUPPORTED, object, "declares map '%s', but has no BTF",
                  map->name);
    return error_hint(&graph->error, "compile it with -g");
  }
  const char *field = NULL;
  const char *fault = btf_read_map(declaration.btf, declaration.id, &map->shape, &field);
  map->key_type = (graft_bpf_type){declaration.btf, map->shape.key_type};
  map->value_type = (graft_bpf_type){declaration.btf, map->shape.value_type};
  if (fault && field)
    return graph_fail_in(graph, GRAFT_ERROR_UNSUPPORTED, object, "map '%s': '%s' %s", map->name,
                         field, fault);
  const char *type = fault ? NULL : map_unsupported_type(map->shape.type);
  if (type) {
    graph_fail_in(graph, GRAFT_ERROR_UNSUPPORTED, object,
                  "map '%s' has type %" PRIu32 " (BPF_MAP_TYPE_%s), which is not supported",
                  map->name, map->shape.type, type);
    return error_hint(&graph->error, "graft has ARRAY, HASH, PERCPU_ARRAY, PERCPU_HASH, RINGBUF "
                                     "and PROG_ARRAY");
  }
  fault = fault ? fault : map_check_shape(&map->shape);
  return !fault ||
         graph_fail_in(graph, GRAFT_ERROR_MALFORMED, object, "map '%s' %s", map->name, fault);
}

/* .values = {[1] = (void *)&program} makes the declaration longer, by pointers. */
static bool read_initial_programs(graft_graph *graph, graft_object object, graft_bpf_map *map,
                                  uint64_t size) {
  uint64_t offset = map->shape.values_offset;
  for (uint64_t i = 0; offset && range_fits(offset, 8, size); i++, offset += 8) {
    uint64_t address = load64(vm_memory(map->vm, map->handle + offset));
    const graft_bpf_program *program = vm_function_starting(map->vm, address);
    if (!address)
      continue;
    if (!program || map->shape.type != GRAFT_BPF_MAP_PROG_ARRAY || i >= map->shape.max_entries)
      return graph_fail_in(graph, GRAFT_ERROR_MALFORMED, object,
                           "map '%s' has no place for its initial value %" PRIu64
                           ", or that is not a program",
                           map->name, i);
    map->programs[i] = program;
  }
  return true;
}

static bool add_map(struct vm *vm, graft_graph *graph, const struct block *block,
                    const struct variable *variable, uint64_t *declarations_end) {
  graft_object object = block->object;
  if (!block->content || variable->address < *declarations_end)
    return graph_fail_in(graph, GRAFT_ERROR_MALFORMED, object,
                         "map '%s' is not declared in bytes of its own", variable->name);
  *declarations_end = variable->address + variable->size;
  if (vm->maps.count == MAX_MAPS)
    return graph_fail_in(graph, GRAFT_ERROR_UNSUPPORTED, object,
                         "the link has more than %d maps, which is graft's limit", MAX_MAPS);
  graft_bpf_map *map = arena_alloc(&vm->arena, sizeof *map);
  if (!map)
    return false;
  *map = (graft_bpf_map){.vm = vm, .name = variable->name, .handle = variable->address};
  return VECTOR_PUSH(&vm->arena, &vm->maps, map) &&
         read_shape(graph, object, map, variable->type) && map_init(map, &graph->error) &&
         read_initial_programs(graph, object, map, variable->size);
}

static bool is_table(const graft_graph *graph, const struct block *block) {
  return block->content && block_protection(graph, block) == GRAFT_CONSTANTS &&
         after_prefix(block->input_name, BPF_TABLES_SECTION);
}

static bool names_data(const graft_graph *graph, const struct symbol *symbol) {
  if (!symbol->name || !symbol->size || !is_live_definition(graph, symbol))
    return false;
  const struct block *block = &graph->blocks.items[symbol->place];
  return block_protection(graph, block) != GRAFT_CODE && !is_table(graph, block) &&
         range_fits(symbol->value, symbol->size, block->size);
}

static int compare_places(const void *left, const void *right) {
  const struct place *a = left, *b = right;
  if (a->address != b->address)
    return a->address < b->address ? -1 : 1;
  return (a->symbol > b->symbol) - (a->symbol < b->symbol);
}

static bool list_symbols(struct vm *vm, graft_graph *graph) {
  VECTOR(struct place) places = {0};
  VECTOR_FOR_EACH (symbol, &graph->symbols)
    if (names_data(graph, symbol) &&
        !VECTOR_PUSH(graph->arena, &places,
                     (struct place){graph->addresses[symbol - graph->symbols.items], symbol}))
      return false;
  sort_items(places.items, places.count, sizeof *places.items, compare_places);
  uint64_t declarations_end = 0;
  VECTOR_FOR_EACH (place, &places) {
    const struct block *block = &graph->blocks.items[place->symbol->place];
    const struct btf *btf = &vm_source_of(vm, graph, block)->btf;
    struct variable variable = {vm_keep_string(vm, place->symbol->name),
                                {btf, btf_variable_type(btf, place->symbol->name)},
                                place->address,
                                place->symbol->size};
    if (!variable.name)
      return false;
    if (!strcmp(block->input_name, MAPS_SECTION)
            ? !add_map(vm, graph, block, &variable, &declarations_end)
            : !VECTOR_PUSH(&vm->arena, &vm->variables, variable))
      return false;
  }
  return true;
}

bool vm_list_data(struct vm *vm, graft_graph *graph) {
  /* They share a section, and its blocks are laid out in order. */
  VECTOR_FOR_EACH (block, &graph->blocks)
    if (!(block->flags & BLOCK_DEAD) && is_table(graph, block) &&
        !VECTOR_PUSH(&vm->arena, &vm->address_tables,
                     (struct address_table){block->address, block->size / 8}))
      return false;
  return list_symbols(vm, graph);
}
