/* What the headers promise about precedence, counts, NULL handles and fallbacks. */
#include "support/support.h"

#include <graft/bpf.h>
#include <graft/graph.h>
#include <graft/image.h>

static graft_session *session;

static graft_link *start_link(struct file object, uint64_t flags) {
  graft_link_options options = {.size = sizeof options, .flags = flags};
  graft_link *link = graft_link_new(session, &options, NULL);
  assert_true(graft_link_add(link, "a.o", object.bytes, object.size, 0));
  return link;
}

static void expect_winner(struct file user, const graft_module *winner) {
  graft_module *module = must_load(session, "user.o", user);
  assert_ptr_equal(*(void **)must_lookup(module, "chosen"), must_lookup(winner, "value"));
  assert_true(graft_unload(module, NULL));
}

static void the_newest_override_wins_and_then_the_oldest_publication(void **state) {
  (void)state;
  struct file provider = compile_c("int value;");
  struct file user = compile_c("extern int value; int *chosen = &value;");
  const uint64_t flags[] = {GRAFT_LINK_PUBLISH, GRAFT_LINK_OVERRIDE, GRAFT_LINK_PUBLISH,
                            GRAFT_LINK_OVERRIDE, GRAFT_LINK_OVERRIDE};
  graft_module *modules[5];
  for (size_t i = 0; i < 5; i++)
    modules[i] = must_finish(start_link(provider, flags[i]));
  assert_true(graft_unload(modules[3], NULL));
  const size_t precedence[] = {4, 1, 0, 2};
  for (size_t i = 0; i < 4; i++) {
    expect_winner(user, modules[precedence[i]]);
    assert_true(graft_unload(modules[precedence[i]], NULL));
  }
  graft_error *error;
  assert_null(graft_load(session, "user.o", user.bytes, user.size, &error));
  assert_error(error, GRAFT_ERROR_UNDEFINED, "'value'");
}

static bool count_items(graft_graph *graph, void *has_run) {
  graft_object_info object = {.size = sizeof object};
  graft_section_info section = {.size = sizeof section};
  graft_block_info block = {.size = sizeof block};
  graft_symbol_info symbol = {.size = sizeof symbol};
  assert_int_equal(graft_graph_machine(graph),
                   BY_HOST(GRAFT_MACHINE_X86_64, GRAFT_MACHINE_AARCH64));
  assert_int_equal(graft_graph_object_count(graph), 1);
  for (uint32_t back = 0; back < 2; back++) {
    assert_int_equal(graft_graph_get_object(graph, 1 - back, &object), back);
    assert_int_equal(
        graft_graph_get_section(graph, graft_graph_section_count(graph) - back, &section), back);
    assert_int_equal(graft_graph_get_block(graph, graft_graph_block_count(graph) - back, &block),
                     back);
    assert_int_equal(graft_graph_get_symbol(graph, graft_graph_symbol_count(graph) - back, &symbol),
                     back);
  }
  assert_string_equal(object.name, "a.o");
  return *(bool *)has_run = true;
}

static void items_end_at_their_counts(void **state) {
  (void)state;
  bool has_run = false;
  graft_link *link = start_link(compile_c("int value;"), 0);
  graft_link_add_pass(link, GRAFT_POST_PRUNE, count_items, &has_run);
  must_finish(link);
  assert_true(has_run);
}

static void one_check_at_the_end_covers_a_link_that_never_began(void **state) {
  (void)state;
  graft_error *error;
  graft_link_options options = {.size = sizeof options, .flags = (uint64_t)1 << 63};
  graft_link_stats stats = {.size = sizeof stats};
  graft_link *link = graft_link_new(session, &options, &error);
  assert_false(graft_link_add(link, "a.o", "", 0, 0));
  assert_false(graft_link_add_file(link, "a.o", 0));
  assert_false(graft_link_add_library(link, "libm.so.6", GRAFT_INPUT_FALLBACK));
  assert_false(graft_link_add_root(link, "main"));
  assert_false(graft_link_add_pass(link, GRAFT_PRE_PRUNE, count_items, NULL));
  assert_false(graft_link_record_stats(link, &stats));
  assert_false(graft_link_as_image(link, NULL));
  assert_false(graft_bpf_configure(link, NULL));
  assert_false(graft_bpf_add_helper(link, 1, NULL, NULL));
  assert_false(graft_bpf_add_function(link, "f", NULL, NULL));
  assert_false(graft_bpf_add_variable(link, "v", "", 1));
  assert_false(graft_bpf_add_code(link, "f", "1234567", 8));
  assert_null(graft_link_graph(link));
  assert_null(graft_module_entry(graft_link_finish(link, &error)));
  assert_error(error, GRAFT_ERROR_USAGE, "graft_link_flag");

  assert_false(graft_start(NULL, 0, NULL, &error));
  assert_error(error, GRAFT_ERROR_USAGE, "needs a module");
  assert_false(graft_define(NULL, "name", NULL, &error));
  assert_error(error, GRAFT_ERROR_USAGE, "needs a session");
  assert_int_equal(graft_error_kind_of(NULL), GRAFT_ERROR_NONE);
}

static void a_fallback_does_not_hide_the_compilers_helpers(void **state) {
  (void)state;
  graft_link *link =
      start_link(compile_c("long half(__int128 a, __int128 b) { return a / b; }"), 0);
  graft_link_add_library(link, "libm.so.6", GRAFT_INPUT_FALLBACK);
  long (*half)(__int128, __int128) =
      (long (*)(__int128, __int128))must_lookup(must_finish(link), "half");
  assert_int_equal(half(84, 2), 42);
}

static void two_strong_definitions_are_an_error(void **state) {
  (void)state;
  struct file object = compile_c("int value = 1;");
  graft_link *link = start_link(object, 0);
  graft_link_add(link, "b.o", object.bytes, object.size, 0);
  graft_error *error;
  assert_null(graft_link_finish(link, &error));
  assert_error(error, GRAFT_ERROR_DUPLICATE, "'value'");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_newest_override_wins_and_then_the_oldest_publication),
      cmocka_unit_test(items_end_at_their_counts),
      cmocka_unit_test(one_check_at_the_end_covers_a_link_that_never_began),
      cmocka_unit_test(a_fallback_does_not_hide_the_compilers_helpers),
      cmocka_unit_test(two_strong_definitions_are_an_error),
  };
  session = graft_session_new(NULL, NULL);
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  graft_session_free(session);
  return failures;
}
