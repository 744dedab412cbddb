/* From the declarations of maps to maps: those in .maps, which BTF describes, and those in a legacy
 * maps section, which are structs that start with five numbers. */
#include "backend/bpf/load.h"
#include "backend/bpf/maps/maps.h"
#include "graph/describe.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
  MAX_MAPS = 1024,
  LEGACY_BYTES = 16, /* up to max_entries; the oldest have no flags */
  LEGACY_ID_OFFSET = 20,
};

static bool is_legacy_section(const char *name) {
  return !strcmp(name, "maps") || after_prefix(name, "maps/");
}

bool is_map_section(const char *name) {
  return !strcmp(name, ".maps") || is_legacy_section(name);
}

static uint32_t member_type(const struct btf *btf, uint32_t id, const char *name) {
  struct btf_type type = btf_plain_type(btf, id);
  for (uint32_t i = 0; type.kind == BTF_STRUCT && i < type.count; i++)
    if (!strcmp(btf_member(btf, type, i).name, name))
      return btf_member(btf, type, i).type;
  return 0;
}

static bool read_legacy_shape(graft_graph *graph, const struct map_declaration *declaration,
                              graft_bpf_map *map) {
  const struct btf *btf = declaration->variable.type.btf;
  uint64_t size = declaration->variable.size;
  if (size < LEGACY_BYTES)
    return graph_fail_in(graph, GRAFT_ERROR_MALFORMED, declaration->block->object,
                         "map '%s' is too short for a struct bpf_map_def", map->name);
  const uint8_t *fields = vm_memory(map->vm, map->handle);
  map->shape = (struct btf_map){.type = load32(fields),
                                .key_size = load32(fields + 4),
                                .value_size = load32(fields + 8),
                                .max_entries = load32(fields + 12),
                                .flags = size >= LEGACY_BYTES + 4 ? load32(fields + 16) : 0};
  /* BPF_ANNOTATE_KV_PAIR gives the types. */
  const char *annotation = arena_format(graph->arena, "____btf_map_%s", map->name);
  uint32_t pair = annotation ? btf_variable_type(btf, annotation) : 0;
  map->key_type = (graft_bpf_type){btf, member_type(btf, pair, "key")};
  map->value_type = (graft_bpf_type){btf, member_type(btf, pair, "value")};
  return annotation;
}

static bool read_btf_shape(graft_graph *graph, graft_object object, graft_bpf_type type,
                           graft_bpf_map *map) {
  if (!type.btf->types.size) {
    graph_fail_in(graph, GRAFT_ERROR_UNSUPPORTED, object, "declares map '%s', but has no BTF",
                  map->name);
    return error_hint(&graph->error, "compile it with -g");
  }
  const char *field = NULL, *fault = btf_read_map(type.btf, type.id, &map->shape, &field);
  map->key_type = (graft_bpf_type){type.btf, map->shape.key_type};
  map->value_type = (graft_bpf_type){type.btf, map->shape.value_type};
  if (fault && field)
    return graph_fail_in(graph, GRAFT_ERROR_UNSUPPORTED, object, "map '%s': '%s' %s", map->name,
                         field, fault);
  return !fault ||
         graph_fail_in(graph, GRAFT_ERROR_MALFORMED, object, "map '%s' %s", map->name, fault);
}

static bool refuse_or_list(graft_graph *graph, graft_object object, const graft_bpf_map *map) {
  uint32_t type = map->shape.type;
  if (type == MAP_TYPE_ARENA)
    return graph_fail_in(graph, GRAFT_ERROR_UNSUPPORTED, object,
                         "map '%s' is an arena (BPF_MAP_TYPE_ARENA), and arenas are not supported",
                         map->name);
  if (map->mock.function)
    return true;
  if (traps_unsupported(map->vm)) {
    const char *description =
        arena_format(graph->arena, "map '%s' (BPF_MAP_TYPE_%s)", map->name, map_type_name(type));
    return vm_add_unsupported(
        map->vm,
        (struct unsupported){{0, GRAFT_BPF_UNSUPPORTED_MAP, map->name, type, description}, 0});
  }
  graph_fail_in(graph, GRAFT_ERROR_UNSUPPORTED, object,
                "map '%s' has type %" PRIu32 " (BPF_MAP_TYPE_%s), which is not supported",
                map->name, type, map_type_name(type));
  return error_hint(&graph->error,
                    "a host can mock it with graft_bpf_add_map, or link it to a trap "
                    "with GRAFT_BPF_TRAP_UNSUPPORTED");
}

static bool complete_shape(graft_graph *graph, graft_object object, graft_bpf_map *map) {
  const char *fault = map_complete_shape(map);
  if (fault)
    return graph_fail_in(graph, GRAFT_ERROR_MALFORMED, object, "map '%s' %s", map->name, fault);
  if (map->traits & MAP_PER_CPU)
    map->vm->cpu_limit = vm_cpu_count(map->vm);
  return map->family != FAMILY_NONE || refuse_or_list(graph, object, map);
}

/* __array(values, struct inner) is an array of pointers to the inner maps' declaration. */
static bool read_inner_shape(graft_graph *graph, const struct map_declaration *declaration,
                             graft_bpf_map *outer) {
  const struct btf *btf = declaration->variable.type.btf;
  graft_object object = declaration->block->object;
  struct btf_type values =
      btf_plain_type(btf, member_type(btf, declaration->variable.type.id, "values"));
  if (values.kind != BTF_ARRAY)
    return true;
  struct btf_type pointer = btf_plain_type(btf, btf_element_type(values));
  struct vm *vm = outer->vm;
  graft_bpf_map *inner = arena_alloc(&vm->arena, sizeof *inner);
  if (!inner)
    return false;
  *inner = (graft_bpf_map){.vm = vm, .name = arena_format(&vm->arena, "%s.inner", outer->name)};
  outer->inner = inner;
  graft_bpf_type type = {btf, pointer.kind == BTF_POINTER ? pointer.value : 0};
  return inner->name && read_btf_shape(graph, object, type, inner) &&
         complete_shape(graph, object, inner);
}

static void apply_request(const struct vm_request *request, graft_bpf_map *map) {
  VECTOR_FOR_EACH (size, &request->map_sizes)
    if (!strcmp(size->name, map->name))
      map->shape.max_entries = size->number;
  VECTOR_FOR_EACH (mock, &request->map_mocks)
    if (!strcmp(mock->name, map->name))
      map->mock = (struct helper){mock->function, mock->context, map->name, 0, true};
  if (map->mock.function) {
    map->vm->has_mocked_map = true;
    map->vm->scratch_bytes = SCRATCH_BYTES;
  }
}

static bool add_map(const struct loader *loader, const struct map_declaration *declaration) {
  struct vm *vm = loader->vm;
  graft_graph *graph = loader->graph;
  graft_object object = declaration->block->object;
  if (vm->maps.count == MAX_MAPS)
    return graph_fail_in(graph, GRAFT_ERROR_UNSUPPORTED, object,
                         "the link has more than %d maps, which is graft's limit", MAX_MAPS);
  graft_bpf_map *map = arena_alloc(&vm->arena, sizeof *map);
  if (!map)
    return false;
  *map = (graft_bpf_map){
      .vm = vm, .name = declaration->variable.name, .handle = declaration->variable.address};
  bool is_legacy = is_legacy_section(declaration->block->input_name);
  bool is_read = is_legacy ? read_legacy_shape(graph, declaration, map)
                           : read_btf_shape(graph, object, declaration->variable.type, map);
  if (!is_read || !VECTOR_PUSH(&vm->arena, &vm->maps, map))
    return false;
  apply_request(loader->request, map);
  if (!complete_shape(graph, object, map))
    return false;
  if (!is_legacy && (map->traits & MAP_HOLDS_MAPS) && !read_inner_shape(graph, declaration, map))
    return false;
  return map_init_lock(map, &graph->error) && map_allocate(map, &vm->static_end, &graph->error);
}

static bool put_initial_value(graft_bpf_map *map, uint32_t key, uint64_t address) {
  const void *pointer = NULL;
  if (map->traits & MAP_HOLDS_PROGRAMS)
    pointer = vm_function_starting(map->vm, address);
  else if (map->traits & MAP_HOLDS_MAPS)
    pointer = vm_find_map(map->vm, address);
  return pointer && map->shape.key_size == sizeof key &&
         graft_bpf_map_update(map, &key, (const void *)&pointer, GRAFT_BPF_ANY) == 0;
}

/* .values = {[1] = &program} makes the declaration longer, by pointers. */
static bool read_initial_values(graft_graph *graph, const struct map_declaration *declaration,
                                graft_bpf_map *map) {
  uint64_t offset = map->family == FAMILY_NONE ? 0 : map->shape.values_offset;
  for (uint32_t i = 0; offset && range_fits(offset, 8, declaration->variable.size);
       i++, offset += 8) {
    uint64_t address = load64(vm_memory(map->vm, map->handle + offset));
    if (address && !put_initial_value(map, i, address))
      return graph_fail_in(
          graph, GRAFT_ERROR_MALFORMED, declaration->block->object,
          "map '%s' has no place for its initial value %" PRIu32 ", or that is not %s", map->name,
          i, map->traits & MAP_HOLDS_MAPS ? "a map of the declared shape" : "a program");
  }
  return true;
}

/* iproute2 puts the program of a section named ID/KEY in the legacy map with that id. */
static void read_tail_call_sections(const struct map_declaration *declaration, graft_bpf_map *map) {
  if (!(map->traits & MAP_HOLDS_PROGRAMS) || !is_legacy_section(declaration->block->input_name) ||
      declaration->variable.size < LEGACY_ID_OFFSET + 4)
    return;
  uint32_t id = load32(vm_memory(map->vm, map->handle + LEGACY_ID_OFFSET));
  VECTOR_FOR_EACH (program, &map->vm->programs) {
    char *slash = NULL, *end = NULL;
    if (!id || strtoul((*program)->section, &slash, 0) != id || *slash != '/')
      continue;
    uint32_t key = strtoul(slash + 1, &end, 0);
    if (end != slash + 1 && !*end)
      put_initial_value(map, key, code_address((*program)->code.start));
  }
}

static bool is_declared(const struct loader *loader, const char *name) {
  VECTOR_FOR_EACH (map, &loader->vm->maps)
    if (!strcmp((*map)->name, name))
      return true;
  return error_set(&loader->graph->error, GRAFT_ERROR_USAGE,
                   "the host resizes or mocks map '%s', and the link has none of that name", name);
}

bool vm_declare_maps(const struct loader *loader, const struct map_declaration *declarations,
                     uint32_t count) {
  struct vm *vm = loader->vm;
  graft_graph *graph = loader->graph;
  uint64_t end = 0;
  for (uint32_t i = 0; i < count; i++) {
    const struct map_declaration *next = &declarations[i];
    if (!next->block->content || next->variable.address < end)
      return graph_fail_in(graph, GRAFT_ERROR_MALFORMED, next->block->object,
                           "map '%s' is not declared in bytes of its own", next->variable.name);
    end = next->variable.address + next->variable.size;
    if (!add_map(loader, next))
      return false;
  }
  if (!vm_index_maps(vm))
    return false;
  for (uint32_t i = 0; i < count; i++) {
    if (!read_initial_values(graph, &declarations[i], vm->maps.items[i]))
      return false;
    read_tail_call_sections(&declarations[i], vm->maps.items[i]);
  }
  VECTOR_FOR_EACH (size, &loader->request->map_sizes)
    if (!is_declared(loader, size->name))
      return false;
  VECTOR_FOR_EACH (mock, &loader->request->map_mocks)
    if (!is_declared(loader, mock->name))
      return false;
  return true;
}
