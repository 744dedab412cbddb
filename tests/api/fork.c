/* After a fork, neither process sees what the other does to the session. */
#include "support/host.h"

#include <graft/graph.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum {
  COUNT = 40, /* of medium modules, enough for their pages to be trimmed */
  MEDIUM_PADDING = 60 << 10,
};

static struct file smalls[2], mediums[2], larges[2], ending, chooser;
static graft_session *session;

static int compile_objects(void **state) {
  (void)state;
  for (int i = 0; i < 2; i++) {
    smalls[i] = padded_object(i + 1, 0);
    mediums[i] = padded_object(i + 1, MEDIUM_PADDING);
    larges[i] = padded_object(i + 1, LARGE_PADDING);
  }
  ending = compile_c("static __thread long one = 1; long check(void) { return one++; }\n"
                     "__attribute__((destructor)) static void end(void) { one = 0; }");
  chooser = compile_c("extern long choice;\n"
                      "static long one(void) { return 1; } static long two(void) { return 2; }\n"
                      "static void *choose(void) { return choice == 1 ? one : two; }\n"
                      "long check(void) __attribute__((ifunc(\"choose\")));");
  return 0;
}

static int open_session(void **state) {
  (void)state;
  session = must_open((graft_session_options){0});
  return 0;
}

static int close_session(void **state) {
  (void)state;
  graft_session_free(session);
  return 0;
}

/* Runs `change` in one process, and once that is done `check` in the other. */
static void take_turns(bool child_goes_first, void (*change)(void), void (*check)(void)) {
  int turn[2];
  char token = 0;
  assert_int_equal(pipe(turn), 0);
  pid_t child = fork_for_test();
  if ((child == 0) == child_goes_first) {
    change();
    assert_int_equal(write(turn[1], &token, 1), 1);
    close(turn[1]);
  } else {
    close(turn[1]);
    assert_int_equal(read(turn[0], &token, 1), 1);
    check();
  }
  close(turn[0]);
  if (child == 0)
    _exit(EXIT_SUCCESS);
  wait_for_child(child);
}

static graft_module *modules[COUNT];

static void load_all(int version) {
  for (int i = 0; i < COUNT; i++) {
    const struct file *kind = i == 0 ? larges : i % 4 == 1 ? smalls : mediums;
    modules[i] = must_load(session, "one.o", kind[version - 1]);
    assert_int_equal(call_long(modules[i], "check"), version);
  }
}

static void unload_all(void) {
  for (int i = 0; i < COUNT; i++)
    must_unload(modules[i]);
}

static void replace_all(void) {
  unload_all();
  load_all(2);
}

static void check_then_replace(void) {
  for (int i = 0; i < COUNT; i++)
    assert_int_equal(call_long(modules[i], "check"), 1);
  replace_all();
}

static void replacing_modules_is_private(void **state) {
  (void)state;
  for (int child_goes_first = 0; child_goes_first < 2; child_goes_first++) {
    load_all(1);
    take_turns(child_goes_first, replace_all, check_then_replace);
    unload_all();
  }
}

long choice;

static void start_with(long value) {
  choice = value;
  assert_true(graft_start(modules[0], 0, NULL, NULL));
  assert_int_equal(call_long(modules[0], "check"), value);
}

static void start_with_one(void) {
  start_with(1);
}

static void start_with_two(void) {
  start_with(2);
}

static void starting_a_module_is_private(void **state) {
  (void)state;
  modules[0] = try_link(session, "chooser.o", chooser, GRAFT_LINK_DEFER_START, NULL);
  take_turns(false, start_with_one, start_with_two);
  assert_int_equal(call_long(modules[0], "check"), 1);
}

/* The inner link moves the region to another memfd while the outer one is writing to the old. */
static bool fork_and_link(graft_graph *graph, void *context) {
  (void)graph, (void)context;
  pid_t child = fork_for_test();
  long value = call_long(must_load(session, "inner.o", smalls[1]), "check");
  if (child == 0)
    _exit(value != 2);
  wait_for_child(child);
  return value == 2;
}

static void a_fork_in_the_middle_of_a_link(void **state) {
  (void)state;
  for (graft_pass_point point = GRAFT_PRE_PRUNE; point <= GRAFT_POST_FIXUP; point++) {
    graft_link *link = graft_link_new(session, NULL, NULL);
    graft_link_add(link, "outer.o", smalls[0].bytes, smalls[0].size, 0);
    graft_link_add_pass(link, point, fork_and_link, NULL);
    assert_int_equal(call_long(graft_link_finish(link, NULL), "check"), 1);
  }
}

static void link_one_of_each(graft_session *in) {
  const struct file objects[] = {smalls[0], ending, larges[0], mediums[0]};
  for (size_t i = 0; i < sizeof objects / sizeof *objects; i++) {
    graft_module *module = must_load(in, "one.o", objects[i]);
    assert_int_equal(call_long(module, "check"), 1);
    must_unload(module);
  }
}

static atomic_bool must_stop;

/* Sessions that come and go keep the dynamic loader busy. */
static void *keep_linking(void *shared) {
  while (!must_stop) {
    graft_session *own = shared ? NULL : must_open((graft_session_options){0});
    link_one_of_each(shared ? shared : own);
    graft_session_free(own);
  }
  return NULL;
}

static void link_in_child(void) {
  link_one_of_each(session);
  assert_int_equal(call_long(modules[0], "check"), 2);
  must_unload(modules[0]);
}

static void forks_while_other_threads_link(void **state) {
  (void)state;
  if (IS_SANITIZED) /* whose allocators do not survive such a fork */
    skip();
  setenv("CMOCKA_TEST_ABORT", "1", true);
  modules[0] = must_load(session, "kept.o", smalls[1]);
  pthread_t threads[3];
  for (int i = 0; i < 3; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, keep_linking, i ? session : NULL), 0);
  for (int i = 0; i < 100; i++)
    run_in_child(link_in_child);
  must_stop = true;
  for (int i = 0; i < 3; i++)
    pthread_join(threads[i], NULL);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_session, close_session)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(replacing_modules_is_private),
      TEST(starting_a_module_is_private),
      TEST(a_fork_in_the_middle_of_a_link),
      TEST(forks_while_other_threads_link),
  };
  return cmocka_run_group_tests(tests, compile_objects, NULL);
}
