/* What a host that lives for months asks of a session: many modules, many cycles, and threads. */
#include "harness/bench.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum {
  MILLION = 1000000,
  MIB = 1 << 20,
};

static struct file small_object(void) {
  return make_input("small.o", "gcc -O2 -fPIC -c \"$WORKLOADS/small.c\" -o $OUT");
}

static struct file sized_object(int size) {
  return make_input(text("sized-%d.o", size),
                    "gcc -O2 -fPIC -DSIZE=%d -c \"$WORKLOADS/sized.c\" -o $OUT", size);
}

static graft_session *open_session(void) {
  graft_error *error;
  graft_session *session = graft_session_new(NULL, &error);
  check(error);
  return session;
}

static graft_module *load_and_call(graft_session *session, struct file object) {
  graft_error *error;
  graft_module *module = graft_load(session, object.path, object.bytes, object.size, &error);
  check(error);
  if (((long (*)(void))graft_lookup(module, "entry"))() != 42)
    fail("%s gave a wrong answer", object.path);
  return module;
}

static void unload(graft_module *module) {
  graft_error *error;
  graft_unload(module, &error);
  check(error);
}

static double count_mappings(void) {
  FILE *stream = fopen("/proc/self/maps", "r");
  if (!stream)
    fail("cannot read /proc/self/maps");
  double count = 0;
  for (int byte; (byte = getc(stream)) != EOF;)
    count += byte == '\n';
  fclose(stream);
  return count;
}

/* ---- A million modules ---- */

enum {
  BATCH = 1000
};

static double seconds_per_link(graft_session *session, struct file object) {
  double start = seconds_now();
  for (int i = 0; i < BATCH; i++)
    load_and_call(session, object);
  return (seconds_now() - start) / BATCH;
}

/* The machine's speed drifts while a session fills, so the full one takes turns with a new one. */
static void compare_with_new_session(graft_session *full, struct file object) {
  enum {
    TURNS = 50
  };
  double firsts[TURNS], lasts[TURNS];
  graft_session *fresh = open_session();
  for (int turn = 0; turn < TURNS; turn++) {
    firsts[turn] = seconds_per_link(fresh, object);
    lasts[turn] = seconds_per_link(full, object);
  }
  graft_session_free(fresh);
  double first = median(firsts, TURNS), last = median(lasts, TURNS);
  printf("  a link takes %s among a session's first 50,000, and %s after its millionth\n",
         show_seconds(first), show_seconds(last));
  expect_at_most("the last links against the first (1x, and noise)", last / first, 1.1, "x");
}

SUITE(million, "1,000,000 small modules, all loaded at once") {
  struct file object = small_object();
  double before = process_memory("VmRSS");
  graft_session *session = open_session();
  for (int i = 0; i < MILLION; i++)
    load_and_call(session, object);
  expect_at_most("resident memory for each", (process_memory("VmRSS") - before) / MILLION, 1023,
                 " B");
  expect_at_most("mappings in the process", count_mappings(), 999, "");
  compare_with_new_session(session, object);
  double start = seconds_now();
  graft_session_free(session);
  printf("  unloading them all takes %s\n", show_seconds(seconds_now() - start));
}

/* ---- A million cycles ---- */

/* Each cycle replaces the module in a random slot with a random object. */
struct churn {
  const char *name;
  size_t slots;
  struct file (*choose)(void);
};

static struct file objects[8];

static struct file choose_small(void) {
  return objects[0];
}

static struct file choose_with_destructor(void) {
  return objects[1];
}

/* Each size is four to eight times the last, and a quarter as likely. */
static struct file choose_mixed(void) {
  size_t index = 2;
  while (index + 1 < COUNT(objects) && random() % 4 == 0)
    index++;
  return objects[index];
}

struct levels {
  double early, late, seconds; /* the highest resident memory in each half */
};

static void run_churn(void *result, const void *context) {
  enum {
    CYCLES_PER_SAMPLE = 2000
  };
  const struct churn *churn = context;
  struct levels *levels = result;
  graft_module **slots = calloc(churn->slots, sizeof(graft_module *));
  graft_session *session = open_session();
  double before = process_memory("VmRSS"), start = seconds_now();
  *levels = (struct levels){0};
  for (int cycle = 1; cycle <= MILLION; cycle++) {
    graft_module **slot = &slots[(size_t)random() % churn->slots];
    unload(*slot);
    *slot = load_and_call(session, churn->choose());
    double *level = cycle <= MILLION / 2 ? &levels->early : &levels->late;
    if (cycle % CYCLES_PER_SAMPLE == 0)
      *level = fmax(*level, process_memory("VmRSS") - before);
  }
  levels->seconds = (seconds_now() - start) / MILLION;
}

static void free_large_modules(void) {
  graft_module *modules[16];
  struct file object = sized_object(8 * MIB);
  graft_session *session = open_session();
  double before = process_memory("VmRSS");
  for (size_t i = 0; i < COUNT(modules); i++)
    modules[i] = load_and_call(session, object);
  double loaded = process_memory("VmRSS") - before;
  for (size_t i = 0; i < COUNT(modules); i++)
    unload(modules[i]);
  double left = fmax(0, process_memory("VmRSS") - before);
  printf("  16 large modules take %s, and leave %s\n", show_bytes(loaded), show_bytes(left));
  expect_at_most("memory kept after unloading large modules", 100 * left / loaded, 1, "%");
}

SUITE(cycles, "1,000,000 cycles of loading and unloading") {
  static const int sizes[] = {32, 256, 2 << 10, 12 << 10, 60 << 10, 300 << 10};
  static const struct churn churns[] = {
      {"one small module", 1, choose_small},
      {"destructors, random order", 5000, choose_with_destructor},
      {"mixed sizes, random order", 5000, choose_mixed},
  };
  objects[0] = small_object();
  objects[1] = make_input("destructor.o", "gcc -O2 -fPIC -c \"$WORKLOADS/destructor.c\" -o $OUT");
  for (size_t i = 0; i < COUNT(sizes); i++)
    objects[2 + i] = sized_object(sizes[i]);

  struct levels levels[COUNT(churns)];
  printf("  %-28s %10s %18s %18s\n", "", "a cycle", "peak, first half", "peak, second half");
  for (size_t i = 0; i < COUNT(churns); i++) {
    in_child(run_churn, &churns[i], &levels[i], sizeof levels[i]);
    printf("  %-28s %10s %18s %18s\n", churns[i].name, show_seconds(levels[i].seconds),
           show_bytes(levels[i].early), show_bytes(levels[i].late));
  }
  for (size_t i = 0; i < COUNT(churns); i++)
    expect_at_most(text("growth between halves, %s", churns[i].name),
                   levels[i].late / levels[i].early, 1.1, "x");
  free_large_modules();
}

/* ---- Two threads ---- */

enum {
  CYCLES_PER_THREAD = 50000
};

static void *cycle_in(void *shared) {
  graft_session *session = shared ? shared : open_session();
  for (int i = 0; i < CYCLES_PER_THREAD; i++)
    unload(load_and_call(session, objects[0]));
  if (!shared)
    graft_session_free(session);
  return NULL;
}

struct team {
  int threads;
  graft_session *shared; /* or else each has its own */
};

static void run_team(void *context) {
  const struct team *team = context;
  pthread_t threads[2];
  for (int i = 0; i < team->threads; i++)
    if (pthread_create(&threads[i], NULL, cycle_in, team->shared) != 0)
      fail("cannot start a thread");
  for (int i = 0; i < team->threads; i++)
    pthread_join(threads[i], NULL);
}

SUITE(threads, "Two threads that load, call and unload a small module") {
  objects[0] = small_object();
  struct team teams[] = {{1, NULL}, {2, open_session()}, {2, NULL}};
  struct trial trials[] = {
      {.name = "one thread", .run = run_team, .context = &teams[0]},
      {.name = "two in one session", .run = run_team, .context = &teams[1]},
      {.name = "two in two sessions", .run = run_team, .context = &teams[2]},
  };
  time_trials(trials, COUNT(trials));
  double rates[COUNT(trials)];
  for (size_t i = 0; i < COUNT(trials); i++) {
    rates[i] = teams[i].threads * CYCLES_PER_THREAD / trials[i].seconds;
    printf("  %-24s %10.0f cycles a second\n", trials[i].name, rates[i]);
  }
  expect_at_least("one session against one thread", rates[1] / rates[0], 1.6, "x");
  expect_at_least("two sessions against one thread", rates[2] / rates[0], 1.7, "x");
}
