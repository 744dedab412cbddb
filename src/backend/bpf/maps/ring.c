/* Ring buffers. A record takes the room that it would in the kernel, header included, so a ring
 * fills up at the same point; but the header's facts are kept where no program can change them. */
#include "backend/bpf/maps/maps.h"

#include <errno.h>

enum {
  HEADER_BYTES = 8,
  STATE_BITS = 2,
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
  return record & (map->shape.max_entries / HEADER_BYTES - 1);
}

static uint64_t record_address(const graft_bpf_map *map, uint64_t position) {
  return map->values + (position & (map->shape.max_entries - 1)) + HEADER_BYTES;
}

bool ring_init(graft_bpf_map *map) {
  size_t most_records = map->shape.max_entries / HEADER_BYTES;
  map->ring =
      (struct ring){.records = arena_alloc(&map->vm->arena, most_records * sizeof(uint32_t))};
  return map->ring.records;
}

bool ring_reserve(graft_bpf_map *map, uint64_t size, struct reservation *reservation) {
  struct ring *ring = &map->ring;
  lock_take(&map->lock);
  bool fits = size < map->shape.max_entries &&
              ring->produced - ring->consumed + room_for(size) < map->shape.max_entries;
  if (fits) {
    *reservation = (struct reservation){map, record_address(map, ring->produced),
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

uint64_t ring_query(graft_bpf_map *map, uint64_t question) {
  const struct ring *ring = &map->ring;
  lock_take(&map->lock);
  uint64_t answers[] = {ring->produced - ring->consumed, map->shape.max_entries, ring->consumed,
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
        memcpy(into, vm_memory(map->vm, record_address(map, ring->consumed)), size);
    }
    ring->first_record++;
    ring->consumed += room_for(size);
    if (state == RECORD_KEPT)
      return 0;
  }
  return -ENOENT;
}

int graft_bpf_map_take_record(graft_bpf_map *map, void *record, size_t *size) {
  if (map->shape.type != GRAFT_BPF_MAP_RINGBUF)
    return -EINVAL;
  lock_take(&map->lock);
  int result = take_record(map, record, size);
  lock_release(&map->lock);
  return result;
}
