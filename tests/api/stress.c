/* Threads that link, publish, run, unwind, look up and unload at random. CI runs this under
 * ThreadSanitizer. GRAFT_SEED and GRAFT_STEPS choose another run. */
#include "support/host.h"

#include <pthread.h>
#include <stdlib.h>
#include <unwind.h>

enum {
  THREADS = 4,
  SLOTS = 24,
};

enum kind {
  SMALL,
  MEDIUM,
  LARGE,
  UNWINDER,
  DESTRUCTED,
  THREAD_LOCAL,
  PROVIDER,
  USER,
  KIND_COUNT
};

/* The `check` of each returns its kind. */
static struct file objects[KIND_COUNT];
static atomic_long live_objects;

/* Linked code uses these. */
void count_object(long change) {
  live_objects += change;
}

static _Unwind_Reason_Code count_frame(struct _Unwind_Context *context, void *count) {
  (void)context;
  ++*(long *)count;
  return _URC_NO_REASON;
}

__attribute__((noinline)) long count_frames(void) {
  long count = 0;
  _Unwind_Backtrace(count_frame, &count);
  return count;
}

static int compile_objects(void **state) {
  (void)state;
  objects[SMALL] = padded_object(SMALL, 0);
  objects[MEDIUM] = padded_object(MEDIUM, 70 << 10);
  objects[LARGE] = padded_object(LARGE, LARGE_PADDING);
  objects[UNWINDER] =
      compile("gcc -fPIC -x c", "long count_frames(void);\n"
                                "static long deeper(void) { return count_frames(); }\n"
                                "long check(void) { return count_frames() > 4 && "
                                "deeper() == count_frames() + 1 ? 3 : -1; }");
  objects[DESTRUCTED] = compile_c("void count_object(long); int atexit(void (*)(void));\n"
                                  "static void end(void) { count_object(-1); }\n"
                                  "__attribute__((constructor)) static void start(void) {\n"
                                  "  count_object(1); atexit(end); }\n"
                                  "long check(void) { return 4; }");
  objects[THREAD_LOCAL] = compile(
      "g++ -O2 -fPIC -fno-exceptions -x c++",
      "extern \"C\" void count_object(long);\n"
      "struct Local { long n = 5; Local() { count_object(1); } ~Local() { count_object(-1); } };\n"
      "extern \"C\" long check() { thread_local Local local; return local.n; }");
  objects[PROVIDER] = compile_c("long provided = 7; long check(void) { return 6; }");
  objects[USER] = compile_c("extern long provided; long check(void) { return provided; }");
  return 0;
}

static uint64_t setting(const char *name, uint64_t fallback) {
  const char *text = getenv(name);
  return text ? strtoull(text, NULL, 10) : fallback;
}

/* Whoever holds a slot's lock may use its module, so modules pass from thread to thread. */
struct world {
  graft_session *session;
  bool has_limit;
  struct slot {
    pthread_mutex_t mutex;
    graft_module *module;
    enum kind kind;
  } slots[SLOTS];
};

struct worker {
  pthread_t thread;
  struct world *world;
  uint64_t seed;
  size_t links;
};

static void load(struct worker *worker, struct slot *slot) {
  graft_error *error;
  slot->kind = next_random(&worker->seed) % KIND_COUNT;
  slot->module = try_link(worker->world->session, "one.o", objects[slot->kind],
                          slot->kind == PROVIDER ? GRAFT_LINK_PUBLISH : 0, &error);
  worker->links += slot->module != NULL;
  if (error && worker->world->has_limit && graft_error_kind_of(error) == GRAFT_ERROR_NO_MEMORY)
    graft_error_free(error);
  else if (error && slot->kind == USER)
    assert_error(error, GRAFT_ERROR_UNDEFINED, "provided");
  else
    assert_no_error(error);
}

static void unload(struct slot *slot) {
  graft_error *error;
  if (graft_unload(slot->module, &error)) {
    slot->module = NULL;
    return;
  }
  assert_int_equal(slot->kind, PROVIDER);
  assert_error(error, GRAFT_ERROR_IN_USE, "it is used by one.o");
}

static void inspect(struct worker *worker, const struct slot *slot) {
  graft_session *session = worker->world->session;
  graft_location location = {.size = sizeof location};
  assert_true(graft_symbolize(session, must_lookup(slot->module, "check"), &location));
  assert_ptr_equal(location.module, slot->module);
  assert_true(stats_of(session).modules > 0);
  assert_true(graft_define(session, "count_object", (void *)count_object, NULL) ||
              worker->world->has_limit);
}

/* A family that only this thread knows of, unloaded as one. */
static void raise_family(struct worker *worker) {
  graft_session *session = must_open((graft_session_options){0});
  graft_module *provider = must_publish(session, "provider.o", objects[PROVIDER]);
  for (uint32_t i = next_random(&worker->seed) % 4; i; i--)
    assert_int_equal(call_long(must_load(session, "user.o", objects[USER]), "check"), USER);
  assert_true(graft_unload_with_dependants(provider, NULL));
  assert_int_equal(stats_of(session).modules, 0);
  graft_session_free(session);
}

static void *work(void *context) {
  struct worker *worker = context;
  for (uint64_t steps = setting("GRAFT_STEPS", IS_SANITIZED ? 500 : 2000); steps; steps--) {
    struct slot *slot = &worker->world->slots[next_random(&worker->seed) % SLOTS];
    uint32_t action = next_random(&worker->seed) % 100;
    pthread_mutex_lock(&slot->mutex);
    if (!slot->module)
      load(worker, slot);
    else if (action < 40)
      unload(slot);
    else if (action < 50)
      inspect(worker, slot);
    if (slot->module)
      assert_int_equal(call_long(slot->module, "check"), slot->kind);
    pthread_mutex_unlock(&slot->mutex);
    if (action == 99)
      raise_family(worker);
  }
  return NULL;
}

static void run_workers(size_t world_count, graft_session_options options) {
  struct world worlds[THREADS] = {0};
  struct worker workers[THREADS];
  for (size_t i = 0; i < world_count; i++) {
    worlds[i].session = must_open(options);
    worlds[i].has_limit = options.memory_limit != 0;
    for (size_t j = 0; j < SLOTS; j++)
      pthread_mutex_init(&worlds[i].slots[j].mutex, NULL);
  }
  for (size_t i = 0; i < THREADS; i++) {
    workers[i] = (struct worker){.world = &worlds[i % world_count],
                                 .seed = setting("GRAFT_SEED", 1) * THREADS + i};
    assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
  }
  size_t links = 0;
  for (size_t i = 0; i < THREADS; i++) {
    pthread_join(workers[i].thread, NULL);
    links += workers[i].links;
  }
  for (size_t i = 0; i < world_count; i++) {
    graft_session_stats stats = stats_of(worlds[i].session);
    links -= stats.links;
    assert_true(!options.memory_limit || stats.peak_bytes <= options.memory_limit);
    graft_session_free(worlds[i].session);
  }
  assert_int_equal(links, 0);
  assert_int_equal(live_objects, 0);
}

static void in_one_session(void **state) {
  (void)state;
  struct ledger ledger = {0};
  run_workers(1, options_with(&ledger));
  assert_int_equal(ledger.bytes, 0);
}

static void in_two_sessions(void **state) {
  (void)state;
  run_workers(2, (graft_session_options){0});
}

static void against_a_limit(void **state) {
  (void)state;
  run_workers(1, (graft_session_options){.memory_limit = 2 << 20});
}

static void in_anonymous_memory(void **state) {
  (void)state;
  run_workers(1, (graft_session_options){.flags = GRAFT_SESSION_ANONYMOUS_MEMORY});
}

int main(void) {
  /* cmocka cannot jump out of another thread. */
  setenv("CMOCKA_TEST_ABORT", "1", true);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(in_one_session),
      cmocka_unit_test(in_two_sessions),
      cmocka_unit_test(against_a_limit),
      cmocka_unit_test(in_anonymous_memory),
  };
  return cmocka_run_group_tests(tests, compile_objects, NULL);
}
