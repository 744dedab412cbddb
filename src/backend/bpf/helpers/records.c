/* Sending records to the host, through ring buffers and perf event arrays; and dynptrs. */
#include "backend/bpf/helpers/helpers.h"

#include <inttypes.h>

enum {
  WAKEUP_FLAGS = 3,
  PACKET_SIZE_SHIFT = 32, /* in the flags of a perf event, above the CPU */
  PACKET_SIZE_BITS = 20,
  LARGEST_DYNPTR = (1 << 24) - 1,
};

/* A program can forge one, so what it points at is checked on each use. */
struct __attribute__((packed, may_alias)) dynptr {
  uint64_t address; /* zero if it is invalid */
  uint64_t size;
};

static HELPER(ring_output) {
  graft_bpf_map *map = typed_map_argument(run, arguments[0], MAP_BIT(RINGBUF));
  const void *data = map ? graft_bpf_readable(run, arguments[1], arguments[2]) : NULL;
  if (!data || arguments[3] > WAKEUP_FLAGS)
    return -EINVAL;
  return ring_add(map, (struct bytes){data, arguments[2]}, (struct bytes){0}) ? 0 : -EAGAIN;
}

static HELPER(reserve_record) {
  graft_bpf_map *map = typed_map_argument(run, arguments[0], MAP_BIT(RINGBUF));
  if (run->reservation_count == MAX_RESERVATIONS)
    return run_trap(run, "a run can hold only %d records at once", MAX_RESERVATIONS);
  if (!map || arguments[2] ||
      !ring_reserve(map, arguments[1], &run->reservations[run->reservation_count]))
    return 0;
  run->state.needs_cleanup = true;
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

static HELPER(finish_plain_record) {
  return finish_record(run, arguments[0], run->helper->number == NUMBER_ringbuf_submit);
}

static HELPER(query_ring) {
  graft_bpf_map *map = typed_map_argument(run, arguments[0], MAP_BIT(RINGBUF));
  return map ? ring_query(map, arguments[1]) : 0;
}

/* The packet that a perf event may end with. A tracing program names the kernel's own struct
 * xdp_buff, which starts with the packet's start and end. */
static struct bytes event_packet(graft_bpf_call *run, uint64_t context) {
  if (run->helper->number == NUMBER_perf_event_output)
    return (struct bytes){run_memory(run, run->packet), run_end(run) - run->packet};
  uint64_t bounds[2];
  if (!probe_read(run, context, bounds, sizeof bounds))
    return (struct bytes){0};
  struct bytes packet = run_probe(run, bounds[0]);
  return (struct bytes){packet.data, min_u64(packet.size, bounds[1] - bounds[0])};
}

static HELPER(output_event) {
  graft_bpf_map *map = typed_map_argument(run, arguments[1], MAP_BIT(PERF_EVENT_ARRAY));
  const void *data = map ? graft_bpf_readable(run, arguments[3], arguments[4]) : NULL;
  uint32_t cpu = arguments[2];
  uint64_t packet_size = arguments[2] >> PACKET_SIZE_SHIFT;
  bool has_packet = run->input_kind >= INPUT_XDP || run->helper->number == NUMBER_xdp_output;
  if (!data || packet_size >> (has_packet ? PACKET_SIZE_BITS : 0))
    return -EINVAL;
  struct bytes packet = packet_size ? event_packet(run, arguments[0]) : (struct bytes){0};
  if (packet_size > packet.size)
    return -EFAULT;
  /* All ones is the current CPU. */
  if (cpu != UINT32_MAX && cpu >= map->shape.max_entries)
    return -E2BIG;
  if (cpu != UINT32_MAX && cpu != run->state.cpu)
    return -EOPNOTSUPP;
  packet.size = packet_size;
  return ring_add(map, (struct bytes){data, arguments[4]}, packet) ? 0 : -ENOSPC;
}

void make_dynptr(void *dynptr, uint64_t address, uint32_t size) {
  *(struct dynptr *)dynptr = (struct dynptr){address, address ? size : 0};
}

/* An invalid one after a trap. */
static struct dynptr dynptr_argument(graft_bpf_call *run, uint64_t address) {
  const struct dynptr *dynptr = graft_bpf_readable(run, address, sizeof *dynptr);
  return dynptr ? *dynptr : (struct dynptr){0};
}

static HELPER(dynptr_from_memory) {
  uint32_t size = arguments[1];
  void *dynptr = graft_bpf_writable(run, arguments[3], sizeof(struct dynptr));
  int error = size > LARGEST_DYNPTR ? -E2BIG : arguments[2] ? -EINVAL : 0;
  if (dynptr && (error || graft_bpf_writable(run, arguments[0], size)))
    make_dynptr(dynptr, error ? 0 : arguments[0], size);
  return error;
}

static HELPER(reserve_dynptr) {
  uint32_t size = arguments[1];
  void *dynptr = graft_bpf_writable(run, arguments[3], sizeof(struct dynptr));
  if (!dynptr)
    return 0;
  bool is_too_large = size > LARGEST_DYNPTR;
  uint64_t record =
      is_too_large ? 0 : reserve_record(run, (uint64_t[5]){arguments[0], size, arguments[2]}, NULL);
  make_dynptr(dynptr, record, size);
  if (record)
    return 0;
  return is_too_large && !arguments[2] ? -E2BIG : -EINVAL;
}

static HELPER(finish_dynptr) {
  struct dynptr *dynptr = graft_bpf_writable(run, arguments[0], sizeof *dynptr);
  if (!dynptr || !dynptr->address)
    return 0;
  finish_record(run, dynptr->address, run->helper->number == NUMBER_ringbuf_submit_dynptr);
  make_dynptr(dynptr, 0, 0);
  return 0;
}

static uint64_t copy_dynptr(graft_bpf_call *run, struct dynptr dynptr, uint32_t offset,
                            uint64_t buffer, uint32_t size, uint64_t flags, bool is_write) {
  if (!dynptr.address)
    return -EINVAL;
  if (!range_fits(offset, size, dynptr.size))
    return -E2BIG;
  if (flags)
    return -EINVAL;
  const void *from = graft_bpf_readable(run, is_write ? buffer : dynptr.address + offset, size);
  void *to = graft_bpf_writable(run, is_write ? dynptr.address + offset : buffer, size);
  if (from && to)
    memmove(to, from, size);
  return 0;
}

static HELPER(read_dynptr) {
  return copy_dynptr(run, dynptr_argument(run, arguments[2]), arguments[3], arguments[0],
                     arguments[1], arguments[4], false);
}

static HELPER(write_dynptr) {
  return copy_dynptr(run, dynptr_argument(run, arguments[0]), arguments[1], arguments[2],
                     arguments[3], arguments[4], true);
}

static HELPER(get_dynptr_data) {
  struct dynptr dynptr = dynptr_argument(run, arguments[0]);
  uint32_t offset = arguments[1], size = arguments[2];
  bool is_usable = dynptr.address && range_fits(offset, size, dynptr.size);
  return is_usable ? dynptr.address + offset : 0;
}

const struct builtin record_helpers[] = {
    {NUMBER_ringbuf_output, ring_output},
    {NUMBER_ringbuf_reserve, reserve_record},
    {NUMBER_ringbuf_submit, finish_plain_record},
    {NUMBER_ringbuf_discard, finish_plain_record},
    {NUMBER_ringbuf_query, query_ring},
    {NUMBER_perf_event_output, output_event},
    {NUMBER_xdp_output, output_event},
    {NUMBER_dynptr_from_mem, dynptr_from_memory},
    {NUMBER_ringbuf_reserve_dynptr, reserve_dynptr},
    {NUMBER_ringbuf_submit_dynptr, finish_dynptr},
    {NUMBER_ringbuf_discard_dynptr, finish_dynptr},
    {NUMBER_dynptr_read, read_dynptr},
    {NUMBER_dynptr_write, write_dynptr},
    {NUMBER_dynptr_data, get_dynptr_data},
    {0},
};
