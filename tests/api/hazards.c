/* What a host may do to its process around graft: cancel threads, limit files, fork and patch. */
#include "support/host.h"

#include <graft/graph.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static struct file small, large;

static int compile_objects(void **state) {
  (void)state;
  small = padded_object(1, 8);
  large = padded_object(2, LARGE_PADDING);
  return 0;
}

static void fork_and_wait(void) {
  pid_t child = fork_for_test();
  if (!child)
    _exit(0);
  wait_for_child(child);
}

struct cancelled_work {
  graft_session *session;
  int modules;
};

/* Cancellation would leave ASan's marks for this frame on the stack. */
__attribute__((no_sanitize_address)) static void *link_while_cancelled(void *argument) {
  struct cancelled_work *work = argument;
  pthread_cancel(pthread_self());
  const struct file objects[] = {small, large};
  for (size_t i = 0; i < 2; i++)
    work->modules += graft_unload(try_link(work->session, "a.o", objects[i], 0, NULL), NULL);
  graft_link *link = graft_link_new(work->session, NULL, NULL);
  graft_link_add_file(link, "/dev/null", 0);
  graft_unload(graft_link_finish(link, NULL), NULL);
  work->modules++;
  pthread_testcancel();
  return NULL;
}

static void cancellation_waits_until_the_call_returns(void **state) {
  (void)state;
  struct cancelled_work work = {must_open((graft_session_options){0}), 0};
  must_load(work.session, "small.o", small);
  must_load(work.session, "small.o", small);
  fork_and_wait(); /* the next link must then replace a file */
  pthread_t thread;
  void *result;
  assert_int_equal(pthread_create(&thread, NULL, link_while_cancelled, &work), 0);
  pthread_join(thread, &result);
  assert_ptr_equal(result, PTHREAD_CANCELED);
  assert_int_equal(work.modules, 3);
  assert_int_equal(call_long(must_load(work.session, "small.o", small), "check"), 1);
  graft_session_free(work.session);
}

static void overwrite(void *place, long value) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE);
  assert_int_equal(mprotect((char *)place - (uintptr_t)place % page, page, PROT_READ | PROT_WRITE),
                   0);
  memcpy(place, &value, sizeof value);
}

static void check_writes_in_children(graft_session *session) {
  struct file object = compile("gcc -fPIC -x c", "const long k = 7; long f(void) { return 8; }");
  for (int i = 0; i < 3; i++) {
    graft_module *module = must_load(session, "a.o", object);
    volatile long *constant = graft_lookup(module, "k");
    pid_t child = fork_for_test();
    if (!child) {
      overwrite((void *)constant, 0);
      overwrite(graft_lookup(module, "f"), 0);
      _exit((int)*constant);
    }
    wait_for_child(child);
    assert_int_equal(*constant, 7);
    assert_int_equal(call_long(module, "f"), 8);
  }
  graft_session_free(session);
}

/* A session's first region is the smallest if its first module fits, and forks in its own way. */
static void a_childs_own_writes_stay_in_the_child(void **state) {
  (void)state;
  check_writes_in_children(must_open((graft_session_options){0}));
  graft_session *session = must_open((graft_session_options){0});
  must_load(session, "medium.o", padded_object(1, 40 << 10));
  check_writes_in_children(session);
}

/* The child changes the bytes that the parent is about to seal. */
static bool fork_and_scribble(graft_graph *graph, void *unused) {
  (void)unused;
  pid_t child = fork_for_test();
  if (!child) {
    graft_symbol_info symbol = {.size = sizeof symbol};
    graft_graph_get_symbol(graph, graft_graph_find_symbol(graph, "k"), &symbol);
    memset(graft_graph_edit_block(graph, symbol.block), 0, sizeof(long));
    _exit(0);
  }
  wait_for_child(child);
  return true;
}

static void a_child_of_a_pass_does_not_write_the_parents_module(void **state) {
  (void)state;
  struct file object = compile("gcc -fPIC -x c", "const long k = 7;");
  graft_session *session = must_open((graft_session_options){0});
  must_load(session, "small.o", small);
  graft_link *link = graft_link_new(session, NULL, NULL);
  graft_link_add(link, "a.o", object.bytes, object.size, 0);
  graft_link_add_pass(link, GRAFT_POST_FIXUP, fork_and_scribble, NULL);
  assert_int_equal(*(const long *)graft_lookup(graft_link_finish(link, NULL), "k"), 7);
  graft_session_free(session);
}

static void fill_files_to_their_limit(void) {
  struct file object = compile_c("int function(void) { return 1; }");
  assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){8192, 8192}), 0);
  char map[64];
  snprintf(map, sizeof map, "/tmp/perf-%d.map", getpid());
  graft_session *session = must_open((graft_session_options){.flags = GRAFT_SESSION_PERF_MAP});
  graft_error *error = NULL;
  for (int i = 0; i < 5000 && !error; i++)
    graft_unload(try_link(session, "a.o", object, 0, &error), NULL);
  unlink(map);
  assert_error(error, GRAFT_ERROR_SYSTEM, "too large");
}

static void a_file_size_limit_is_an_error_and_not_a_signal(void **state) {
  (void)state;
  run_in_child(fill_files_to_their_limit);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(cancellation_waits_until_the_call_returns),
      cmocka_unit_test(a_childs_own_writes_stay_in_the_child),
      cmocka_unit_test(a_child_of_a_pass_does_not_write_the_parents_module),
      cmocka_unit_test(a_file_size_limit_is_an_error_and_not_a_signal),
  };
  return cmocka_run_group_tests(tests, compile_objects, NULL);
}
