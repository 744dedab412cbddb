/* The pool of spans, against an array that records each granule's owner. */
#include "runtime/memory/pool.h"
#include "support/host.h"

enum {
  CAPACITY = 3000,
  SLOTS = 64,
  LONGEST = 300,
  STEPS = 20000,
};

struct model {
  struct pool pool;
  struct span_tag tags[CAPACITY];
  void *owners[CAPACITY];
  struct slot {
    uint32_t span, length;
  } slots[SLOTS];
  uint32_t visited_granules;
};

static uint32_t free_run_at(const struct model *model, uint32_t first) {
  uint32_t end = first;
  while (end < CAPACITY && !model->owners[end])
    end++;
  return end - first;
}

static uint32_t longest_free_run(const struct model *model) {
  uint32_t longest = 0;
  for (uint32_t at = 0; at < CAPACITY; at += 1 + free_run_at(model, at))
    longest = max_u64(longest, free_run_at(model, at));
  return longest;
}

static void set_owner(struct model *model, struct slot slot, void *before, void *after) {
  assert_true(slot.span + slot.length <= CAPACITY);
  for (uint32_t i = slot.span; i < slot.span + slot.length; i++) {
    assert_ptr_equal(model->owners[i], before);
    model->owners[i] = after;
  }
}

static void take(struct model *model, struct slot *slot, uint32_t length) {
  uint32_t span = pool_take(&model->pool, length, slot);
  if (span == NO_SPAN) {
    /* A size class spans at most a quarter of its lengths. */
    assert_true(longest_free_run(model) < length + length / 4 + (length >= 16));
    return;
  }
  *slot = (struct slot){span, length};
  set_owner(model, *slot, NULL, slot);
  assert_int_equal(pool_span_length(&model->pool, span), length);
}

static void give_back(struct model *model, struct slot *slot) {
  pool_give_back(&model->pool, slot->span);
  set_owner(model, *slot, slot, NULL);
  slot->length = 0;
}

static void check_is_whole_run(void *context, uint32_t first, uint32_t end) {
  struct model *model = context;
  assert_true(first == 0 || model->owners[first - 1]);
  assert_int_equal(free_run_at(model, first), end - first);
  model->visited_granules += end - first;
}

static void compare(struct model *model) {
  uint32_t free_granules = 0;
  for (uint32_t i = 0; i < CAPACITY; i++) {
    assert_ptr_equal(pool_owner(&model->pool, i, LONGEST), model->owners[i]);
    free_granules += !model->owners[i];
  }
  model->visited_granules = 0;
  pool_visit_free(&model->pool, 1, check_is_whole_run, model);
  assert_int_equal(model->visited_granules + CAPACITY - model->pool.top, free_granules);
}

static void agrees_with_the_model(void **state) {
  (void)state;
  static struct model model;
  model.pool = (struct pool){.tags = model.tags, .capacity = CAPACITY};
  uint64_t seed = 1;
  for (int step = 0; step < STEPS; step++) {
    struct slot *slot = &model.slots[next_random(&seed) % SLOTS];
    uint32_t longest = next_random(&seed) % 2 ? LONGEST : 4;
    if (slot->length)
      give_back(&model, slot);
    else
      take(&model, slot, 1 + next_random(&seed) % longest);
    if (step % 100 == 0)
      compare(&model);
  }
  for (int i = 0; i < SLOTS; i++)
    if (model.slots[i].length)
      give_back(&model, &model.slots[i]);
  assert_int_equal(model.pool.top, 0);
  assert_int_equal(model.pool.filled_classes, 0);
  assert_int_equal(pool_take(&model.pool, CAPACITY, &model), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(agrees_with_the_model)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
