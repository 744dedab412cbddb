/* The kernel's helpers. What its verifier would prove about their arguments is checked here. */
#include "backend/bpf/helpers.h"

#include "backend/bpf/helper_numbers.h"
#include "backend/bpf/maps/maps.h"
#include "base/name.h"

#include <errno.h>
#include <inttypes.h>
#include <time.h>

/* Most helpers need no context, and some need no arguments. */
#define HELPER(name)                                                                               \
  uint64_t name(__attribute__((unused)) graft_bpf_call *run,                                       \
                __attribute__((unused)) const uint64_t arguments[5],                               \
                __attribute__((unused)) void *context)

enum {
  WITH_VALUES = 0 /* in place of a map type */
};

/* These return NULL after a trap. */
static graft_bpf_map *map_argument(graft_bpf_call *run, uint64_t handle, uint32_t type) {
  graft_bpf_map **map = run->vm->maps.items;
  uint32_t count = run->vm->maps.count;
  for (; count > 1; count -= count / 2)
    if (map[count / 2]->handle <= handle)
      map += count / 2;
  if (!count || (*map)->handle != handle)
    run_trap(run, "0x%" PRIx64 " is not a map", handle);
  else if (type == WITH_VALUES ? !map_has_values(*map) : (*map)->shape.type != type)
    run_trap(run, "map '%s' is of the wrong type", (*map)->name);
  else
    return *map;
  return NULL;
}

static graft_bpf_map *changeable_map_argument(graft_bpf_call *run, uint64_t handle) {
  graft_bpf_map *map = map_argument(run, handle, WITH_VALUES);
  if (!map || !(map->shape.flags & MAP_READ_ONLY_FOR_PROGRAMS))
    return map;
  run_trap(run, "map '%s' has BPF_F_RDONLY_PROG", map->name);
  return NULL;
}

static const void *key_argument(graft_bpf_call *run, const graft_bpf_map *map, uint64_t address) {
  return map ? run_access(run, address, map->shape.key_size, false) : NULL;
}

static uint32_t cpu_in(const graft_bpf_call *run, const graft_bpf_map *map) {
  return map_is_per_cpu(map) ? run->cpu : 0;
}

static HELPER(lookup_element) {
  graft_bpf_map *map = map_argument(run, arguments[0], WITH_VALUES);
  const void *key = key_argument(run, map, arguments[1]);
  return key ? map_lookup(map, key, cpu_in(run, map)) : 0;
}

static HELPER(lookup_on_cpu) {
  graft_bpf_map *map = map_argument(run, arguments[0], WITH_VALUES);
  const void *key = key_argument(run, map, arguments[1]);
  uint32_t cpu = arguments[2];
  return key && map_is_per_cpu(map) && cpu < map->cpu_count ? map_lookup(map, key, cpu) : 0;
}

static HELPER(update_element) {
  graft_bpf_map *map = changeable_map_argument(run, arguments[0]);
  const void *key = key_argument(run, map, arguments[1]);
  const void *value = key ? run_access(run, arguments[2], map->shape.value_size, false) : NULL;
  return value ? map_update(map, key, value, arguments[3], (int)cpu_in(run, map)) : 0;
}

static HELPER(delete_element) {
  graft_bpf_map *map = changeable_map_argument(run, arguments[0]);
  const void *key = key_argument(run, map, arguments[1]);
  return key ? map_delete(map, key) : 0;
}

/* The target takes over the caller's frame, and starts with the same context. */
HELPER(helper_tail_call) {
  graft_bpf_map *map = map_argument(run, arguments[1], GRAFT_BPF_MAP_PROG_ARRAY);
  uint32_t index = arguments[2];
  const graft_bpf_program *target =
      map && index < map->shape.max_entries ? map->programs[index] : NULL;
  if (!target || run->tail_calls == MAX_TAIL_CALLS)
    return -ENOENT;
  run->tail_calls++;
  run->pc = target->start;
  return 0;
}

static HELPER(ring_output) {
  graft_bpf_map *map = map_argument(run, arguments[0], GRAFT_BPF_MAP_RINGBUF);
  const void *data = map ? graft_bpf_readable(run, arguments[1], arguments[2]) : NULL;
  struct reservation reservation;
  if (!data || (arguments[3] & ~(uint64_t)(RING_NO_WAKEUP | RING_FORCE_WAKEUP)))
    return -EINVAL;
  if (!ring_reserve(map, arguments[2], &reservation))
    return -EAGAIN;
  memmove(vm_memory(run->vm, reservation.address), data, arguments[2]);
  ring_finish(&reservation, true);
  return 0;
}

static HELPER(reserve_record) {
  graft_bpf_map *map = map_argument(run, arguments[0], GRAFT_BPF_MAP_RINGBUF);
  if (run->reservation_count == MAX_RESERVATIONS)
    return run_trap(run, "a run can hold only %d records at once", MAX_RESERVATIONS);
  if (!map || arguments[2] ||
      !ring_reserve(map, arguments[1], &run->reservations[run->reservation_count]))
    return 0;
  return run->reservations[run->reservation_count++].address;
}

static uint64_t finish_record(graft_bpf_call *run, uint64_t address, bool is_kept) {
  for (uint32_t i = 0; i < run->reservation_count; i++) {
    if (run->reservations[i].address == address) {
      ring_finish(&run->reservations[i], is_kept);
      run->reservations[i] = run->reservations[--run->reservation_count];
      return 0;
    }
  }
  return run_trap(run, "0x%" PRIx64 " is not a record that this run has reserved", address);
}

static HELPER(submit_record) {
  return finish_record(run, arguments[0], true);
}

static HELPER(discard_record) {
  return finish_record(run, arguments[0], false);
}

static HELPER(query_ring) {
  graft_bpf_map *map = map_argument(run, arguments[0], GRAFT_BPF_MAP_RINGBUF);
  return map ? ring_query(map, arguments[1]) : 0;
}

static uint64_t nanoseconds(clockid_t clock) {
  struct timespec now = {0};
  clock_gettime(clock, &now);
  return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static HELPER(get_time) {
  return nanoseconds(CLOCK_MONOTONIC);
}

static HELPER(get_boot_time) {
  return nanoseconds(CLOCK_BOOTTIME);
}

static HELPER(get_coarse_time) {
  return nanoseconds(CLOCK_MONOTONIC_COARSE);
}

static HELPER(get_tai_time) {
  return nanoseconds(CLOCK_TAI);
}

/* Like the kernel's, it is not fit for secrets. */
static HELPER(get_random) {
  if (!run->random)
    run->random = name_mix(nanoseconds(CLOCK_REALTIME), run->cpu);
  run->random += 0x9e3779b97f4a7c15;
  return (uint32_t)name_mix(run->random, run->random >> 29);
}

static HELPER(get_cpu) {
  return run->cpu;
}

void run_update_xdp_context(graft_bpf_call *run) {
  /* The first fields of struct xdp_md: data, data_end and data_meta. */
  const uint32_t fields[] = {run->packet, run->end, run->packet};
  memcpy(vm_memory(run->vm, run->context), fields, sizeof fields);
}

static bool is_xdp_context(graft_bpf_call *run, uint64_t address) {
  return (run->is_xdp && address == run->context) ||
         run_trap(run, "0x%" PRIx64 " is not the context of an XDP program", address);
}

enum {
  ETHERNET_HEADER_BYTES = 14
};

static HELPER(adjust_head) {
  uint64_t packet = run->packet + (int32_t)arguments[1];
  if (!is_xdp_context(run, arguments[0]) || packet < run->context + XDP_CONTEXT_BYTES ||
      !range_fits(packet, ETHERNET_HEADER_BYTES, run->end))
    return -EINVAL;
  run->packet = packet;
  run_update_xdp_context(run);
  return 0;
}

static HELPER(adjust_tail) {
  uint64_t end = run->end + (int32_t)arguments[1];
  if (!is_xdp_context(run, arguments[0]) || end < run->packet + ETHERNET_HEADER_BYTES ||
      end > run->furthest_end)
    return -EINVAL;
  if (end > run->end)
    memset(vm_memory(run->vm, run->end), 0, end - run->end);
  run_set_end(run, end);
  run_update_xdp_context(run);
  return 0;
}

static HELPER(get_packet_size) {
  return is_xdp_context(run, arguments[0]) ? run->end - run->packet : 0;
}

HELPER(helper_unreachable) {
  return run_trap(run, "it reached code that traps or was declared unreachable");
}

HELPER(helper_undefined) {
  return run_trap(run, "nothing defines it");
}

#define ROW(name, function) {function, NULL, "bpf_" #name, KERNEL_HELPER_##name}

static const struct helper builtins[] = {
    ROW(map_lookup_elem, lookup_element),      ROW(map_update_elem, update_element),
    ROW(map_delete_elem, delete_element),      ROW(ktime_get_ns, get_time),
    ROW(trace_printk, helper_printk),          ROW(get_prandom_u32, get_random),
    ROW(get_smp_processor_id, get_cpu),        ROW(tail_call, helper_tail_call),
    ROW(xdp_adjust_head, adjust_head),         ROW(xdp_adjust_tail, adjust_tail),
    ROW(ktime_get_boot_ns, get_boot_time),     ROW(ringbuf_output, ring_output),
    ROW(ringbuf_reserve, reserve_record),      ROW(ringbuf_submit, submit_record),
    ROW(ringbuf_discard, discard_record),      ROW(ringbuf_query, query_ring),
    ROW(ktime_get_coarse_ns, get_coarse_time), ROW(trace_vprintk, helper_vprintk),
    ROW(xdp_get_buff_len, get_packet_size),    ROW(map_lookup_percpu_elem, lookup_on_cpu),
    ROW(ktime_get_tai_ns, get_tai_time),
};

const struct helper *builtin_helper(uint64_t number) {
  for (size_t i = 0; i < COUNT_OF(builtins); i++)
    if (builtins[i].number == number)
      return &builtins[i];
  return NULL;
}

const char *kernel_helper_name(uint64_t number) {
#define NAME(name) #name "\0"
  const char *name = KERNEL_HELPERS(NAME);
#undef NAME
  if (!number || number >= KERNEL_HELPER_COUNT)
    return NULL;
  while (number--)
    name += strlen(name) + 1;
  return name;
}

uint32_t vm_find_helper(const struct vm *vm, uint64_t number) {
  for (uint32_t i = vm->helpers.count; i-- > 0;)
    if (vm->helpers.items[i].number == number)
      return i;
  return GRAFT_NONE;
}

bool run_call_helper(graft_bpf_call *run, const struct helper *helper) {
  run->helper = helper;
  run->registers[0] = helper->function(run, &run->registers[1], helper->context);
  run->helper = NULL;
  return !run->error;
}
