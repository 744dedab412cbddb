/* The helpers for maps with values, and tail calls. */
#include "backend/bpf/helpers/helpers.h"

#include <inttypes.h>

graft_bpf_map *graft_bpf_map_argument(graft_bpf_call *call, uint64_t argument) {
  graft_bpf_map *map = vm_find_map(call->vm, argument);
  if (!map)
    run_trap(call, "0x%" PRIx64 " is not a map", argument);
  return map;
}

static graft_bpf_map *refuse_map(graft_bpf_call *run, const graft_bpf_map *map) {
  if (map && map->family == FAMILY_NONE)
    run_trap(run, "map '%s' has type %" PRIu32 " (BPF_MAP_TYPE_%s), which is not supported",
             map->name, map->shape.type, map_type_name(map->shape.type));
  else if (map)
    run_trap(run, "map '%s' is of the wrong type", map->name);
  return NULL;
}

graft_bpf_map *typed_map_argument(graft_bpf_call *run, uint64_t handle, uint64_t types) {
  graft_bpf_map *map = graft_bpf_map_argument(run, handle);
  return map && map->family != FAMILY_NONE && (types >> map->shape.type & 1) ? map
                                                                             : refuse_map(run, map);
}

static graft_bpf_map *map_with_trait(graft_bpf_call *run, uint64_t handle, enum map_trait trait) {
  graft_bpf_map *map = graft_bpf_map_argument(run, handle);
  return map && (map->traits & trait) ? map : refuse_map(run, map);
}

static graft_bpf_map *unless_read_only(graft_bpf_call *run, graft_bpf_map *map) {
  if (!map || !(map->shape.flags & MAP_READ_ONLY_FOR_PROGRAMS))
    return map;
  run_trap(run, "map '%s' has BPF_F_RDONLY_PROG", map->name);
  return NULL;
}

static const void *key_argument(graft_bpf_call *run, const graft_bpf_map *map, uint64_t address) {
  return map ? run_access(run, address, map->shape.key_size, false) : NULL;
}

static uint64_t value_on_cpu(graft_bpf_map *map, const void *key, uint64_t cpu) {
  uint64_t address = map_lookup(map, key, true);
  return address ? address + cpu * map->cpu_stride : 0;
}

HELPER(helper_lookup) {
  graft_bpf_map *map = map_with_trait(run, arguments[0], MAP_PROGRAMS_READ);
  const void *key = key_argument(run, map, arguments[1]);
  uint32_t inner = 0;
  if (!key)
    return 0;
  if (map->traits & MAP_HOLDS_MAPS)
    return map_lookup_number(map, key, &inner) ? inner : 0;
  return value_on_cpu(map, key, run->state.cpu);
}

static HELPER(lookup_on_cpu) {
  graft_bpf_map *map = map_with_trait(run, arguments[0], MAP_PROGRAMS_READ);
  const void *key = key_argument(run, map, arguments[1]);
  uint32_t cpu = arguments[2];
  return key && map->cpu_stride && cpu < map->cpu_count ? value_on_cpu(map, key, cpu) : 0;
}

static HELPER(update_element) {
  graft_bpf_map *map = unless_read_only(run, map_with_trait(run, arguments[0], MAP_PROGRAMS_WRITE));
  const void *key = key_argument(run, map, arguments[1]);
  const void *value = key ? run_access(run, arguments[2], map->shape.value_size, false) : NULL;
  int cpu = value && map->cpu_stride ? (int)run->state.cpu : 0;
  return value ? map_update(map, key, value, arguments[3], cpu) : 0;
}

static HELPER(delete_element) {
  graft_bpf_map *map = unless_read_only(run, map_with_trait(run, arguments[0], MAP_PROGRAMS_WRITE));
  const void *key = key_argument(run, map, arguments[1]);
  return key ? map_delete(map, key) : 0;
}

static graft_bpf_map *queue_argument(graft_bpf_call *run, uint64_t handle) {
  return typed_map_argument(run, handle, MAP_BIT(QUEUE) | MAP_BIT(STACK));
}

static HELPER(push_element) {
  graft_bpf_map *map = unless_read_only(run, queue_argument(run, arguments[0]));
  const void *value = map ? run_access(run, arguments[1], map->shape.value_size, false) : NULL;
  return value ? queue_push(map, value, arguments[2]) : 0;
}

static uint64_t take_element(graft_bpf_call *run, graft_bpf_map *map, uint64_t to, bool removes) {
  void *value = map ? run_access(run, to, map->shape.value_size, true) : NULL;
  int result = value ? queue_take(map, value, removes) : 0;
  if (result)
    memset(value, 0, map->shape.value_size);
  return result;
}

static HELPER(pop_element) {
  return take_element(run, unless_read_only(run, queue_argument(run, arguments[0])), arguments[1],
                      true);
}

static HELPER(peek_element) {
  return take_element(run, queue_argument(run, arguments[0]), arguments[1], false);
}

/* The target takes over the caller's frame, and starts with the same context. */
HELPER(helper_tail_call) {
  graft_bpf_map *map = typed_map_argument(run, arguments[1], MAP_BIT(PROG_ARRAY));
  uint32_t index = arguments[2], target = 0;
  if (!map || run->tail_calls == MAX_TAIL_CALLS || !map_lookup_number(map, &index, &target) ||
      target >= run->vm->functions.count)
    return -ENOENT;
  run->tail_calls++;
  run->state.needs_cleanup = run->has_jumped = true;
  run->state.pc = run->vm->functions.items[target].code.start;
  return 0;
}

const struct builtin map_helpers[] = {
    {NUMBER_map_lookup_elem, helper_lookup},
    {NUMBER_map_update_elem, update_element},
    {NUMBER_map_delete_elem, delete_element},
    {NUMBER_map_lookup_percpu_elem, lookup_on_cpu},
    {NUMBER_map_push_elem, push_element},
    {NUMBER_map_pop_elem, pop_element},
    {NUMBER_map_peek_elem, peek_element},
    {NUMBER_tail_call, helper_tail_call},
    {0},
};
