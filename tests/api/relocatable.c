/* <graft/relocatable.h> and <graft/bpf_types.h>. */
#include "support/bpf.h"

#include <graft/bpf_types.h>
#include <graft/relocatable.h>
#include <stdlib.h>
#include <string.h>

static const char caller[] =
    "struct __attribute__((preserve_access_index)) pair { int first, second; };\n"
    "long pick(long);\n"
    "long run(long x) { return pick(x) + __builtin_preserve_field_info(((struct pair *)0)->second, "
    "0); }\n";

static const char callee[] =
    "typedef unsigned short port;\n"
    "struct pair { enum { OFF, ON = -3 } mode; port ports[2]; int low : 3, second; } pair;\n"
    "long pick(long x) { static const void *const labels[] = {&&a, &&b}; goto *labels[x & 1];\n"
    "  a: return x * 5; b: return x + 70; }\n";

static struct file objects[2];

static graft_link *link_both(graft_session *session, graft_error **error) {
  graft_link *link = graft_link_new(session, NULL, error);
  graft_link_add(link, "caller.o", objects[0].bytes, objects[0].size, 0);
  graft_link_add(link, "callee.o", objects[1].bytes, objects[1].size, 0);
  return link;
}

static void the_output_runs_as_its_inputs_do(void **state) {
  for (uint64_t flags = 0; flags <= GRAFT_RELOCATABLE_LOWER_JUMP_TABLES; flags++) {
    graft_link *link = link_both(*state, NULL);
    graft_link_as_relocatable(
        link, &(graft_relocatable_options){sizeof(graft_relocatable_options), flags});
    graft_module *linked = must_finish(link);
    struct file output = {0};
    output.bytes = (uint8_t *)graft_relocatable_bytes(linked, &output.size);
    assert_false(graft_module_is_bpf(linked));
    assert_null(graft_lookup(linked, "pair"));

    graft_module *module = must_load(*state, "output.o", output);
    assert_int_equal(must_run(module, "run", 2, 0), 10 + 4);
    assert_int_equal(must_run(module, "run", 3, 0), 73 + 4);
    assert_null(graft_relocatable_bytes(module, &output.size));
    assert_int_equal(output.size, 0);
  }
}

static void misuse_fails_the_link(void **state) {
  graft_error *error = NULL;
  graft_link *link = link_both(*state, NULL);
  assert_false(graft_link_as_relocatable(
      link, &(graft_relocatable_options){sizeof(graft_relocatable_options), 1 << 20}));
  assert_null(graft_link_finish(link, &error));
  assert_error(error, GRAFT_ERROR_USAGE, "graft_relocatable_flag");

  link = link_both(*state, NULL);
  assert_true(graft_bpf_set_target_btf(link, "once", objects[1].bytes, objects[1].size));
  assert_false(graft_bpf_set_target_btf(link, "twice", objects[1].bytes, objects[1].size));
  assert_null(graft_link_finish(link, &error));
  assert_error(error, GRAFT_ERROR_USAGE, "one target BTF");
}

static void core_uses_the_target_types(void **state) {
  graft_link *link = link_both(*state, NULL);
  graft_bpf_set_target_btf(link, "callee.o", objects[1].bytes, objects[1].size);
  assert_int_equal(must_run(must_finish(link), "run", 2, 0), 10 + 12);
}

static void types_describe_themselves(void **state) {
  graft_module *module = must_load(*state, "callee.o", objects[1]);
  graft_bpf_variable pair = {.size = sizeof pair};
  for (size_t i = 0; !pair.name || strcmp(pair.name, "pair") != 0; i++)
    assert_true(graft_bpf_get_variable(module, i, &pair));
  graft_bpf_type_info info = {.size = sizeof info};
  graft_bpf_member member = {.size = sizeof member};
  char text[32];
  assert_true(graft_bpf_type_get_info(pair.type, 0, &info));
  assert_true(info.kind == GRAFT_BPF_TYPE_STRUCT && info.count == 4 && info.value_size == 16);

  assert_true(graft_bpf_type_get_member(pair.type, 0, 0, &member));
  assert_true(graft_bpf_type_get_member(pair.type, member.id, 1, &member));
  assert_true(!strcmp(member.name, "ON") && (int64_t)member.value == -3);

  assert_true(graft_bpf_type_get_member(pair.type, 0, 1, &member));
  assert_int_equal(graft_bpf_type_spell(pair.type, member.id, text, sizeof text), 7);
  assert_string_equal(text, "port[2]");
  assert_true(graft_bpf_type_get_info(pair.type, member.id, &info));
  assert_true(info.kind == GRAFT_BPF_TYPE_ARRAY && info.count == 2);
  assert_int_equal(info.element_id, graft_bpf_type_find(pair.type, "port"));

  assert_true(graft_bpf_type_get_member(pair.type, 0, 2, &member));
  assert_true(member.bit_offset == 64 && member.bit_size == 3);
  assert_false(graft_bpf_type_get_member(pair.type, 0, 4, &member));
  assert_int_equal(graft_bpf_type_find(pair.type, "union pair"), 0);
  assert_false(graft_bpf_type_get_info(NULL, 0, &info));
}

/* Raises the limit until the link fits, so that it runs out at many different steps. */
static void running_out_of_memory_is_an_error(void **state) {
  (void)state;
  graft_module *module = NULL;
  for (size_t limit = 4096; !module; limit += 1024) {
    graft_error *error = NULL;
    graft_session_options options = {.size = sizeof options, .memory_limit = limit};
    graft_session *session = graft_session_new(&options, &error);
    graft_link *link = session ? link_both(session, &error) : NULL;
    graft_link_as_relocatable(link, NULL);
    module = graft_link_finish(link, &error);
    if (!module)
      assert_error(error, GRAFT_ERROR_NO_MEMORY, "");
    graft_session_free(session);
  }
}

static int compile_objects(void **state) {
  (void)state;
  objects[0] = compile_bpf(caller);
  objects[1] = compile_bpf(callee);
  return 0;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_SESSION(the_output_runs_as_its_inputs_do),
      IN_SESSION(misuse_fails_the_link),
      IN_SESSION(core_uses_the_target_types),
      IN_SESSION(types_describe_themselves),
      cmocka_unit_test(running_out_of_memory_is_an_error),
  };
  return cmocka_run_group_tests(tests, compile_objects, NULL);
}
