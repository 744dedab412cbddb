/* The helpers that call a function of the program. Each call costs at least one step, so a budget
 * bounds their loops too. */
#include "backend/bpf/helpers/helpers.h"

enum {
  MOST_LOOPS = 1 << 23,
  MOST_DRAINED = 1 << 17,
  DYNPTR_BYTES = 16,
  WAKEUP_FLAGS = 3,
  VMA_BYTES = 256,
};

static HELPER(loop) {
  uint32_t count = arguments[0];
  if (arguments[3])
    return -EINVAL;
  if (count > MOST_LOOPS)
    return -E2BIG;
  for (uint32_t i = 0; i < count; i++) {
    uint64_t stops = 0;
    if (!run_callback(run, arguments[1], (uint64_t[5]){i, arguments[2]}, &stops) || stops)
      return i + 1;
  }
  return count;
}

/* A hash goes by slot, so that the callback may delete the key that it has. */
void map_visit(graft_bpf_map *map, bool (*visit)(void *context, const void *key), void *context) {
  uint8_t key[MAX_KEY_BYTES];
  for (uint32_t slot = 0; slot < map->shape.max_entries; slot++) {
    store32(key, slot);
    if ((map->family == FAMILY_HASH && !hash_key_from(map, &slot, key)) || !visit(context, key))
      return;
  }
}

/* Scratch memory that a callback's mocks took stays theirs until the run ends. */
static void free_scratch(graft_bpf_call *run, uint32_t before, uint32_t after) {
  if (run->scratch_used == after)
    run->scratch_used = before;
}

bool run_element_callback(graft_bpf_call *run, uint64_t function, graft_bpf_map *map,
                          const void *key, uint64_t value, uint64_t extra, uint64_t *result) {
  uint32_t before = run->scratch_used;
  uint64_t copy = graft_bpf_allocate(run, map->shape.key_size);
  if (!copy)
    return false;
  uint32_t after = run->scratch_used;
  memcpy(run_memory(run, copy), key, map->shape.key_size);
  bool is_ok = run_callback(run, function, (uint64_t[5]){map->handle, copy, value, extra}, result);
  free_scratch(run, before, after);
  return is_ok;
}

struct walk {
  graft_bpf_call *run;
  graft_bpf_map *map;
  uint64_t function, context;
  uint64_t count;
};

static bool visit_element(void *context, const void *key) {
  struct walk *walk = context;
  uint64_t value = map_lookup(walk->map, key, false), stops = 0;
  if (!value)
    return true;
  walk->count++;
  value += walk->run->state.cpu * walk->map->cpu_stride;
  return run_element_callback(walk->run, walk->function, walk->map, key, value, walk->context,
                              &stops) &&
         !stops;
}

static HELPER(for_each_element) {
  uint64_t types = MAP_BIT(ARRAY) | MAP_BIT(PERCPU_ARRAY) | MAP_BIT(HASH) | MAP_BIT(PERCPU_HASH) |
                   MAP_BIT(LRU_HASH) | MAP_BIT(LRU_PERCPU_HASH);
  struct walk walk = {run, typed_map_argument(run, arguments[0], types), arguments[1], arguments[2],
                      0};
  if (!walk.map || arguments[3])
    return -EINVAL;
  map_visit(walk.map, visit_element, &walk);
  return walk.count;
}

/* Gives the callback the oldest record, through a dynptr. Returns 1 to go on, 0 if the callback
 * says to stop, or an error. */
static int drain_one(graft_bpf_call *run, graft_bpf_map *map, const uint64_t arguments[5]) {
  uint32_t before = run->scratch_used;
  uint64_t dynptr = graft_bpf_allocate(run, DYNPTR_BYTES), record = dynptr + DYNPTR_BYTES,
           stops = 0;
  size_t size = run->vm->scratch_bytes - run->scratch_used;
  int error = dynptr ? ring_take(map, run_memory(run, record), &size) : -EINVAL;
  if (error) {
    run->scratch_used = before;
    return error == -ENOSPC ? -E2BIG : error;
  }
  uint32_t after = run->scratch_used += align_up(size, 16);
  make_dynptr(run_memory(run, dynptr), record, size);
  bool is_ok = run_callback(run, arguments[1], (uint64_t[5]){dynptr, arguments[2]}, &stops);
  free_scratch(run, before, after);
  return is_ok && !stops;
}

static HELPER(drain_ring) {
  graft_bpf_map *map = typed_map_argument(run, arguments[0], MAP_BIT(USER_RINGBUF));
  if (!map || arguments[3] > WAKEUP_FLAGS)
    return -EINVAL;
  uint64_t count = 0;
  for (int result = 1; result > 0 && count < MOST_DRAINED; count++) {
    result = drain_one(run, map, arguments);
    if (result < 0)
      return result == -ENOENT ? count : (uint64_t)result;
  }
  return count;
}

/* Each of the task's regions is one mapping. A struct vm_area_struct starts with its bounds. */
static HELPER(find_mapping) {
  graft_bpf_task task = run_task(run);
  if (arguments[4])
    return -EINVAL;
  for (size_t i = 0; i < task.region_count; i++) {
    const graft_bpf_region *region = &task.regions[i];
    if (arguments[1] - region->address >= region->size)
      continue;
    uint32_t before = run->scratch_used;
    uint64_t mapping = graft_bpf_allocate(run, VMA_BYTES), ignored = 0;
    uint32_t after = run->scratch_used;
    if (!mapping)
      return 0;
    store64(run_memory(run, mapping), region->address);
    store64(run_memory(run, mapping + 8), region->address + region->size);
    run_callback(run, arguments[2], (uint64_t[5]){arguments[0], mapping, arguments[3]}, &ignored);
    free_scratch(run, before, after);
    return 0;
  }
  return -ENOENT;
}

const struct builtin callback_helpers[] = {
    {NUMBER_loop, loop},
    {NUMBER_for_each_map_elem, for_each_element},
    {NUMBER_user_ringbuf_drain, drain_ring},
    {NUMBER_find_vma, find_mapping},
    {0},
};
