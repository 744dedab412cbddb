/* A heap's account, when threads have shards of it. */
#include "base/heap.h"
#include "support/host.h"

#include <pthread.h>

enum {
  SLOTS = 16,
  STEPS = 50000,
  LARGEST = 40 << 10,
};

/* Charges or refunds one of the slots, and returns the sum of them all. */
static size_t step(struct heap *heap, size_t slots[SLOTS], uint64_t *random) {
  size_t *slot = &slots[next_random(random) % SLOTS];
  if (*slot) {
    heap_refund(heap, *slot);
    *slot = 0;
  } else {
    size_t size = 1 + next_random(random) % (LARGEST >> next_random(random) % 8);
    *slot = heap_charge(heap, size, NULL) ? size : 0;
  }
  size_t sum = 0;
  for (size_t i = 0; i < SLOTS; i++)
    sum += slots[i];
  return sum;
}

static void use_and_peak_are_exact_whichever_shard_is_used(void **state) {
  (void)state;
  struct heap heap = {0};
  size_t slots[SLOTS] = {0}, peak = 0;
  uint64_t random = 1;
  for (int i = 0; i < STEPS; i++) {
    heap_choose_shard(&heap, next_random(&random));
    size_t used = step(&heap, slots, &random);
    peak = max_u64(peak, used);
    assert_int_equal(heap_bytes_in_use(&heap), used);
    assert_int_equal(heap.peak, peak);
  }
}

static void one_shards_refund_leaves_the_whole_limit_to_another(void **state) {
  (void)state;
  struct heap heap = {.limit = 1000};
  heap_choose_shard(&heap, 1);
  assert_true(heap_charge(&heap, 1000, NULL));
  heap_refund(&heap, 1000);
  heap_choose_shard(&heap, 2);
  assert_true(heap_charge(&heap, 1000, NULL));
  assert_false(heap_charge(&heap, 1, NULL));
}

struct worker {
  pthread_t thread;
  struct heap *heap;
  uint32_t number;
  size_t used;
};

static void *work(void *context) {
  struct worker *worker = context;
  size_t slots[SLOTS] = {0};
  uint64_t random = worker->number;
  heap_choose_shard(worker->heap, worker->number / 2); /* so that two threads share each */
  for (int i = 0; i < STEPS; i++)
    worker->used = step(worker->heap, slots, &random);
  return NULL;
}

static void threads_lose_no_bytes(void **state) {
  (void)state;
  struct heap heap = {0};
  struct worker workers[4];
  for (uint32_t i = 0; i < COUNT_OF(workers); i++) {
    workers[i] = (struct worker){.heap = &heap, .number = i};
    assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
  }
  size_t used = 0;
  for (size_t i = 0; i < COUNT_OF(workers); i++) {
    pthread_join(workers[i].thread, NULL);
    used += workers[i].used;
  }
  assert_int_equal(heap_bytes_in_use(&heap), used);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(use_and_peak_are_exact_whichever_shard_is_used),
      cmocka_unit_test(one_shards_refund_leaves_the_whole_limit_to_another),
      cmocka_unit_test(threads_lose_no_bytes),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
