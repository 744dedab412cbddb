/* Redirectable and lazy functions. */
#include "support/support.h"

#include <errno.h>
#include <graft/lazy.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef int (*answer_function)(void);

static int one(void) {
  return 1;
}

static int two(void) {
  return 2;
}

static int failed(void) {
  return -1;
}

static graft_function *must_make(graft_session *session, graft_function_options options) {
  graft_error *error;
  options.size = sizeof options;
  graft_function *function = graft_function_new(session, &options, &error);
  assert_no_error(error);
  return function;
}

static int call_function(const graft_function *function) {
  return ((answer_function)graft_function_address(function))();
}

static const void *compile_context(void *context, graft_function *function) {
  (void)function;
  errno = EDOM;
  char text[64]; /* This uses vector and argument registers, as a compiler would. */
  snprintf(text, sizeof text, "%f %f %d", 1.5, 2.5, 3);
  return context;
}

static graft_function *lazily(graft_session *session, void *body) {
  return must_make(session, (graft_function_options){
                                .compile = compile_context, .context = body, .on_failure = failed});
}

static void linked_callers_follow_a_redirection(void **state) {
  graft_function *function = must_make(
      *state, (graft_function_options){.flags = GRAFT_LINK_PUBLISH, .name = "answer", .body = one});
  graft_module *caller = must_load(
      *state, "caller.o", compile_c("int answer(void); int ask(void) { return 10 * answer(); }"));
  assert_int_equal(call(caller, "ask"), 10);
  assert_true(graft_function_redirect(function, two, NULL));
  assert_int_equal(call(caller, "ask"), 20);
  assert_ptr_equal(graft_function_body(function), two);

  graft_location location = {.size = sizeof location};
  assert_true(graft_symbolize(*state, graft_function_address(function), &location));
  assert_string_equal(location.symbol, "answer");
  graft_error *error;
  graft_unload(graft_function_module(function), &error);
  assert_error(error, GRAFT_ERROR_IN_USE, "caller.o");
}

static void the_present_body_cannot_be_unloaded(void **state) {
  graft_function *function = must_make(
      *state, (graft_function_options){.flags = GRAFT_LINK_PUBLISH, .name = "count", .body = one});
  struct file recursive = compile_c("int count(int); int body(int n) { return n ? 1 + count(n - 1) "
                                    ": 0; }");
  graft_module *first = must_load(*state, "first.o", recursive);
  graft_module *second = must_load(*state, "second.o", recursive);
  assert_true(graft_function_redirect(function, must_lookup(first, "body"), NULL));
  assert_int_equal(((int (*)(int))graft_function_address(function))(5), 5);
  graft_error *error;
  graft_unload(first, &error);
  assert_error(error, GRAFT_ERROR_IN_USE, "it is used by count");

  graft_session_stats stats = {.size = sizeof stats};
  assert_true(graft_unload_when_unused(first, NULL));
  assert_true(graft_function_redirect(function, must_lookup(second, "body"), NULL));
  graft_session_get_stats(*state, &stats);
  assert_int_equal(stats.modules, 2);

  assert_true(graft_unload_with_dependants(graft_function_module(function), NULL));
  graft_session_get_stats(*state, &stats);
  assert_int_equal(stats.modules, 0);
  assert_int_equal(stats.module_bytes, 0);
}

struct large {
  long words[5];
};

static struct large weigh(long a, long b, long c, long d, long e, long f, long g, long h, long i,
                          double p, double q, double r, double s, double t, double u, double v,
                          double w, double x) {
  return (struct large){{a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i,
                         (long)(p + 2 * q + 3 * r + 4 * s + 5 * t + 6 * u + 7 * v + 8 * w + 9 * x),
                         errno}};
}

static void a_first_call_keeps_its_arguments(void **state) {
  __typeof__(weigh) *lazy_weigh = graft_function_address(lazily(*state, weigh));
  errno = ENOENT;
  struct large result = lazy_weigh(1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 8, 7, 6, 5, 4, 3, 2, 1);
  assert_int_equal(result.words[0], 285);
  assert_int_equal(result.words[1], 165);
  assert_int_equal(result.words[2], ENOENT);

  __typeof__(snprintf) *format = graft_function_address(lazily(*state, snprintf));
  char text[32];
  format(text, sizeof text, "%.1f %d %.1f", 0.5, 7, 4.5);
  assert_string_equal(text, "0.5 7 4.5");
}

#ifdef __x86_64__
static graft_module *vectors;

static const void *compile_after_vzeroall(void *context, graft_function *function) {
  (void)function;
  call(vectors, "clear");
  return context;
}

static void a_first_call_keeps_wide_vectors(void **state) {
  if (!__builtin_cpu_supports("avx"))
    skip();
  vectors = must_load(
      *state, "vectors.o",
      compile("gcc -O2 -fPIC -mavx -x c",
              "typedef double v __attribute__((vector_size(32)));"
              "int clear(void) { __builtin_ia32_vzeroall(); return 0; }"
              "double last(v a, v b) { return a[3] * b[2]; }"
              "int go(double (*f)(v, v)) { return f((v){1, 2, 3, 4}, (v){5, 6, 7, 8}); }"));
  graft_function *function =
      must_make(*state, (graft_function_options){.compile = compile_after_vzeroall,
                                                 .context = must_lookup(vectors, "last"),
                                                 .on_failure = failed});
  assert_int_equal(((int (*)(void *))must_lookup(vectors, "go"))(graft_function_address(function)),
                   28);
}
#endif

static const void *compile_on_second_try(void *context, graft_function *function) {
  int *tries = context;
  assert_int_equal(call_function(function), -1); /* and not a deadlock */
  return ++*tries == 1 ? NULL : two;
}

static void a_failed_compile_is_tried_again(void **state) {
  int tries = 0;
  graft_function *function = must_make(
      *state, (graft_function_options){
                  .compile = compile_on_second_try, .context = &tries, .on_failure = failed});
  assert_int_equal(call_function(function), -1);
  assert_null(graft_function_body(function));
  assert_int_equal(call_function(function), 2);
  assert_int_equal(call_function(function), 2);
  assert_int_equal(tries, 2);
  assert_true(graft_function_redirect(function, NULL, NULL));
  assert_int_equal(call_function(function), 2);
  assert_int_equal(tries, 3);
}

enum {
  THREADS = 8
};

struct race {
  graft_function *function;
  atomic_int arrivals, compiles, wrong_answers;
  atomic_bool is_over;
};

static const void *compile_when_all_arrive(void *context, graft_function *function) {
  (void)function;
  struct race *race = context;
  race->compiles++;
  while (race->arrivals < THREADS)
    usleep(100);
  return one;
}

static void *keep_calling(void *context) {
  struct race *race = context;
  race->arrivals++;
  do {
    int answer = call_function(race->function);
    race->wrong_answers += answer != 1 && answer != 2;
  } while (!race->is_over);
  return NULL;
}

static void start_race(graft_session *session, struct race *race) {
  race->function = must_make(session, (graft_function_options){.compile = compile_when_all_arrive,
                                                               .context = race,
                                                               .on_failure = failed});
}

static void threads_compile_once_and_survive_redirection(void **state) {
  struct race race = {0};
  start_race(*state, &race);
  pthread_t threads[THREADS];
  for (size_t i = 0; i < THREADS; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, keep_calling, &race), 0);
  while (!graft_function_body(race.function))
    usleep(100);
  for (int i = 0; i < 2000; i++)
    assert_true(graft_function_redirect(race.function, i % 2 ? one : two, NULL));
  race.is_over = true;
  for (size_t i = 0; i < THREADS; i++)
    pthread_join(threads[i], NULL);
  assert_int_equal(race.compiles, 1);
  assert_int_equal(race.wrong_answers, 0);
}

static void a_forked_child_does_not_wait_for_a_lost_thread(void **state) {
  struct race race = {.is_over = true};
  start_race(*state, &race);
  pthread_t compiler;
  assert_int_equal(pthread_create(&compiler, NULL, keep_calling, &race), 0);
  while (!race.compiles)
    usleep(100);
  pid_t child = fork();
  race.arrivals = THREADS;
  if (child == 0) {
    bool has_compiled = call_function(race.function) == 1;
    _exit(has_compiled && graft_function_redirect(race.function, two, NULL) ? 0 : 1);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  pthread_join(compiler, NULL);
  assert_int_equal(call_function(race.function), 1);
}

static void mistakes_are_named(void **state) {
  graft_error *error;
  graft_function_new(*state, NULL, &error);
  assert_error(error, GRAFT_ERROR_USAGE, "needs a body");
  graft_function_options options = {sizeof options, .compile = compile_context};
  graft_function_new(*state, &options, &error);
  assert_error(error, GRAFT_ERROR_USAGE, "on_failure");
  options = (graft_function_options){sizeof options, GRAFT_LINK_PUBLISH, .body = one};
  graft_function_new(*state, &options, &error);
  assert_error(error, GRAFT_ERROR_USAGE, "a name");
  graft_function *function = must_make(*state, (graft_function_options){.body = one});
  graft_function_redirect(function, NULL, &error);
  assert_error(error, GRAFT_ERROR_USAGE, "cannot be made lazy");
  graft_function_redirect(function, graft_function_address(function), &error);
  assert_error(error, GRAFT_ERROR_USAGE, "its own body");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_SESSION(linked_callers_follow_a_redirection),
      IN_SESSION(the_present_body_cannot_be_unloaded),
      IN_SESSION(a_first_call_keeps_its_arguments),
#ifdef __x86_64__
      IN_SESSION(a_first_call_keeps_wide_vectors),
#endif
      IN_SESSION(a_failed_compile_is_tried_again),
      IN_SESSION(threads_compile_once_and_survive_redirection),
      IN_SESSION(a_forked_child_does_not_wait_for_a_lost_thread),
      IN_SESSION(mistakes_are_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
