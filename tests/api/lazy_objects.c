/* Objects that are linked when they are first needed. */
#include "support/support.h"

#include <graft/lazy.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static char events[256];

void note(const char *event);
void note(const char *event) {
  strncat(events, event, sizeof events - strlen(events) - 1);
}

static int failed(void) {
  return -1;
}

static void report(void *context, const char *symbol, const graft_error *error) {
  snprintf(context, sizeof events, "%s: %s", symbol, graft_error_message(error));
}

static graft_link *new_lazy_link(graft_session *session) {
  events[0] = '\0';
  graft_link_options options = {sizeof options, .flags = GRAFT_LINK_PUBLISH};
  graft_link *link = graft_link_new(session, &options, NULL);
  graft_link_make_lazy(link,
                       &(graft_lazy_options){sizeof(graft_lazy_options), failed, report, events});
  return link;
}

/* The objects are called a.o, b.o and so on. The list ends with an empty one. */
static graft_module *load_lazily(graft_session *session, const struct file *objects) {
  graft_link *link = new_lazy_link(session);
  for (char name[] = "a.o"; objects->size; objects++, name[0]++)
    graft_link_add(link, name, objects->bytes, objects->size, 0);
  return must_finish(link);
}

#define LOAD_LAZILY(session, ...) load_lazily(session, (struct file[]){__VA_ARGS__, {0}})

#define NOTES(name)                                                                                \
  "void note(const char *);"                                                                       \
  "__attribute__((constructor)) static void up(void) { note(\"+" name "\"); }"                     \
  "__attribute__((destructor)) static void down(void) { note(\"-" name "\"); }"

static void each_object_is_linked_at_its_first_call(void **state) {
  graft_module *module = LOAD_LAZILY(
      *state,
      compile_c(
          NOTES("a") "int b(void); int a(void) { return 1; } int via(void) { return b() + 1; }"),
      compile_c(NOTES("b") "int a(void); __attribute__((visibility(\"hidden\"))) int b(void) { "
                           "return a() + 1; }"),
      compile_c(NOTES("c") "int absent(void); int c(void) { return absent(); }"));
  assert_non_null(graft_lookup(module, "c"));
  assert_null(graft_lookup(module, "b"));
  assert_string_equal(events, "");
  assert_int_equal(call(module, "a"), 1);
  assert_string_equal(events, "+a");
  assert_int_equal(call(module, "via"), 3);
  assert_true(graft_unload(module, NULL));
  assert_string_equal(events, "+a+b-b-a");
}

static int forty(void) {
  return 40;
}

static void a_failed_link_is_reported_and_tried_again(void **state) {
  graft_module *module =
      LOAD_LAZILY(*state, compile_c("int absent(void); int f(void) { return absent() + 2; }"));
  assert_int_equal(call(module, "f"), -1);
  assert_non_null(strstr(events, "f: "));
  assert_non_null(strstr(events, "'absent'"));
  graft_error *error;
  graft_lazy_link_now(module, "f", &error);
  assert_error(error, GRAFT_ERROR_UNDEFINED, "'absent'");
  graft_define(*state, "absent", forty, NULL);
  assert_int_equal(call(module, "f"), 42);
}

static void variables_exist_once(void **state) {
  graft_module *module =
      LOAD_LAZILY(*state,
                  compile_c(NOTES("a") "extern int shared; extern _Thread_local int own;"
                                       "int bump(void) { return ++shared + ++own; }"),
                  compile_c(NOTES("b") "int shared = 10; _Thread_local int own = 100;"),
                  compile_c("extern int shared; extern _Thread_local int own; int get(void) { "
                            "return shared + own; }"),
                  compile_c(NOTES("d") "int late = 7; _Thread_local int late_own = 20;"));
  assert_int_equal(call(module, "bump"), 112);
  assert_string_equal(events, "+a+b");
  assert_int_equal(call(module, "get"), 112);
  assert_int_equal(*(int *)must_lookup(module, "shared"), 11);
  assert_int_equal(*(int *)must_lookup(module, "own"), 101);

  graft_module *user = must_load(*state, "user.o",
                                 compile_c("extern int late; extern _Thread_local int late_own; "
                                           "int f(void) { return ++late + late_own; }"));
  assert_string_equal(events, "+a+b+d");
  assert_int_equal(call(user, "f"), 28);
  assert_int_equal(*(int *)must_lookup(module, "late"), 8);
  graft_error *error;
  graft_unload(module, &error);
  assert_error(error, GRAFT_ERROR_IN_USE, "user.o");
}

#define INLINES                                                                                    \
  "inline int count = 0; inline int &next() { static int n; return ++n; }"                         \
  "struct Problem { int code; virtual ~Problem() {} };"

static void cxx_shares_inlines_and_throws(void **state) {
  const char *compiler = "g++ -std=c++17 -O0 -fPIC -x c++";
  struct file thrower = compile(
      compiler, INLINES "void raise_one() { Problem p; p.code = ++count + next(); throw p; }");
  struct file catcher = compile(
      compiler, INLINES "void raise_one(); extern \"C\" int f() { count++; next();"
                        "try { raise_one(); } catch (Problem &p) { return p.code; } return 0; }");
  graft_link *link = new_lazy_link(*state);
  graft_link_add(link, "thrower.o", thrower.bytes, thrower.size, 0);
  graft_link_add(link, "catcher.o", catcher.bytes, catcher.size, 0);
  graft_link_add_library(link, "libstdc++.so.6", 0);
  graft_module *module = must_finish(link);
  assert_int_equal(call(module, "f"), 4);
  assert_string_equal(events, "");
}

static void a_function_has_one_address(void **state) {
  graft_module *module = LOAD_LAZILY(
      *state,
      compile("gcc -O2 -fPIE -x c",
              "int f(void) { return 1; } void *in_data = f; void *in_code(void) { return f; }"),
      compile_c("int f(void); void *elsewhere(void) { return f; }"));
  void *address = must_lookup(module, "f");
  assert_ptr_equal(((void *(*)(void))must_lookup(module, "in_code"))(), address);
  assert_ptr_equal(((void *(*)(void))must_lookup(module, "elsewhere"))(), address);
  assert_ptr_equal(*(void **)must_lookup(module, "in_data"), address);
}

static void strong_definitions_win_in_any_order(void **state) {
  const char *compiler = "gcc -O2 -fPIC -fcommon -x c";
  graft_module *module = LOAD_LAZILY(
      *state,
      compile(compiler,
              "__attribute__((weak)) int f(void) { return 1; } __attribute__((weak)) int v = 10;"
              "int common; int sum(void) { return f() + v + common; }"),
      compile(compiler, "int f(void) { return 2; }"),
      compile(compiler, "int v = 20, common = 300;"));
  assert_int_equal(call(module, "sum"), 322);
}

static void lazy_modules_may_need_each_other(void **state) {
  graft_module *first = LOAD_LAZILY(
      *state, compile_c(NOTES("a") "int odd(int); int even(int n) { return n ? odd(n - 1) : 1; }"));
  LOAD_LAZILY(*state, compile_c(NOTES(
                          "b") "int even(int); int odd(int n) { return n ? even(n - 1) : 0; }"));
  assert_int_equal(((int (*)(int))must_lookup(first, "even"))(10), 1);
  assert_true(graft_unload_with_dependants(first, NULL));
  assert_string_equal(events, "+a+b-b-a");
  graft_session_stats stats = {.size = sizeof stats};
  graft_session_get_stats(*state, &stats);
  assert_int_equal(stats.module_bytes, 0);
}

static void a_cycle_of_variables_between_modules_is_refused(void **state) {
  graft_module *first = LOAD_LAZILY(*state, compile_c("extern void *b; void *a = &b;"));
  LOAD_LAZILY(*state, compile_c("extern void *a; void *b = &a;"));
  graft_error *error;
  graft_lazy_link_now(first, "a", &error);
  assert_error(error, GRAFT_ERROR_IN_USE, "in one lazy link");
}

static void constructors_and_destructors_may_make_first_calls(void **state) {
  graft_module *module = LOAD_LAZILY(
      *state,
      compile_c("int early(void), late(void); static int seen; int f(void) { return seen + 1; }"
                "__attribute__((constructor)) static void up(void) { seen = early(); }"
                "__attribute__((destructor)) static void down(void) { late(); }"),
      compile_c("int f(void); int early(void) { return 10 * f(); }"),
      compile_c(NOTES("c") "int late(void) { return 0; }"));
  assert_int_equal(call(module, "f"), 11);
  assert_true(graft_unload(module, NULL));
  assert_string_equal(events, "+c-c");
}

static void *call_f(void *module) {
  return (void *)(intptr_t)((int (*)(void))graft_lookup(module, "f"))();
}

static void threads_wait_for_the_constructors(void **state) {
  graft_module *module = LOAD_LAZILY(
      *state,
      compile_c(NOTES(
          "a") "int usleep(unsigned); static volatile int ready;"
               "__attribute__((constructor)) static void slow(void) { usleep(20000); ready = 1; }"
               "int f(void) { return ready; }"));
  pthread_t threads[6];
  for (size_t i = 0; i < 6; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, call_f, module), 0);
  for (size_t i = 0; i < 6; i++) {
    void *answer;
    pthread_join(threads[i], &answer);
    assert_int_equal((intptr_t)answer, 1);
  }
  assert_string_equal(events, "+a");
}

static void mistakes_are_named(void **state) {
  struct file object = compile_c("int f(void) { return 1; }");
  graft_error *error;
  graft_link *link = new_lazy_link(*state);
  graft_link_add(link, "a.o", object.bytes, object.size, 0);
  graft_link_add(link, "b.o", object.bytes, object.size, 0);
  graft_link_finish(link, &error);
  assert_error(error, GRAFT_ERROR_DUPLICATE, "'f' is defined in both a.o and b.o");

  link = new_lazy_link(*state);
  graft_link_add(link, "cut.o", object.bytes, 100, 0);
  graft_link_finish(link, &error);
  assert_error(error, GRAFT_ERROR_MALFORMED, "cut.o");

  link = new_lazy_link(*state);
  graft_link_add_root(link, "f");
  graft_link_finish(link, &error);
  assert_error(error, GRAFT_ERROR_USAGE, "a lazy link cannot have an entry, roots");

  link = graft_link_new(*state, NULL, NULL);
  graft_link_make_lazy(link, NULL);
  graft_link_finish(link, &error);
  assert_error(error, GRAFT_ERROR_USAGE, "on_failure");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_SESSION(each_object_is_linked_at_its_first_call),
      IN_SESSION(a_failed_link_is_reported_and_tried_again),
      IN_SESSION(variables_exist_once),
      IN_SESSION(cxx_shares_inlines_and_throws),
      IN_SESSION(a_function_has_one_address),
      IN_SESSION(strong_definitions_win_in_any_order),
      IN_SESSION(lazy_modules_may_need_each_other),
      IN_SESSION(a_cycle_of_variables_between_modules_is_refused),
      IN_SESSION(constructors_and_destructors_may_make_first_calls),
      IN_SESSION(threads_wait_for_the_constructors),
      IN_SESSION(mistakes_are_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
