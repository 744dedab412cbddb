/* Ring buffers, and perf event arrays, which are one ring for all CPUs. A record takes the room
 * that it would in the kernel, header included, so a ring fills up at the same point; but the
 * header's facts are kept where no program can change them. */
#include "backend/bpf/maps/maps.h"

#include <errno.h>

enum {
  HEADER_BYTES = 8,
  STATE_BITS = 2,
  PERF_RING_BYTES = 1 << 20,
};

enum record_state {
  RECORD_BUSY,
  RECORD_KEPT,
  RECORD_DISCARDED,
};

static uint64_t room_for(uint64_t size) {
  return align_up(size, 8) + HEADER_BYTES;
}

static uint32_t queue_index(const graft_bpf_map *map, uint64_t record) {
  return record & (map->ring.capacity / HEADER_BYTES - 1);
}

static uint64_t record_address(const graft_bpf_map *map, uint64_t position) {
  return map->values + (position & (map->ring.capacity - 1)) + HEADER_BYTES;
}

uint32_t ring_capacity(const graft_bpf_map *map) {
  return map->shape.type == GRAFT_BPF_MAP_PERF_EVENT_ARRAY ? PERF_RING_BYTES
                                                           : map->shape.max_entries;
}

uint64_t ring_table_bytes(const graft_bpf_map *map) {
  return ring_capacity(map) / HEADER_BYTES * sizeof *map->ring.records;
}

void ring_init(graft_bpf_map *map, void *memory) {
  map->ring = (struct ring){.records = memory, .capacity = ring_capacity(map)};
}

bool ring_reserve(graft_bpf_map *map, uint64_t size, struct reservation *reservation) {
  struct ring *ring = &map->ring;
  lock_take(&map->lock);
  bool fits = size < map->ring.capacity &&
              ring->produced - ring->consumed + room_for(size) < map->ring.capacity;
  if (fits) {
    *reservation = (struct reservation){map, record_address(map, ring->produced), size,
                                        queue_index(map, ring->next_record++)};
    ring->records[reservation->record] = size << STATE_BITS | RECORD_BUSY;
    ring->produced += room_for(size);
  }
  lock_release(&map->lock);
  return fits;
}

void ring_finish(const struct reservation *reservation, bool is_kept) {
  graft_bpf_map *map = reservation->ring;
  lock_take(&map->lock);
  map->ring.records[reservation->record] |= is_kept ? RECORD_KEPT : RECORD_DISCARDED;
  lock_release(&map->lock);
}

bool ring_add(graft_bpf_map *map, struct bytes head, struct bytes tail) {
  struct reservation reservation;
  if (!ring_reserve(map, head.size + tail.size, &reservation))
    return false;
  uint8_t *record = vm_memory(map->vm, reservation.address);
  if (head.size)
    memmove(record, head.data, head.size);
  if (tail.size)
    memmove(record + head.size, tail.data, tail.size);
  ring_finish(&reservation, true);
  return true;
}

uint64_t ring_query(graft_bpf_map *map, uint64_t question) {
  const struct ring *ring = &map->ring;
  lock_take(&map->lock);
  uint64_t answers[] = {ring->produced - ring->consumed, map->ring.capacity, ring->consumed,
                        ring->produced};
  lock_release(&map->lock);
  return question < COUNT_OF(answers) ? answers[question] : 0;
}

static int take_record(graft_bpf_map *map, void *into, size_t *room) {
  struct ring *ring = &map->ring;
  while (ring->first_record != ring->next_record) {
    uint32_t record = ring->records[queue_index(map, ring->first_record)];
    uint32_t size = record >> STATE_BITS, state = record & ((1 << STATE_BITS) - 1);
    if (state == RECORD_BUSY)
      break;
    if (state == RECORD_KEPT) {
      bool fits = size <= *room;
      *room = size;
      if (!fits)
        return -ENOSPC;
      if (size)
        memmove(into, vm_memory(map->vm, record_address(map, ring->consumed)), size);
    }
    ring->first_record++;
    ring->consumed += room_for(size);
    if (state == RECORD_KEPT)
      return 0;
  }
  return -ENOENT;
}

int ring_take(graft_bpf_map *map, void *record, size_t *room) {
  lock_take(&map->lock);
  int result = take_record(map, record, room);
  lock_release(&map->lock);
  return result;
}
