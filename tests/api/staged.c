/* Links that pause, and the cycles of modules that they make. */
#include "support/host.h"

#include <graft/staged.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static graft_session *session;
static char notes[256];
static struct file even, odd, user;

/* Linked code uses these. */
_Thread_local long host_thread_local = 7;
void note(const char *text) {
  snprintf(notes + strlen(notes), sizeof notes - strlen(notes), "%s ", text);
}

/* Each half of the cycle calls the other from its constructor and from its destructor. */
static struct file half_of_cycle(const char *name, const char *other, int at_zero) {
  char source[640];
  snprintf(source, sizeof source,
           "void note(const char *); int %2$s(int);\n"
           "int %1$s(int n) { return n ? %2$s(n - 1) : %3$d; }\n"
           "long check(void) { return %1$s(10); }\n"
           "__attribute__((constructor)) static void a(void) { %2$s(3); note(\"+%1$s\"); }\n"
           "__attribute__((destructor)) static void z(void) { %2$s(3); note(\"-%1$s\"); }",
           name, other, at_zero);
  return compile_c(source);
}

static int compile_objects(void **state) {
  (void)state;
  even = half_of_cycle("even", "odd", 1);
  odd = half_of_cycle("odd", "even", 0);
  user = compile_c("long late(void); long check(void) { return late() + 1; }");
  return 0;
}

static int open_session(void **state) {
  (void)state;
  session = must_open((graft_session_options){0});
  notes[0] = '\0';
  return 0;
}

static int close_session(void **state) {
  (void)state;
  graft_session_free(session);
  return 0;
}

static graft_link *start_link(const char *name, struct file object, uint64_t flags) {
  graft_link_options options = {.size = sizeof options, .flags = flags};
  graft_link *link = graft_link_new(session, &options, NULL);
  graft_link_add(link, name, object.bytes, object.size, 0);
  return link;
}

static graft_link *placed(const char *name, struct file object, uint64_t flags) {
  graft_link *link = start_link(name, object, flags);
  assert_true(graft_link_place(link));
  return link;
}

static graft_link_symbol definition(graft_link *link, const char *name) {
  graft_link_symbol symbol = {.size = sizeof symbol};
  assert_true(graft_link_find_definition(link, name, &symbol));
  return symbol;
}

static void bind_between(graft_link *link, const char *name, graft_link *provider) {
  assert_true(graft_link_bind(link, name, (void *)(uintptr_t)definition(provider, name).address));
}

static void assert_fails(graft_link *link, graft_error_kind kind, const char *text) {
  graft_error *error;
  assert_null(graft_link_finish(link, &error));
  assert_error(error, kind, text);
}

static void assert_all_freed(void) {
  assert_int_equal(stats_of(session).modules, 0);
  assert_int_equal(stats_of(session).module_bytes, 0);
}

static long forty_one(void) {
  return 41;
}

/* Gives "name:FLAGS ..." for a list, where W is weak, H is hidden and @ has an address. */
static const char *list(graft_link *link, bool (*get)(graft_link *, size_t, graft_link_symbol *)) {
  static char text[256];
  graft_link_symbol symbol = {.size = sizeof symbol};
  size_t used = 0;
  for (size_t i = 0; get(link, i, &symbol); i++)
    used += (size_t)snprintf(text + used, sizeof text - used, "%s:%s%s%s ", symbol.name,
                             symbol.flags & GRAFT_SYMBOL_WEAK ? "W" : "",
                             symbol.flags & GRAFT_SYMBOL_HIDDEN ? "H" : "",
                             symbol.has_address ? "@" : "");
  return text;
}

static void lists_definitions_and_imports(void **state) {
  (void)state;
  graft_link *link = start_link(
      "a.o",
      assemble(".globl f, h; .weak w, maybe; .hidden h; .comm c, 8; .data\n"
               "f: h: w: local: .quad late, strlen, maybe, __tls_get_addr, __init_array_start"),
      0);
  assert_true(graft_link_read(link));
  assert_string_equal(list(link, graft_link_get_definition), "f: h:H w:W c:W ");
  assert_string_equal(list(link, graft_link_get_import), "maybe:W late: strlen: ");
  assert_true(graft_link_place(link));
  assert_string_equal(list(link, graft_link_get_definition), "f:@ h:H@ w:W@ c:W@ ");
  assert_string_equal(list(link, graft_link_get_import), "maybe:W late: strlen:@ ");
  uint64_t address = definition(link, "f").address;
  assert_true(graft_link_bind(link, "late", notes));
  void **words = (void **)must_lookup(must_finish(link), "f");
  assert_ptr_equal(words, address);
  assert_ptr_equal(words[0], notes);
  assert_null(words[2]);
}

static void unbound_import_fails_as_in_any_link(void **state) {
  (void)state;
  graft_error *expected;
  assert_null(try_link(session, "user.o", user, 0, &expected));
  assert_fails(placed("user.o", user, 0), GRAFT_ERROR_UNDEFINED, graft_error_message(expected));
  graft_error_free(expected);
  assert_all_freed();
}

static void finishing_looks_in_the_session_again(void **state) {
  (void)state;
  graft_link *link = placed("user.o", user, 0);
  graft_module *late = must_publish(session, "late.o", compile_c("long late(void) { return 4; }"));
  assert_int_equal(call_long(must_finish(link), "check"), 5);
  assert_false(graft_unload(late, NULL));
}

static void deferring_overrides_the_process_and_own_definitions(void **state) {
  (void)state;
  graft_link *link =
      start_link("a.o",
                 compile_c("long getpid(void); __attribute__((weak)) long own(void) { return 0; }\n"
                           "long check(void) { return getpid() + own(); }"),
                 0);
  assert_true(graft_link_read(link) && graft_link_defer(link, "getpid") &&
              graft_link_defer(link, "own") && graft_link_place(link));
  assert_true(graft_link_bind(link, "getpid", forty_one) &&
              graft_link_bind(link, "own", forty_one));
  assert_int_equal(call_long(must_finish(link), "check"), 82);
}

static void early_binding_decides_the_place(void **state) {
  (void)state;
  static long value = 9;
  struct file object = compile_c(
      "extern long v __attribute__((visibility(\"hidden\"))); long check(void) { return v; }");
  graft_link *link = start_link("a.o", object, 0);
  assert_true(graft_link_read(link) && graft_link_bind(link, "v", &value));
  assert_int_equal(call_long(must_finish(link), "check"), 9);

  link = placed("a.o", object, 0);
  assert_true(graft_link_bind(link, "v",
                              (void *)(uintptr_t)(definition(link, "check").address ^ 1ULL << 40)));
  assert_fails(link, GRAFT_ERROR_OUT_OF_REACH, "cannot reach 'v'");
}

static void misuse_is_refused(void **state) {
  (void)state;
  graft_link *link = start_link("user.o", user, 0);
  assert_false(graft_link_bind(link, "late", notes));
  assert_fails(link, GRAFT_ERROR_USAGE, "paused");
  link = placed("user.o", user, 0);
  assert_false(graft_link_bind(link, "check", notes));
  assert_fails(link, GRAFT_ERROR_USAGE, "'check' is not an unbound import");
  link = placed("user.o", user, 0);
  assert_false(graft_link_add(link, "more.o", odd.bytes, odd.size, 0));
  assert_fails(link, GRAFT_ERROR_USAGE, "not running");
  link = start_link("user.o", user, GRAFT_LINK_RELOADABLE);
  assert_false(graft_link_read(link));
  assert_fails(link, GRAFT_ERROR_UNSUPPORTED, "hot reload cannot pause");
  assert_all_freed();
}

static void link_cycle(graft_module **first, graft_module **second) {
  graft_link *a = placed("even.o", even, GRAFT_LINK_DEFER_START);
  graft_link *b = placed("odd.o", odd, GRAFT_LINK_DEFER_START);
  bind_between(a, "odd", b);
  bind_between(b, "even", a);
  *first = must_finish(a);
  graft_error *error;
  assert_false(graft_start(*first, 0, NULL, &error));
  assert_error(error, GRAFT_ERROR_IN_USE, "it needs odd.o, which is still being linked");
  *second = must_finish(b);
  assert_true(graft_start(*first, 0, NULL, NULL) && graft_start(*second, 0, NULL, NULL));
  assert_int_equal(call_long(*first, "check"), 1);
  assert_int_equal(call_long(*second, "check"), 0);
}

static void cycle_is_unloaded_whole(void **state) {
  (void)state;
  graft_module *first, *second;
  link_cycle(&first, &second);
  graft_error *error;
  assert_false(graft_unload(second, &error));
  assert_error(error, GRAFT_ERROR_IN_USE, "used by even.o");
  assert_true(graft_unload_with_dependants(first, NULL));
  assert_string_equal(notes, "+even +odd -odd -even ");
  assert_all_freed();
}

static void cycle_ends_with_its_session(void **state) {
  (void)state;
  struct ledger ledger = {0};
  graft_session_free(session);
  session = must_open(options_with(&ledger));
  graft_module *first, *second;
  link_cycle(&first, &second);
  graft_session_free(session);
  session = NULL;
  assert_string_equal(notes, "+even +odd -odd -even ");
  assert_int_equal(ledger.bytes, 0);
}

static void cycle_goes_with_its_last_user(void **state) {
  (void)state;
  graft_module *first, *second;
  link_cycle(&first, &second);
  graft_link *link = placed("user.o", user, 0);
  assert_true(graft_link_bind(link, "late", must_lookup(first, "check")));
  graft_module *last = must_finish(link);
  assert_true(graft_unload_when_unused(first, NULL) && graft_unload_when_unused(second, NULL));
  assert_int_equal(call_long(last, "check"), 2);
  assert_string_equal(notes, "+even +odd ");
  must_unload(last);
  assert_string_equal(notes, "+even +odd -odd -even ");
  assert_all_freed();
}

static void cancelling_half_a_cycle_leaks_nothing(void **state) {
  (void)state;
  for (int finishes_first = 0; finishes_first < 2; finishes_first++) {
    graft_link *a = placed("even.o", even, GRAFT_LINK_DEFER_START);
    graft_link *b = placed("odd.o", odd, GRAFT_LINK_DEFER_START);
    bind_between(a, "odd", b);
    bind_between(b, "even", a);
    graft_module *module = finishes_first ? must_finish(a) : NULL;
    graft_link_cancel(b);
    graft_error *error;
    assert_false(module ? graft_start(module, 0, NULL, &error) : !!graft_link_finish(a, &error));
    assert_error(error, GRAFT_ERROR_UNDEFINED, "needs odd.o, whose link failed or was cancelled");
    must_unload(module);
    assert_string_equal(notes, "");
    assert_all_freed();
  }
}

static void bind_thread_local_between(graft_link *link, const char *name, graft_link *provider) {
  graft_link_symbol symbol = definition(provider, name);
  assert_true(graft_link_bind_thread_local(link, name, symbol.module, symbol.address));
}

static void *check_in_thread(void *module) {
  return (void *)call_long(module, "check");
}

static void cycle_shares_thread_locals(void **state) {
  (void)state;
  static const char *const compilers[] = {"gcc -O2 -fPIC -x c",
                                          "gcc -O2 -fPIC -ftls-model=initial-exec -x c"};
  for (size_t i = 0; i < 2; i++) {
    graft_link *a =
        placed("a.o",
               compile(compilers[i], "_Thread_local long a = 1; extern _Thread_local long b;\n"
                                     "long check(void) { return ++a * 10 + ++b; }"),
               0);
    graft_link *b = start_link(
        "b.o",
        compile(compilers[i],
                "_Thread_local long b = 2; extern _Thread_local long a, host_thread_local;\n"
                "long check(void) { return host_thread_local * 100 + a * 10 + b; }"),
        0);
    assert_true(graft_link_read(b) &&
                graft_link_bind_thread_local(b, "host_thread_local", NULL, 0) &&
                graft_link_place(b));
    bind_thread_local_between(a, "b", b);
    bind_thread_local_between(b, "a", a);
    graft_module *first = must_finish(a), *second = must_finish(b);
    assert_int_equal(call_long(first, "check"), 23);
    assert_int_equal(call_long(second, "check"), 723);
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, check_in_thread, second);
    pthread_join(thread, &result);
    assert_int_equal(result, 712);
    assert_true(graft_unload_with_dependants(second, NULL));
    assert_all_freed();
  }
}

static pthread_barrier_t barrier;

static void *owe_a_destructor(void *module) {
  call_long(module, "check");
  pthread_barrier_wait(&barrier);
  pthread_barrier_wait(&barrier);
  return NULL;
}

static void cycle_waits_for_thread_destructors(void **state) {
  (void)state;
  graft_link *a = placed("a.o",
                         compile("g++ -O2 -fPIC -fno-exceptions -x c++",
                                 "extern \"C\" { void note(const char *); const char *word();\n"
                                 "struct S { ~S() { note(word()); } long v; }; thread_local S s;\n"
                                 "long late() { return s.v; } }"),
                         0);
  graft_link *b = placed("b.o",
                         compile_c("long late(void); long check(void) { return late(); }\n"
                                   "const char *word(void) { return \"alive\"; }"),
                         0);
  bind_between(a, "word", b);
  bind_between(b, "late", a);
  must_finish(a);
  graft_module *module = must_finish(b);
  pthread_t thread;
  pthread_barrier_init(&barrier, NULL, 2);
  pthread_create(&thread, NULL, owe_a_destructor, module);
  pthread_barrier_wait(&barrier);
  assert_true(graft_unload_with_dependants(module, NULL));
  assert_int_not_equal(stats_of(session).module_bytes, 0);
  pthread_barrier_wait(&barrier);
  pthread_join(thread, NULL);
  assert_string_equal(notes, "alive ");
  assert_all_freed();
}

struct binding {
  graft_link *link;
  char name[2];
};

static void *bind_in_thread(void *context) {
  const struct binding *binding = context;
  graft_link_bind(binding->link, binding->name, forty_one);
  return NULL;
}

static void threads_bind_at_once(void **state) {
  (void)state;
  graft_link *link = placed("a.o",
                            compile_c("long a(void), b(void), c(void);\n"
                                      "long check(void) { return a() + b() + c(); }"),
                            0);
  struct binding bindings[] = {{link, "a"}, {link, "b"}, {link, "c"}};
  pthread_t threads[3];
  for (size_t i = 0; i < 3; i++)
    pthread_create(&threads[i], NULL, bind_in_thread, &bindings[i]);
  for (size_t i = 0; i < 3; i++)
    pthread_join(threads[i], NULL);
  assert_int_equal(call_long(must_finish(link), "check"), 123);
}

static void only_the_parent_finishes_after_a_fork(void **state) {
  (void)state;
  graft_link *link = placed("user.o", user, 0);
  assert_true(graft_link_bind(link, "late", forty_one));
  pid_t child = fork_for_test();
  if (!child) {
    assert_fails(link, GRAFT_ERROR_USAGE, "only the parent");
    _exit(0);
  }
  wait_for_child(child);
  assert_int_equal(call_long(must_finish(link), "check"), 42);
}

static void any_allocation_may_fail(void **state) {
  (void)state;
  graft_session_free(session);
  for (size_t failing = 1, calls = 1; failing <= calls; failing++) {
    struct ledger ledger = {.failing_call = failing};
    graft_session_options options = options_with(&ledger);
    options.size = sizeof options;
    session = graft_session_new(&options, NULL);
    graft_link *links[] = {start_link("even.o", even, GRAFT_LINK_DEFER_START),
                           start_link("odd.o", odd, GRAFT_LINK_DEFER_START)};
    const char *names[] = {"even", "odd"};
    graft_link_place(links[0]);
    graft_link_place(links[1]);
    graft_link_symbol symbol = {.size = sizeof symbol};
    for (size_t i = 0; i < 2; i++)
      if (graft_link_find_definition(links[i], names[i], &symbol))
        graft_link_bind(links[1 - i], names[i], (void *)(uintptr_t)symbol.address);
    graft_link_finish(links[0], NULL);
    graft_link_finish(links[1], NULL);
    graft_session_free(session);
    assert_int_equal(ledger.bytes, 0);
    calls = ledger.calls > calls ? ledger.calls : calls + (failing < 3);
  }
  session = NULL;
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, open_session, close_session)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(lists_definitions_and_imports),
      TEST(unbound_import_fails_as_in_any_link),
      TEST(finishing_looks_in_the_session_again),
      TEST(deferring_overrides_the_process_and_own_definitions),
      TEST(early_binding_decides_the_place),
      TEST(misuse_is_refused),
      TEST(cycle_is_unloaded_whole),
      TEST(cycle_ends_with_its_session),
      TEST(cycle_goes_with_its_last_user),
      TEST(cancelling_half_a_cycle_leaks_nothing),
      TEST(cycle_shares_thread_locals),
      TEST(cycle_waits_for_thread_destructors),
      TEST(threads_bind_at_once),
      TEST(only_the_parent_finishes_after_a_fork),
      TEST(any_allocation_may_fail),
  };
  return cmocka_run_group_tests(tests, compile_objects, NULL);
}
