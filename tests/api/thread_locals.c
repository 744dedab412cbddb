/* Thread-locals in a host: threads that come and go, unloading, and the limits of static room. */
#include "support/host.h"

#include <graft/aarch64.h>
#include <graft/graph.h>

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOCAL_EXEC "gcc -O2 -x c"
#define DESCRIPTORS "gcc -O2 -fPIC -mtls-dialect=" BY_HOST("gnu2", "desc") " -x c"
#define GENERAL_DYNAMIC "gcc -O2 -fPIC -mtls-dialect=" BY_HOST("gnu", "trad") " -x c"

static const char counter[] = "__thread int count = 5; int next(void) { return ++count; }";

/* Linked code uses these. */
/* Its alignment is that of the room for static thread-locals, which is less on AArch64. */
_Alignas(64) _Thread_local int host_variable = 11;
int thread_objects_destroyed, static_objects_destroyed;

/* A thread that calls a function each time that it is asked to. */
struct worker {
  pthread_t thread;
  sem_t asked, answered;
  int (*function)(void); /* NULL to exit */
  int result;
};

static void *serve(void *context) {
  struct worker *worker = context;
  while (sem_wait(&worker->asked) == 0 && worker->function) {
    worker->result = worker->function();
    sem_post(&worker->answered);
  }
  return NULL;
}

static void start(struct worker *worker) {
  sem_init(&worker->asked, 0, 0);
  sem_init(&worker->answered, 0, 0);
  assert_int_equal(pthread_create(&worker->thread, NULL, serve, worker), 0);
}

static int ask(struct worker *worker, const graft_module *module, const char *name) {
  *(void **)&worker->function = must_lookup(module, name);
  sem_post(&worker->asked);
  sem_wait(&worker->answered);
  return worker->result;
}

static void finish(struct worker *worker) {
  worker->function = NULL;
  sem_post(&worker->asked);
  pthread_join(worker->thread, NULL);
}

static int call_in_new_thread(const graft_module *module, const char *name) {
  struct worker worker;
  start(&worker);
  int result = ask(&worker, module, name);
  finish(&worker);
  return result;
}

/* It comes first because it needs the process to have one thread. */
static void holes_are_reused_in_one_thread(void **state) {
  struct file object = compile(LOCAL_EXEC, counter);
  graft_module *older = must_load(*state, "counter.o", object);
  for (int i = 0; i < 300; i++) {
    graft_module *newer = must_load(*state, "counter.o", object);
    assert_int_equal(call(newer, "next"), 6);
    must_unload(older);
    older = newer;
  }
  assert_int_equal(call_in_new_thread(older, "next"), 6);
}

static void older_threads_get_fresh_values_from_each_load(void **state) {
  struct worker worker;
  start(&worker);
  const char *aligned = "__thread _Alignas(64) int count = 5; int next(void) { return ++count; }";
  struct file objects[] = {compile(LOCAL_EXEC, counter), compile_c(counter),
                           compile(DESCRIPTORS, counter), compile(LOCAL_EXEC, aligned)};
  for (size_t i = 0; i < 400; i++) {
    graft_module *first = must_load(*state, "first.o", objects[i % 4]);
    graft_module *second = must_load(*state, "second.o", objects[i / 4 % 4]);
    assert_int_equal(ask(&worker, first, "next"), 6);
    assert_int_equal(ask(&worker, first, "next"), 7);
    assert_int_equal(ask(&worker, second, "next"), 6);
    assert_int_equal(call(first, "next"), 6);
    assert_int_equal(*(int *)must_lookup(first, "count"), 6);
    assert_int_equal(*(int *)must_lookup(second, "count"), 5);
    must_unload(first);
    must_unload(second);
  }
  finish(&worker);
}

static void thousands_of_modules_keep_their_own(void **state) {
  enum {
    MODULES = 3000
  };
  static graft_module *modules[MODULES];
  struct file objects[] = {compile_c(counter), compile(DESCRIPTORS, counter)};
  for (int i = 0; i < MODULES; i++) {
    modules[i] = must_load(*state, "counter.o", objects[i % 2]);
    *(int *)must_lookup(modules[i], "count") = i;
  }
  for (int i = 0; i < MODULES; i++)
    assert_int_equal(call(modules[i], "next"), i + 1);
  /* Those that merely prefer static room have left most of it. */
  must_load(*state, "fixed.o", compile(LOCAL_EXEC, "__thread char a[800]; int f() { return *a; }"));
}

static void large_blocks_are_aligned_and_released(void **state) {
  const size_t block = 8 << 20;
  struct file object = compile_c("__thread _Alignas(65536) char block[8 << 20];"
                                 "int phase(void) {"
                                 "  char *volatile address = block;"
                                 "  return (long)address % 65536 + block[sizeof block - 1]++;"
                                 "}");
  graft_module *module = must_load(*state, "large.o", object);
  size_t before = malloc_bytes();
  for (int i = 0; i < 50; i++)
    assert_int_equal(call_in_new_thread(module, "phase"), 0);
  assert_true(malloc_bytes() < before + 10 * block);

  struct worker worker;
  start(&worker);
  assert_int_equal(ask(&worker, module, "phase"), 0);
  must_unload(module);
  assert_true(malloc_bytes() < before + block / 2);
  finish(&worker);
}

static void too_much_static_room_is_refused(void **state) {
  struct file object = compile(LOCAL_EXEC, "__thread char big[50000]; int f() { return *big; }");
  graft_error *error;
  assert_null(graft_load(*state, "big.o", object.bytes, object.size, &error));
  const char *message = graft_error_message(error);
  assert_non_null(strstr(message, "'big'"));
  assert_non_null(strstr(message, "compile big.o with -fPIC"));
  assert_error(error, GRAFT_ERROR_STATIC_TLS, "GLIBC_TUNABLES=glibc.rtld.optional_static_tls=");
  assert_int_equal(call(must_load(*state, "small.o", compile(LOCAL_EXEC, counter)), "next"), 6);
}

static void variables_of_the_host_and_of_other_modules_are_shared(void **state) {
  const char *source = "extern __thread int host_variable, count;"
                       "int add(void) { return ++host_variable * 100 + ++count; }";
  graft_module *provider = must_publish(*state, "provider.o", compile_c(counter));
  struct file users[] = {compile(LOCAL_EXEC, source), compile_c(source),
                         compile(DESCRIPTORS, source)};
  for (size_t i = 0; i < 3; i++) {
    graft_module *user = must_load(*state, "user.o", users[i]);
    int sum = call(user, "add");
    assert_int_equal(sum, host_variable * 100 + *(int *)must_lookup(provider, "count"));
    assert_int_equal(call_in_new_thread(user, "add"), 1206);
  }
}

static void an_inline_variable_that_the_host_has_is_shared(void **state) {
  struct file object = compile_cxx("inline thread_local int host_variable = 1;"
                                   "extern \"C\" int get() { return host_variable; }");
  host_variable = 77;
  assert_int_equal(call(must_load(*state, "inline.o", object), "get"), 77);
}

static void a_dynamic_variable_refuses_initial_exec_users(void **state) {
  must_publish(*state, "provider.o", compile_c("__thread char big[50000];"));
  struct file user = compile(LOCAL_EXEC, "extern __thread char big[]; int f() { return *big; }");
  graft_error *error;
  assert_null(graft_load(*state, "user.o", user.bytes, user.size, &error));
  assert_error(error, GRAFT_ERROR_STATIC_TLS, "compile user.o with -fPIC");
}

static graft_module *load_destructors(graft_session *session) {
  const char *source = "extern int thread_objects_destroyed, static_objects_destroyed;"
                       "struct Local { int n = 1; ~Local() { thread_objects_destroyed += n; } };"
                       "extern \"C\" int touch() { thread_local Local a, b; return a.n + b.n; }"
                       "struct Static { ~Static() {"
                       "  thread_local Local late;"
                       "  static_objects_destroyed += late.n;"
                       "} } object;";
  thread_objects_destroyed = static_objects_destroyed = 0;
  return must_load(session, "objects.o", compile("g++ -O2 -fPIC -fno-exceptions -x c++", source));
}

static bool add_initial_exec_use(graft_graph *graph, void *context) {
  (void)context;
  graft_symbol_info word = {.size = sizeof word};
  graft_edge edge = {BY_HOST(GRAFT_X86_TP_OFFSET64, GRAFT_AARCH64_TLS_TPREL),
                     graft_graph_add_external(graph, "big", GRAFT_SYMBOL_THREAD_LOCAL), 0, 0};
  return graft_graph_get_symbol(graph, graft_graph_find_symbol(graph, "word"), &word) &&
         graft_graph_add_edge(graph, word.block, &edge);
}

static void a_use_that_a_pass_adds_is_refused_too(void **state) {
  must_publish(*state, "provider.o", compile_c("__thread char big[50000];"));
  struct file object = compile_c("long word = 1;");
  graft_link *link = graft_link_new(*state, NULL, NULL);
  graft_link_add(link, "word.o", object.bytes, object.size, 0);
  graft_link_add_pass(link, GRAFT_PRE_PRUNE, add_initial_exec_use, NULL);
  graft_error *error;
  assert_null(graft_link_finish(link, &error));
  assert_error(error, GRAFT_ERROR_STATIC_TLS, "provider.o");
}

static void unloading_runs_this_threads_destructors(void **state) {
  graft_module *module = load_destructors(*state);
  assert_int_equal(call(module, "touch"), 2);
  must_unload(module);
  assert_int_equal(static_objects_destroyed, 1);
  assert_int_equal(thread_objects_destroyed, 3);
}

static void the_last_thread_finishes_unloading(void **state) {
  graft_module *module = load_destructors(*state);
  struct worker workers[2];
  for (size_t i = 0; i < 2; i++) {
    start(&workers[i]);
    assert_int_equal(ask(&workers[i], module, "touch"), 2);
  }
  graft_session_free(*state);
  *state = NULL;
  finish(&workers[0]);
  assert_int_equal(thread_objects_destroyed, 2);
  assert_int_equal(static_objects_destroyed, 0);
  finish(&workers[1]);
  assert_int_equal(thread_objects_destroyed, 5);
  assert_int_equal(static_objects_destroyed, 1);
}

static void a_child_keeps_its_values_and_links_on(void **state) {
  struct file objects[] = {compile_c(counter), compile(LOCAL_EXEC, counter)};
  graft_module *module = must_load(*state, "counter.o", objects[0]);
  assert_int_equal(call(module, "next"), 6);
  pid_t child = fork();
  if (child == 0) {
    int sum = call(module, "next");
    must_unload(module);
    for (size_t i = 0; i < 2; i++)
      sum += call(must_load(*state, "counter.o", objects[i]), "next");
    _exit(sum);
  }
  int status;
  waitpid(child, &status, 0);
  assert_int_equal(WEXITSTATUS(status), 7 + 6 + 6);
  assert_int_equal(call(module, "next"), 7);
}

struct churn {
  graft_session *session;
  struct file objects[2];
  _Atomic int failures;
};

static void *churn_modules(void *context) {
  struct churn *churn = context;
  for (int i = 0; i < 40; i++) {
    struct file object = churn->objects[i % 2];
    graft_module *module = graft_load(churn->session, "c.o", object.bytes, object.size, NULL);
    const int *count = module ? graft_lookup(module, "count") : NULL;
    churn->failures += !count || *count != 5;
    graft_unload(module, NULL);
  }
  return NULL;
}

static void threads_load_and_unload_at_once(void **state) {
  struct churn churn = {*state, {compile_c(counter), compile(LOCAL_EXEC, counter)}, 0};
  pthread_t threads[3];
  for (size_t i = 0; i < 3; i++)
    pthread_create(&threads[i], NULL, churn_modules, &churn);
  for (size_t i = 0; i < 3; i++)
    pthread_join(threads[i], NULL);
  assert_int_equal(churn.failures, 0);
}

static bool change_initial_value(graft_graph *graph, void *unused) {
  (void)unused;
  graft_symbol_info count = {.size = sizeof count};
  graft_graph_get_symbol(graph, graft_graph_find_symbol(graph, "count"), &count);
  graft_graph_edit_block(graph, count.block)[count.offset] = 40;
  return true;
}

static graft_module *link_and_edit(graft_session *session, struct file object,
                                   graft_pass_point point, graft_error **error) {
  graft_link *link = graft_link_new(session, NULL, NULL);
  graft_link_add(link, "counter.o", object.bytes, object.size, 0);
  graft_link_add_pass(link, point, change_initial_value, NULL);
  return graft_link_finish(link, error);
}

static void passes_change_initial_values_until_threads_have_them(void **state) {
  struct file fixed = compile(LOCAL_EXEC, counter);
  assert_int_equal(call(link_and_edit(*state, fixed, GRAFT_PRE_FIXUP, NULL), "next"), 41);
  assert_int_equal(
      call(link_and_edit(*state, compile(GENERAL_DYNAMIC, counter), GRAFT_POST_FIXUP, NULL),
           "next"),
      41);
  graft_error *error;
  assert_null(link_and_edit(*state, fixed, GRAFT_POST_FIXUP, &error));
  assert_error(error, GRAFT_ERROR_USAGE, "before GRAFT_POST_FIXUP");
}

static void each_allocation_may_fail(void **state) {
  (void)state;
  struct file object =
      compile(LOCAL_EXEC, "extern __thread int host_variable; __thread int own = 2;"
                          "int sum(void) { return host_variable + own; }");
  struct ledger ledger = {0};
  while (ledger.calls >= ledger.failing_call) {
    ledger.calls = 0;
    ledger.failing_call++;
    graft_session_options options = options_with(&ledger);
    graft_session *session = graft_session_new(&options, NULL);
    if (!session)
      continue;
    graft_error *error;
    graft_module *module = graft_load(session, "sum.o", object.bytes, object.size, &error);
    if (!module) {
      assert_error(error, GRAFT_ERROR_NO_MEMORY, "");
      module = must_load(session, "sum.o", object);
    }
    assert_int_equal(call(module, "sum"), host_variable + 2);
    graft_session_free(session);
    assert_int_equal(ledger.bytes, 0);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_SESSION(holes_are_reused_in_one_thread),
      IN_SESSION(older_threads_get_fresh_values_from_each_load),
      IN_SESSION(threads_load_and_unload_at_once),
      IN_SESSION(thousands_of_modules_keep_their_own),
      IN_SESSION(large_blocks_are_aligned_and_released),
      IN_SESSION(too_much_static_room_is_refused),
      IN_SESSION(variables_of_the_host_and_of_other_modules_are_shared),
      IN_SESSION(an_inline_variable_that_the_host_has_is_shared),
      IN_SESSION(a_dynamic_variable_refuses_initial_exec_users),
      IN_SESSION(a_use_that_a_pass_adds_is_refused_too),
      IN_SESSION(unloading_runs_this_threads_destructors),
      IN_SESSION(the_last_thread_finishes_unloading),
      IN_SESSION(a_child_keeps_its_values_and_links_on),
      IN_SESSION(passes_change_initial_values_until_threads_have_them),
      IN_SESSION(each_allocation_may_fail),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
