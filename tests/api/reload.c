/* The calls of reload.h. tests/lit/reload has what they do to each kind of code. */
#include "support/host.h"

#include <graft/reload.h>
#include <string.h>

static struct file one, two, grown;

static int compile_versions(void **state) {
  (void)state;
  one = compile_c("int count[1]; int next(void) { return 100 + ++count[0]; }");
  two = compile_c("int count[1]; int next(void) { return 200 + ++count[0]; }");
  grown = compile_c("int count[2] = {0, 300}; int next(void) { return count[1] + ++count[0]; }");
  return 0;
}

static graft_module *link_game(graft_session *session, struct file object, uint64_t flags) {
  return try_link(session, "game.o", object, GRAFT_LINK_RELOADABLE | flags, NULL);
}

static graft_error *reload(graft_module *module, struct file object) {
  graft_error *error;
  bool is_done = graft_reload(module, NULL, object.bytes, object.size, &error);
  assert_true(is_done == !error);
  return error;
}

static bool copy_if_allowed(void *is_allowed, const graft_migration *migration) {
  assert_string_equal(migration->object, "game.o");
  assert_string_equal(migration->symbol, "count");
  assert_int_equal(migration->old_size, 4);
  assert_int_equal(migration->new_size, 8);
  memcpy(migration->new_value, migration->old_value, migration->old_size);
  return *(bool *)is_allowed;
}

static graft_error *migrate(graft_module *module, bool is_allowed) {
  graft_reload_options options = {
      .size = sizeof options, .migrate = copy_if_allowed, .migrate_context = &is_allowed};
  graft_error *error;
  graft_link *link = graft_reload_new(module, &options, &error);
  graft_link_add(link, "game.o", grown.bytes, grown.size, 0);
  graft_module *result = graft_link_finish(link, &error);
  assert_ptr_equal(result, error ? NULL : module);
  return error;
}

static void the_host_migrates_or_refuses(void **state) {
  graft_session *session = *state;
  graft_module *module = link_game(session, one, 0);
  assert_int_equal(call(module, "next"), 101);
  assert_error(reload(module, grown), GRAFT_ERROR_INCOMPATIBLE, "from 4 to 8 bytes");
  assert_error(migrate(module, false), GRAFT_ERROR_INCOMPATIBLE, "did not migrate");
  assert_int_equal(call(module, "next"), 102);
  assert_no_error(migrate(module, true));
  assert_int_equal(call(module, "next"), 303);
  assert_no_error(reload(module, grown));
  assert_true(graft_reload_free_old(module, NULL));
  assert_int_equal(call(module, "next"), 304);
  assert_int_equal(*(int *)must_lookup(module, "count"), 4);
}

static void old_code_stays_until_the_host_frees_it(void **state) {
  graft_session *session = *state;
  graft_module *module = link_game(session, one, 0);
  assert_no_error(reload(module, two));
  size_t bytes = stats_of(session).module_bytes;
  for (int i = 1; i <= 200; i++) {
    assert_no_error(reload(module, i % 2 ? one : two));
    assert_int_equal(call(module, "next"), (i % 2 ? 100 : 200) + i);
  }
  assert_true(stats_of(session).module_bytes > bytes);
  assert_true(graft_reload_free_old(module, NULL));
  assert_int_equal(stats_of(session).module_bytes, bytes);
  assert_int_equal(stats_of(session).modules, 1);
  assert_int_equal(call(module, "next"), 401);
  assert_true(graft_unload(module, NULL));
  assert_int_equal(stats_of(session).module_bytes, 0);
}

static void new_code_belongs_to_the_module(void **state) {
  graft_session *session = *state;
  graft_module *module = link_game(session, one, 0);
  assert_no_error(reload(
      module, compile_c("void *where(void) { void *volatile at = &&here; here: return at; }")));
  graft_location location = {.size = sizeof location};
  assert_true(
      graft_symbolize(session, ((void *(*)(void))must_lookup(module, "where"))(), &location));
  assert_ptr_equal(location.module, module);
  assert_string_equal(location.symbol, "where");
  assert_null(graft_lookup(module, "next"));
}

static void other_modules_follow_and_are_kept(void **state) {
  graft_session *session = *state;
  graft_module *base =
      link_game(session, compile_c("int base(void) { return 500; }"), GRAFT_LINK_PUBLISH);
  graft_module *module = link_game(session, one, GRAFT_LINK_PUBLISH);
  graft_module *user =
      must_load(session, "user.o", compile_c("int next(void); int use(void) { return next(); }"));
  assert_no_error(reload(
      module,
      compile_c("int base(void), count[1]; int next(void) { return base() + ++count[0]; }")));
  assert_int_equal(call(user, "use"), 501);
  assert_error(migrate(module, true), GRAFT_ERROR_INCOMPATIBLE, "a module that depends on this");
  graft_error *error;
  assert_false(graft_unload(base, &error));
  assert_error(error, GRAFT_ERROR_IN_USE, "game.o");
  assert_true(graft_unload_with_dependants(base, NULL));
  assert_int_equal(stats_of(session).modules, 0);
}

static void a_reload_makes_no_cycle(void **state) {
  graft_session *session = *state;
  graft_module *module = link_game(session, one, GRAFT_LINK_PUBLISH);
  try_link(session, "plugin.o", compile_c("int next(void); int plugin(void) { return next(); }"),
           GRAFT_LINK_PUBLISH, NULL);
  assert_error(
      reload(module, compile_c("int plugin(void), count[1]; int next(void) { return plugin(); }")),
      GRAFT_ERROR_INCOMPATIBLE, "would now use plugin.o, which depends on it");
  assert_int_equal(call(module, "next"), 101);
  assert_true(graft_unload_with_dependants(module, NULL));
  assert_int_equal(stats_of(session).module_bytes, 0);
}

static void count_event(void *counts, const graft_reload_event *event) {
  ((int *)counts)[event->kind]++;
}

static void a_whole_program_is_compared_with_the_last(void **state) {
  graft_module *module = link_game(*state, one, 0);
  struct file other = compile_c("int other(void) { return 5; }");
  int counts[GRAFT_RELOAD_RUNNING_FUNCTION + 1] = {0};
  const struct file *games[] = {&one, &one, &two, &two, &two};
  for (int i = 0; i < 5; i++) {
    graft_link *link = graft_reload_new(module, NULL, NULL);
    assert_true(graft_reload_set_flags(link, GRAFT_RELOAD_WHOLE_PROGRAM));
    assert_true(graft_reload_set_reporter(link, count_event, counts));
    graft_link_add(link, "game.o", games[i]->bytes, games[i]->size, 0);
    if (i != 3)
      graft_link_add(link, "other.o", other.bytes, other.size, 0);
    assert_ptr_equal(graft_link_finish(link, NULL), module);
    assert_true((graft_lookup(module, "other") != NULL) == (i != 3));
  }
  assert_int_equal(counts[GRAFT_RELOAD_OBJECT_ADDED], 2);
  assert_int_equal(counts[GRAFT_RELOAD_OBJECT_REPLACED], 1);
  assert_int_equal(counts[GRAFT_RELOAD_OBJECT_REMOVED], 1);
  assert_int_equal(call(module, "next"), 201);
}

static void misuse_is_explained(void **state) {
  graft_session *session = *state;
  assert_error(reload(NULL, two), GRAFT_ERROR_USAGE, "needs a module");
  assert_error(reload(must_load(session, "plain.o", one), two), GRAFT_ERROR_USAGE,
               "GRAFT_LINK_RELOADABLE");
  assert_error(reload(link_game(session, one, GRAFT_LINK_DEFER_START), two), GRAFT_ERROR_USAGE,
               "graft_start");
  graft_module *module = link_game(session, one, 0);
  graft_link *link = graft_reload_new(module, NULL, NULL);
  assert_error(reload(module, two), GRAFT_ERROR_IN_USE, "being reloaded already");
  graft_link_cancel(link);

  graft_error *error;
  link = graft_reload_new(module, NULL, NULL);
  graft_link_add(link, "game.o", one.bytes, one.size, 0);
  graft_link_add(link, "game.o", two.bytes, two.size, 0);
  assert_null(graft_link_finish(link, &error));
  assert_error(error, GRAFT_ERROR_USAGE, "game.o");

  struct file other = compile_c("int other;");
  assert_true(graft_reload(module, "other.o", other.bytes, other.size, NULL));
  assert_error(reload(module, two), GRAFT_ERROR_USAGE, "must name one");
}

static void any_allocation_may_fail(void **state) {
  (void)state;
  struct file richer =
      compile("gcc -g -fPIC -x c", "int count[1]; const char name[] = \"x\"; static int added = 7;"
                                   "__attribute__((destructor)) void end(void) { added++; }"
                                   "int next(void) { return added + ++count[0]; }");
  struct ledger ledger = {0};
  graft_session *session = must_open(options_with(&ledger));
  graft_module *module = NULL;
  for (size_t allowed = 0; !module; allowed++) {
    ledger.failing_call = ledger.calls + allowed + 1;
    module = link_game(session, one, 0);
  }
  int calls = 0;
  for (;;) {
    ledger.failing_call = ledger.calls + (size_t)calls + 1;
    graft_error *error = reload(module, richer);
    if (!error)
      break;
    assert_error(error, GRAFT_ERROR_NO_MEMORY, "");
    assert_int_equal(call(module, "next"), 100 + ++calls);
    assert_null(graft_lookup(module, "name"));
  }
  assert_true(calls > 3);
  assert_int_equal(call(module, "next"), 7 + calls + 1);
  graft_session_free(session);
  assert_int_equal(ledger.bytes, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_SESSION(the_host_migrates_or_refuses),
      IN_SESSION(old_code_stays_until_the_host_frees_it),
      IN_SESSION(new_code_belongs_to_the_module),
      IN_SESSION(other_modules_follow_and_are_kept),
      IN_SESSION(a_reload_makes_no_cycle),
      IN_SESSION(a_whole_program_is_compared_with_the_last),
      IN_SESSION(misuse_is_explained),
      cmocka_unit_test(any_allocation_may_fail),
  };
  return cmocka_run_group_tests(tests, compile_versions, NULL);
}
