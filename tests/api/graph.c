/* Passes, and graphs that a host builds. */
#include "support/support.h"

#include <graft/aarch64.h>
#include <graft/graph.h>
#include <stdlib.h>
#include <string.h>

static graft_session *session;

static const char two_functions[] = "int abs(int), missing(void);\n"
                                    "__attribute__((noipa)) int one(void) { return 1; }\n"
                                    "__attribute__((noipa)) int two(void) { return 2; }\n"
                                    "int unused(void) { return missing(); }\n"
                                    "int entry(void) { return 10 * one(); }\n";

static graft_link *start_link(uint64_t flags) {
  graft_link_options options = {sizeof options, flags | GRAFT_LINK_GC_SECTIONS, NULL, "entry"};
  struct file object = compile("gcc -O2 -fPIC -ffunction-sections -x c", two_functions);
  graft_link *link = graft_link_new(session, &options, NULL);
  assert_true(graft_link_add(link, "two.o", object.bytes, object.size, 0));
  return link;
}

static int finish_and_call(graft_link *link) {
  graft_module *module = must_finish(link);
  int result = ((int (*)(void))graft_module_entry(module))();
  assert_true(graft_unload(module, NULL));
  return result;
}

static graft_error *finish_with_error(graft_link *link) {
  graft_error *error;
  assert_null(graft_link_finish(link, &error));
  return error;
}

static graft_symbol_info symbol_named(const graft_graph *graph, const char *name) {
  graft_symbol_info info = {.size = sizeof info};
  assert_true(graft_graph_get_symbol(graph, graft_graph_find_symbol(graph, name), &info));
  return info;
}

static graft_block_info block_of(const graft_graph *graph, const char *name) {
  graft_block_info info = {.size = sizeof info};
  assert_true(graft_graph_get_block(graph, symbol_named(graph, name).block, &info));
  return info;
}

static bool call_instead(graft_graph *graph, graft_symbol callee) {
  graft_block caller = symbol_named(graph, "entry").block;
  graft_edge edge;
  assert_true(graft_graph_get_edge(graph, caller, 0, &edge));
  assert_int_equal(edge.target, graft_graph_find_symbol(graph, "one"));
  edge.target = callee;
  return graft_graph_set_edge(graph, caller, 0, &edge);
}

static bool call_two_instead(graft_graph *graph, void *context) {
  (void)context;
  return call_instead(graph, graft_graph_find_symbol(graph, "two"));
}

static bool keep_symbol(graft_graph *graph, void *name) {
  return graft_graph_mark_live(graph, graft_graph_find_symbol(graph, name));
}

struct visit {
  graft_pass_point point;
  int *visits;
};

static bool check_point(graft_graph *graph, void *context) {
  const struct visit *visit = context;
  assert_int_equal((*visit->visits)++, visit->point);
  assert_int_equal(!!(block_of(graph, "unused").flags & GRAFT_BLOCK_LIVE),
                   visit->point == GRAFT_PRE_PRUNE);
  assert_int_equal(symbol_named(graph, "entry").address != 0,
                   visit->point >= GRAFT_POST_ALLOCATION);

  graft_edge call;
  graft_block_info entry = block_of(graph, "entry");
  int32_t field;
  assert_true(graft_graph_get_edge(graph, symbol_named(graph, "entry").block, 0, &call));
  assert_string_equal(graft_edge_kind_name(graph, call.kind), BY_HOST("Branch32", "CALL26"));
  assert_string_equal(entry.input_section, ".text.entry");
  memcpy(&field, entry.content + call.offset, sizeof field);
  uint64_t distance =
      symbol_named(graph, "one").address - (entry.address + call.offset + BY_HOST(4, 0));
  assert_int_equal(BY_HOST(field, (int32_t)((uint32_t)field << 6) >> 4),
                   visit->point == GRAFT_POST_FIXUP ? (int32_t)distance : 0);
  return true;
}

static void each_point_sees_its_stage(void **state) {
  (void)state;
  int count = 0;
  struct visit visits[GRAFT_POST_FIXUP + 1];
  graft_link *link = start_link(0);
  for (int point = GRAFT_POST_FIXUP; point >= 0; point--) {
    visits[point] = (struct visit){point, &count};
    graft_link_add_pass(link, point, check_point, &visits[point]);
  }
  assert_int_equal(finish_and_call(link), 10);
  assert_int_equal(count, 5);
}

static void a_retargeted_edge_keeps_its_new_target(void **state) {
  (void)state;
  graft_link *link = start_link(0);
  graft_link_add_pass(link, GRAFT_PRE_PRUNE, call_two_instead, NULL);
  assert_int_equal(finish_and_call(link), 20);
}

static void retargeting_to_a_pruned_block_fails(void **state) {
  (void)state;
  graft_link *link = start_link(0);
  graft_link_add_pass(link, GRAFT_POST_PRUNE, call_two_instead, NULL);
  assert_error(finish_with_error(link), GRAFT_ERROR_UNDEFINED, "'two', which was pruned");
  link = start_link(0);
  graft_link_add_pass(link, GRAFT_PRE_FIXUP, call_two_instead, NULL);
  assert_error(finish_with_error(link), GRAFT_ERROR_USAGE, "defined and live");
}

static void marking_live_keeps_a_symbol_and_its_needs(void **state) {
  (void)state;
  graft_link *link = start_link(0);
  graft_link_add_pass(link, GRAFT_PRE_PRUNE, keep_symbol, "two");
  graft_link_add_pass(link, GRAFT_PRE_FIXUP, call_two_instead, NULL);
  assert_int_equal(finish_and_call(link), 20);
  link = start_link(0);
  graft_link_add_pass(link, GRAFT_PRE_PRUNE, keep_symbol, "unused");
  assert_error(finish_with_error(link), GRAFT_ERROR_UNDEFINED, "'missing', needed by two.o");
}

/* Adds a function that returns abs(-7). */
static graft_symbol add_seven(graft_graph *graph, const char *name) {
#ifdef __aarch64__
  static const uint32_t code[] = {0x128000c0, 0x14000000};
  graft_edge jump = {GRAFT_AARCH64_JUMP26, .offset = 4};
#else
  static const uint8_t code[] = {0xbf, 0xf9, 0xff, 0xff, 0xff, 0xe9, 0, 0, 0, 0};
  graft_edge jump = {GRAFT_X86_BRANCH32, .offset = 6, .addend = -4};
#endif
  graft_section text = graft_graph_add_section(graph, ".text", GRAFT_CODE);
  graft_block block = graft_graph_add_block(graph, text, code, sizeof code, 16);
  jump.target = graft_graph_add_external(graph, "abs", 0);
  graft_graph_add_edge(graph, block, &jump);
  return graft_graph_add_symbol(graph, name, block, 0, sizeof code, name ? GRAFT_SYMBOL_GLOBAL : 0);
}

static bool call_seven_instead(graft_graph *graph, void *context) {
  (void)context;
  return call_instead(graph, add_seven(graph, NULL));
}

static void a_pass_adds_code_that_imports(void **state) {
  (void)state;
  for (int point = GRAFT_PRE_PRUNE; point <= GRAFT_POST_PRUNE; point++) {
    graft_link *link = start_link(0);
    graft_link_add_pass(link, point, call_seven_instead, NULL);
    assert_int_equal(finish_and_call(link), 70);
  }
  graft_link *link = start_link(0);
  graft_link_add_pass(link, GRAFT_POST_ALLOCATION, call_seven_instead, NULL);
  assert_error(finish_with_error(link), GRAFT_ERROR_USAGE, "by GRAFT_POST_PRUNE");
}

static bool define_missing(graft_graph *graph, void *context) {
  (void)context;
  assert_int_equal(symbol_named(graph, "missing").kind, GRAFT_SYMBOL_UNDEFINED);
  add_seven(graph, "missing");
  return call_instead(graph, graft_graph_find_symbol(graph, "unused"));
}

static void a_pass_defines_what_nothing_else_does(void **state) {
  (void)state;
  graft_link *link = start_link(0);
  graft_link_add_pass(link, GRAFT_PRE_PRUNE, define_missing, NULL);
  assert_int_equal(finish_and_call(link), 70);
}

static bool patch_one(graft_graph *graph, void *context) {
  (void)context;
  uint8_t *code = graft_graph_edit_block(graph, symbol_named(graph, "one").block);
  assert_int_equal(code[0], BY_HOST(0xb8, 1 << 5)); /* it moves 1 to the result's register */
  code[BY_HOST(1, 0)] = BY_HOST(5, 5 << 5);
  return true;
}

static void content_can_be_edited_at_every_point(void **state) {
  (void)state;
  for (int point = GRAFT_PRE_PRUNE; point <= GRAFT_POST_FIXUP; point++) {
    graft_link *link = start_link(0);
    graft_link_add_pass(link, point, patch_one, NULL);
    assert_int_equal(finish_and_call(link), 50);
  }
}

static bool lengthen_first_fde(graft_graph *graph, void *context) {
  (void)context;
  graft_block_info info = {.size = sizeof info};
  graft_block last = 0;
  for (graft_block i = 0; graft_graph_get_block(graph, i, &info); i++)
    if (!strcmp(info.input_section, ".eh_frame"))
      last = i;
  graft_graph_edit_block(graph, last)[1] = 0x70;
  return true;
}

static void unwind_records_that_a_pass_has_damaged_are_refused(void **state) {
  (void)state;
  struct file object = compile("gcc -x c", "void f(void) {} void g(void) {}");
  graft_link *link = graft_link_new(session, NULL, NULL);
  graft_link_add(link, "run.o", object.bytes, object.size, 0);
  graft_link_add_pass(link, GRAFT_PRE_FIXUP, lengthen_first_fde, NULL);
  assert_error(finish_with_error(link), GRAFT_ERROR_PASS, "lengths or the edges of unwind records");
}

static bool veto(graft_graph *graph, void *context) {
  return graft_graph_fail(graph, context);
}

static void a_failed_pass_leaves_nothing_behind(void **state) {
  (void)state;
  for (int point = GRAFT_PRE_PRUNE; point <= GRAFT_POST_FIXUP; point++) {
    graft_link *link = start_link(GRAFT_LINK_PUBLISH);
    graft_link_add_pass(link, point, veto, "not today\nask tomorrow");
    assert_error(finish_with_error(link), GRAFT_ERROR_PASS, "not today\n  ask tomorrow");
    graft_session_stats stats = {.size = sizeof stats};
    graft_session_get_stats(session, &stats);
    assert_int_equal(stats.modules, 0);
    assert_int_equal(stats.module_bytes, 0);
  }
}

static void edges_can_be_added_to_blocks_in_any_order(void **state) {
  (void)state;
  enum {
    SLOTS = 300
  };
  graft_link *link = graft_link_new(session, NULL, NULL);
  graft_graph *graph = graft_link_graph(link);
  graft_section tables = graft_graph_add_section(graph, "tables", GRAFT_CONSTANTS);
  graft_symbol base = graft_graph_add_absolute(graph, NULL, 1000, 0);
  const char *names[] = {"even", "odd"};
  graft_block blocks[2];
  for (int i = 0; i < 2; i++) {
    blocks[i] = graft_graph_add_block(graph, tables, NULL, sizeof(uint64_t[SLOTS]), 8);
    graft_graph_add_symbol(graph, names[i], blocks[i], 0, 0, GRAFT_SYMBOL_GLOBAL);
  }
  for (int64_t i = 0; i < (int64_t)2 * SLOTS; i++)
    graft_graph_add_edge(graph, blocks[i % 2],
                         &(graft_edge){GRAFT_EDGE_POINTER64, base, i / 2 * 8, i});
  graft_module *module = must_finish(link);
  for (int i = 0; i < 2 * SLOTS; i++)
    assert_int_equal(((uint64_t *)must_lookup(module, names[i % 2]))[i / 2], 1000 + i);
  graft_unload(module, NULL);
}

static void misuse_is_an_error(void **state) {
  (void)state;
  static const struct {
    graft_edge edge;
    const char *complaint;
  } cases[] = {
      {{GRAFT_EDGE_POINTER64, 0, 3, 0}, "a field inside the block"},
      {{BY_HOST(GRAFT_X86_RELAXED_LEA, GRAFT_AARCH64_TLS_DESCRIPTOR), 0, 1, 0},
       "a field inside the block"},
      {{GRAFT_EDGE_POINTER8, 99, 0, 0}, "a symbol of this graph"},
      {{31, 0, 0, 0}, "an edge kind"},
      {{1000, 0, 0, 0}, "an edge kind"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
    graft_link *link = graft_link_new(session, NULL, NULL);
    add_seven(graft_link_graph(link), "seven");
    assert_false(graft_graph_add_edge(graft_link_graph(link), 0, &cases[i].edge));
    assert_error(finish_with_error(link), GRAFT_ERROR_USAGE, cases[i].complaint);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_point_sees_its_stage),
      cmocka_unit_test(a_retargeted_edge_keeps_its_new_target),
      cmocka_unit_test(retargeting_to_a_pruned_block_fails),
      cmocka_unit_test(marking_live_keeps_a_symbol_and_its_needs),
      cmocka_unit_test(a_pass_adds_code_that_imports),
      cmocka_unit_test(a_pass_defines_what_nothing_else_does),
      cmocka_unit_test(content_can_be_edited_at_every_point),
      cmocka_unit_test(unwind_records_that_a_pass_has_damaged_are_refused),
      cmocka_unit_test(a_failed_pass_leaves_nothing_behind),
      cmocka_unit_test(edges_can_be_added_to_blocks_in_any_order),
      cmocka_unit_test(misuse_is_an_error),
  };
  session = graft_session_new(NULL, NULL);
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  graft_session_free(session);
  return failures;
}
