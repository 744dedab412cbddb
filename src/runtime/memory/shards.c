/* Spreading threads over a session's shards. Every thread starts in the first, and moves to the
 * next whenever it finds its own locked, so a session that is not contended never has a second. */
#include "runtime/memory/region.h"

static void at_fork(struct lock *lock, enum fork_moment moment) {
  struct shard *shard = CONTAINER_OF(lock, struct shard, lock);
  for (struct list *item = shard->regions.next; item != &shard->regions; item = item->next) {
    struct region *region = CONTAINER_OF(item, struct region, in_memory);
    if (region->view)
      view_at_fork(region, moment);
  }
}

bool shard_init(struct shard *shard, graft_error **error) {
  list_init(&shard->regions);
  return lock_init_watching_forks(&shard->lock, at_fork, error);
}

void shard_destroy(struct memory *memory, struct shard *shard) {
  lock_destroy(&shard->lock);
  while (!list_is_empty(&shard->regions))
    packed_destroy(memory, region_pop(&shard->regions));
  if (shard != &memory->first_shard)
    heap_free(memory->heap, shard, sizeof *shard);
}

/* The first shard will do if there is no memory for another. */
__attribute__((noinline)) static struct shard *make_shard(struct memory *memory, size_t index) {
  struct shard *shard = heap_alloc_zeroed(memory->heap, sizeof *shard, NULL);
  if (!shard || !shard_init(shard, NULL)) {
    heap_free(memory->heap, shard, sizeof *shard);
    return &memory->first_shard;
  }
  struct shard *present = NULL;
  if (atomic_compare_exchange_strong(&memory->shards[index], &present, shard))
    return shard;
  shard_destroy(memory, shard);
  return present;
}

struct shard *shard_take(struct memory *memory) {
  static _Thread_local uint8_t preferred; /* for every session */
  struct shard *shard = memory->shards[1] ? memory->shards[preferred] : NULL;
  if (!shard)
    shard = &memory->first_shard;
  if (LIKELY(lock_try(&shard->lock)))
    return shard;
  preferred = shard == &memory->first_shard ? 1 : (preferred + 1) % MOST_SHARDS;
  heap_choose_shard(memory->heap, preferred);
  shard = memory->shards[preferred];
  if (!shard)
    shard = make_shard(memory, preferred);
  lock_take(&shard->lock);
  return shard;
}
