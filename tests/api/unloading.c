/* Dependants, destructors, and callbacks that call back into the session. */
#include "support/host.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CXX "g++ -O2 -fPIC -fno-exceptions -x c++"

static graft_session *session;
static char notes[256];
static struct file base, user, hooked, plain;

/* Linked code uses these. */
void (*on_start)(void), (*on_end)(void);
void note(const char *text) {
  snprintf(notes + strlen(notes), sizeof notes - strlen(notes), "%s ", text);
}

/* Its destructor notes NAME. */
static struct file noting(const char *name, const char *code) {
  char source[512];
  snprintf(source, sizeof source,
           "void note(const char *); %s\n"
           "__attribute__((destructor)) static void end(void) { note(\"%s\"); }",
           code, name);
  return compile_c(source);
}

static int compile_objects(void **state) {
  (void)state;
  base = noting("base", "long base(void) { return 1; }");
  user = noting("user", "long base(void); long user(void) { return base() + 10; }");
  plain = compile_c("long plain(void) { return 5; }");
  hooked =
      compile_c("extern void (*on_start)(void), (*on_end)(void);\n"
                "long base(void) __attribute__((weak)); void *used = base;\n"
                "__attribute__((constructor)) static void a(void) { if (on_start) on_start(); }\n"
                "__attribute__((destructor)) static void z(void) { if (on_end) on_end(); }");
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
  on_start = on_end = NULL;
  return 0;
}

static void assert_in_use(graft_module *module, const char *text) {
  graft_error *error;
  assert_false(graft_unload(module, &error));
  assert_error(error, GRAFT_ERROR_IN_USE, text);
}

static void dependants_are_named(void **state) {
  (void)state;
  graft_module *provider = must_publish(session, "base.o", base);
  graft_module *first = must_load(session, "first.o", user);
  graft_module *second = must_load(session, "second.o", user);
  assert_in_use(provider, "cannot unload base.o: it is used by second.o, first.o\n");
  assert_int_equal(call_long(first, "user"), 11);
  must_unload(first);
  assert_in_use(provider, "it is used by second.o\n");
  must_unload(second);
  must_unload(provider);
  assert_string_equal(notes, "user user base ");

  graft_error *error;
  assert_null(try_link(session, "late.o", user, 0, &error));
  assert_error(error, GRAFT_ERROR_UNDEFINED, "base");
}

static void a_crowd_of_dependants_is_counted(void **state) {
  (void)state;
  graft_module *provider = must_publish(session, "base.o", base);
  for (int i = 0; i < 25; i++)
    must_load(session, "user.o", user);
  assert_in_use(provider, "user.o and 5 more");
}

static void dependants_unload_newest_first(void **state) {
  (void)state;
  graft_module *provider = must_publish(session, "base.o", base);
  must_publish(session, "user.o", user);
  graft_module *bystander = must_load(session, "plain.o", plain);
  must_load(session, "far.o", noting("far", "long user(void); void *far = user;"));
  must_load(session, "both.o", noting("both", "long user(), base(); void *both[] = {user, base};"));
  must_load(session, "near.o", noting("near", "long base(void); void *near = base;"));
  assert_true(graft_unload_with_dependants(provider, NULL));
  assert_string_equal(notes, "near both far user base ");
  assert_int_equal(stats_of(session).modules, 1);
  assert_int_equal(call_long(bystander, "plain"), 5);
}

/* Each link of the chain gets the one before it from graft_define. */
static void a_long_chain_unloads(void **state) {
  (void)state;
  struct file next = compile_c("long before(void); long next(void) { return before(); }");
  graft_module *first = must_load(session, "plain.o", plain);
  void *newest = must_lookup(first, "plain");
  for (int i = 0; i < 20000; i++) {
    assert_true(graft_define(session, "before", newest, NULL));
    newest = must_lookup(must_load(session, "next.o", next), "next");
  }
  assert_int_equal(((long (*)(void))newest)(), 5);
  assert_in_use(first, "it is used by next.o\n");
  assert_true(graft_unload_with_dependants(first, NULL));
  assert_int_equal(stats_of(session).module_bytes, 0);
}

static void a_definition_lapses_with_its_module(void **state) {
  (void)state;
  graft_module *provider = must_load(session, "base.o", base);
  assert_true(graft_define(session, "base", must_lookup(provider, "base"), NULL));
  must_unload(provider);
  must_load(session, "in-its-place.o", plain);
  graft_error *error;
  assert_null(try_link(session, "user.o", user, 0, &error));
  assert_error(error, GRAFT_ERROR_UNDEFINED, "base");
}

static void the_next_publisher_takes_over(void **state) {
  (void)state;
  graft_module *first = must_publish(session, "first.o", base);
  must_publish(session, "second.o", compile_c("long base(void) { return 2; }"));
  assert_int_equal(call_long(must_load(session, "user.o", user), "user"), 11);
  assert_true(graft_unload_with_dependants(first, NULL));
  assert_int_equal(call_long(must_load(session, "user.o", user), "user"), 12);
}

static void handlers_run_once_in_native_order(void **state) {
  (void)state;
  struct file object = compile(
      CXX, "extern \"C\" { void note(const char *); int atexit(void (*)()); }\n"
           "struct Noted { const char *text; ~Noted() { note(text); } };\n"
           "Noted first{\"first\"};\n"
           "int handler = atexit([] { note(\"atexit\"); atexit([] { note(\"nested\"); }); });\n"
           "Noted second{\"second\"};\n"
           "__attribute__((destructor)) static void end() { note(\"fini\"); }");
  graft_module *module = must_load(session, "one.o", object);
  must_load(session, "two.o", object);
  must_unload(module);
  assert_string_equal(notes, "second atexit nested first fini ");
  notes[0] = '\0';
  graft_session_free(session);
  session = NULL;
  assert_string_equal(notes, "second atexit nested first fini ");
}

/* glibc would never use an older module's slot again while a newer one is loaded. */
static void handlers_leave_nothing_behind(void **state) {
  (void)state;
  if (IS_SANITIZED)
    skip();
  graft_module *older = NULL;
  size_t settled = 0;
  for (int i = 0; i < 6000; i++) {
    graft_module *newer = must_load(session, "hooked.o", hooked);
    must_unload(older);
    older = newer;
    if (i == 2000)
      settled = malloc_bytes();
  }
  assert_true(malloc_bytes() < settled + 4096);
}

static void do_nothing(void) {
}

/* The module passes its __dso_handle to graft's dlsym, and also to the C library. */
static void a_fork_handler_goes_with_its_module(void **state) {
  (void)state;
  graft_module *module = must_load(
      session, "forks.o",
      compile_c(
          "#include <dlfcn.h>\n#include <pthread.h>\nvoid note(const char *);\n"
          "static void before(void) { note(\"fork\"); }\n"
          "long watch(void) { return !dlsym(0, \"puts\") || pthread_atfork(before, 0, 0); }"));
  assert_int_equal(call_long(module, "watch"), 0);
  run_in_child(do_nothing);
  must_unload(module);
  run_in_child(do_nothing);
  assert_string_equal(notes, "fork ");
}

static graft_module *inner;

static void load_inner(void) {
  inner = must_load(session, "inner.o", base);
}

static void unload_inner(void) {
  must_unload(inner);
}

static void constructors_and_destructors_call_back(void **state) {
  (void)state;
  on_start = load_inner;
  on_end = unload_inner;
  graft_module *outer = must_load(session, "outer.o", hooked);
  assert_int_equal(call_long(inner, "base"), 1);
  must_unload(outer);
  assert_int_equal(stats_of(session).modules, 0);
  assert_string_equal(notes, "base ");
}

static void a_destructor_unloads_what_closing_already_has(void **state) {
  (void)state;
  struct ledger ledger = {0};
  graft_session_free(session);
  session = must_open(options_with(&ledger));
  on_start = load_inner;
  on_end = unload_inner;
  must_load(session, "outer.o", hooked);
  graft_session_free(session);
  session = NULL;
  assert_string_equal(notes, "base ");
  assert_int_equal(ledger.bytes, 0);
}

static void try_to_unload_provider(void) {
  graft_error *error;
  assert_in_use(inner, "starting.o (a link in progress)");
  assert_false(graft_unload_with_dependants(inner, &error));
  assert_error(error, GRAFT_ERROR_IN_USE, "it is used by starting.o, which is still being linked");
  note("refused");
}

static void a_starting_module_stays(void **state) {
  (void)state;
  inner = must_publish(session, "base.o", base);
  on_start = try_to_unload_provider;
  must_load(session, "starting.o", hooked);
  assert_true(graft_unload_with_dependants(inner, NULL));
  assert_string_equal(notes, "refused base ");
}

static void *load_on_demand(void *context, const char *symbol) {
  (void)context;
  if (strcmp(symbol, "base") != 0)
    return NULL;
  load_inner();
  return must_lookup(inner, symbol);
}

static void a_resolver_loads_a_provider(void **state) {
  (void)state;
  graft_session_free(session);
  session = must_open((graft_session_options){.resolver = load_on_demand});
  assert_int_equal(call_long(must_load(session, "user.o", user), "user"), 11);
  assert_in_use(inner, "it is used by user.o");
}

static sem_t has_touched, may_exit;

static void *touch_and_wait(void *module) {
  call_long(module, "touch");
  sem_post(&has_touched);
  sem_wait(&may_exit);
  return NULL;
}

static void a_thread_keeps_a_module_and_its_provider(void **state) {
  (void)state;
  must_publish(session, "base.o", base);
  graft_module *module = must_load(
      session, "local.o",
      compile(CXX, "extern \"C\" { void note(const char *); long base(); }\n"
                   "struct Local { long n; ~Local() { note(base() == 1 ? \"local\" : \"?\"); } };\n"
                   "extern \"C\" long touch() { thread_local Local local; return ++local.n; }\n"
                   "struct Static { ~Static() { note(\"static\"); } } object;"));
  pthread_t thread;
  sem_init(&has_touched, 0, 0);
  sem_init(&may_exit, 0, 0);
  assert_int_equal(pthread_create(&thread, NULL, touch_and_wait, module), 0);
  sem_wait(&has_touched);
  must_unload(module);
  graft_session_free(session);
  session = NULL;
  assert_string_equal(notes, "");
  sem_post(&may_exit);
  pthread_join(thread, NULL);
  assert_string_equal(notes, "local static base ");
}

/* Links that overlap move their thread on to another shard of the session's modules. */
static void overlap_two_links(void) {
  graft_link *first = graft_link_new(session, NULL, NULL);
  graft_link *second = graft_link_new(session, NULL, NULL);
  graft_link_cancel(first);
  graft_link_cancel(second);
}

static void closing_unloads_newest_first_across_shards(void **state) {
  (void)state;
  graft_module *modules[7];
  for (size_t i = 0; i < sizeof modules / sizeof *modules; i++) {
    modules[i] = must_load(session, "noted.o", noting((char[]){(char)('a' + i), '\0'}, ""));
    overlap_two_links();
  }
  must_unload(modules[2]);
  assert_int_equal(stats_of(session).modules, 6);
  graft_session_free(session);
  session = NULL;
  assert_string_equal(notes, "c g f e d b a ");
}

static size_t live_allocations;

static void *allocate_counted(void *context, size_t size) {
  (void)context;
  live_allocations++;
  return malloc(size);
}

/* It spoils the bytes, so that using them again shows. */
static void release_counted(void *context, void *memory, size_t size) {
  (void)context;
  live_allocations--;
  for (size_t i = 0; i < size; i++)
    ((volatile char *)memory)[i] = 1;
  free(memory);
}

static void close_from_destructor(void) {
  on_end = NULL;
  graft_session_free(session);
  for (int i = 0; i < 5; i++) {
    must_unload(must_load(session, "base.o", base));
    overlap_two_links();
  }
}

static void a_closed_session_lasts_until_its_last_destructor_ends(void **state) {
  (void)state;
  graft_session_free(session);
  session =
      must_open((graft_session_options){.allocate = allocate_counted, .release = release_counted});
  on_start = NULL;
  graft_module *module = must_load(session, "hooked.o", hooked);
  on_end = close_from_destructor;
  must_unload(module);
  session = NULL;
  assert_string_equal(notes, "base base base base base ");
  assert_int_equal(live_allocations, 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_session, close_session)

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(dependants_are_named),
      TEST(a_crowd_of_dependants_is_counted),
      TEST(dependants_unload_newest_first),
      TEST(a_long_chain_unloads),
      TEST(a_definition_lapses_with_its_module),
      TEST(the_next_publisher_takes_over),
      TEST(handlers_run_once_in_native_order),
      TEST(handlers_leave_nothing_behind),
      TEST(a_fork_handler_goes_with_its_module),
      TEST(constructors_and_destructors_call_back),
      TEST(a_destructor_unloads_what_closing_already_has),
      TEST(a_starting_module_stays),
      TEST(a_resolver_loads_a_provider),
      TEST(a_thread_keeps_a_module_and_its_provider),
      TEST(closing_unloads_newest_first_across_shards),
      TEST(a_closed_session_lasts_until_its_last_destructor_ends),
  };
  return cmocka_run_group_tests(tests, compile_objects, NULL);
}
