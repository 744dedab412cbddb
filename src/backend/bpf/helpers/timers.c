/* bpf_timer. A timer's state is in its own bytes, in a map's value, so deleting or replacing that
 * value cancels it, as in the kernel. A program can forge the state, but the callback's address is
 * checked when it is called. */
#include "backend/bpf/cpu.h"
#include "backend/bpf/helpers/helpers.h"
#include "base/sort.h"

#include <inttypes.h>

enum timer_state {
  UNINITIALISED,
  IDLE,
  PENDING,
};

enum {
  CLOCKS = 1 << 0 | 1 << 1 | 1 << 7, /* real time, monotonic and boot time; here all are one */
  ABSOLUTE_TIME = 1 << 0,
  START_FLAGS = 3,
};

struct __attribute__((packed, may_alias)) timer {
  uint32_t state;
  uint32_t callback;
  uint64_t due;
};

static struct timer *timer_argument(graft_bpf_call *run, uint64_t address) {
  return graft_bpf_writable(run, address, sizeof(struct timer));
}

static HELPER(init_timer) {
  struct timer *timer = timer_argument(run, arguments[0]);
  graft_bpf_map *map =
      typed_map_argument(run, arguments[1], MAP_BIT(ARRAY) | MAP_BIT(HASH) | MAP_BIT(LRU_HASH));
  if (!timer || !map || arguments[2] >= 8 || !(CLOCKS >> arguments[2] & 1))
    return -EINVAL;
  uint64_t end = (arguments[0] - map->values) % map->stride + sizeof *timer;
  if (arguments[0] < map->values || arguments[0] >= map->values_end || end > map->shape.value_size)
    return run_trap(run, "0x%" PRIx64 " is not in a value of map '%s'", arguments[0], map->name);
  if (timer->state != UNINITIALISED)
    return -EBUSY;
  map->timer_end = end;
  *timer = (struct timer){.state = IDLE};
  return 0;
}

static HELPER(set_timer_callback) {
  struct timer *timer = timer_argument(run, arguments[0]);
  if (!timer || timer->state == UNINITIALISED)
    return -EINVAL;
  timer->callback = arguments[1];
  return 0;
}

static HELPER(start_timer) {
  struct timer *timer = timer_argument(run, arguments[0]);
  if (!timer || arguments[2] > START_FLAGS || timer->state == UNINITIALISED || !timer->callback)
    return -EINVAL;
  timer->due = arguments[1] + (arguments[2] & ABSOLUTE_TIME ? 0 : vm_now(run->vm));
  timer->state = PENDING;
  return 0;
}

static HELPER(cancel_timer) {
  struct timer *timer = timer_argument(run, arguments[0]);
  if (!timer || timer->state == UNINITIALISED)
    return -EINVAL;
  bool was_pending = timer->state == PENDING;
  *timer = (struct timer){.state = IDLE};
  return was_pending;
}

const struct builtin timer_helpers[] = {
    {NUMBER_timer_init, init_timer},
    {NUMBER_timer_set_callback, set_timer_callback},
    {NUMBER_timer_start, start_timer},
    {NUMBER_timer_cancel, cancel_timer},
    {0},
};

struct due_timer {
  uint64_t due;
  uint32_t order;
  graft_bpf_map *map;
  const void *key;
};

struct search {
  struct arena arena;
  graft_bpf_map *map;
  uint64_t now;
  VECTOR(struct due_timer) found;
  bool has_failed;
};

/* The timer in that key's value if it is due, or NULL. Sets *value. */
static struct timer *timer_if_due(graft_bpf_map *map, const void *key, uint64_t now,
                                  uint64_t *value) {
  *value = map_lookup(map, key, false);
  if (!*value)
    return NULL;
  struct timer *timer = (struct timer *)vm_memory(map->vm, *value + map->timer_end - sizeof *timer);
  return timer->state == PENDING && timer->due <= now ? timer : NULL;
}

static bool collect(void *context, const void *key) {
  struct search *search = context;
  uint64_t value = 0;
  const struct timer *timer = timer_if_due(search->map, key, search->now, &value);
  if (!timer)
    return true;
  struct due_timer due = {timer->due, search->found.count, search->map,
                          arena_copy(&search->arena, key, search->map->shape.key_size)};
  search->has_failed = !due.key || !VECTOR_PUSH(&search->arena, &search->found, due);
  return !search->has_failed;
}

static int compare_timers(const void *left, const void *right) {
  const struct due_timer *a = left, *b = right;
  if (a->due != b->due)
    return a->due < b->due ? -1 : 1;
  return (a->order > b->order) - (a->order < b->order);
}

/* An earlier callback may have cancelled or moved the timer. */
static bool fire(const struct due_timer *due, graft_error **error) {
  uint64_t value = 0, ignored = 0;
  struct timer *timer = timer_if_due(due->map, due->key, due->due, &value);
  if (!timer)
    return true;
  graft_bpf_call *run = run_begin(due->map->vm, error);
  if (!run)
    return false;
  timer->state = IDLE;
  run_element_callback(run, timer->callback, due->map, due->key, value, 0, &ignored);
  bool is_ok = run_finish(run, error);
  release_cpu(run);
  return is_ok;
}

bool graft_bpf_run_timers(graft_module *module, graft_error **error) {
  error_reset(error);
  struct vm *vm = vm_of(module);
  if (!vm)
    return error_set(error, GRAFT_ERROR_USAGE, "graft_bpf_run_timers needs a BPF module");
  struct search search = {.arena = {.heap = vm->arena.heap, .error = error}, .now = vm_now(vm)};
  for (size_t i = 0; !search.has_failed && (search.map = vm_map_at(vm, i)); i++)
    if (search.map->timer_end)
      map_visit(search.map, collect, &search);
  sort_items(search.found.items, search.found.count, sizeof *search.found.items, compare_timers);
  bool is_ok = !search.has_failed;
  for (uint32_t i = 0; is_ok && i < search.found.count; i++)
    is_ok = fire(&search.found.items[i], error);
  arena_free(&search.arena);
  return is_ok;
}
