/* Mach-O through the library: the host's side of the two ABIs, and damaged objects. */
#include "support/support.h"

#include <graft/graph.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DARWIN_CC "clang-22 --target=x86_64-apple-macos11 -O1 -w -x "

static void exports_go_by_their_c_names(void **state) {
  struct file object = compile(DARWIN_CC "c", "__private_extern__ int inner = 40;"
                                              "__thread int local = 2;"
                                              "int answer(void) { return inner + local; }");
  graft_module *module = must_load(*state, "a.o", object);
  assert_int_equal(call(module, "answer"), 42);
  assert_int_equal(*(int *)must_lookup(module, "local"), 2);
  assert_null(graft_lookup(module, "_answer"));
  assert_null(graft_lookup(module, "inner"));
}

static int seven(void) {
  return 7;
}

int exported_by_host(void) {
  return 100;
}

static void the_host_supplies_and_overrides_imports(void **state) {
  struct file object = compile(
      DARWIN_CC "c", "int getpwent(void), getpid(void), exported_by_host(void);"
                     "int sum(void) { return getpwent() + getpid() + exported_by_host(); }");
  assert_error(must_refuse(*state, object), GRAFT_ERROR_UNDEFINED, "GRAFT_INPUT_HOST_ABI");
  assert_true(graft_define(*state, "getpwent", (void *)seven, NULL));
  assert_true(graft_define(*state, "getpid", (void *)seven, NULL));
  assert_int_equal(call(must_load(*state, "a.o", object), "sum"), 114);
}

static void the_host_abi_binds_by_name(void **state) {
  struct file object = compile(DARWIN_CC "c", "int get_nprocs(void);"
                                              "int count(void) { return get_nprocs(); }");
  assert_error(must_refuse(*state, object), GRAFT_ERROR_UNDEFINED, "get_nprocs");
  graft_link *link = graft_link_new(*state, NULL, NULL);
  graft_link_add(link, "a.o", object.bytes, object.size, GRAFT_INPUT_HOST_ABI);
  graft_module *module = must_finish(link);
  assert_true(call(module, "count") > 0);
}

static bool add_pointer_to_close(graft_graph *graph, void *context) {
  (void)context;
  graft_section section = graft_graph_add_section(graph, ".data", GRAFT_DATA);
  graft_block block = graft_graph_add_block(graph, section, &(uint64_t){0}, 8, 8);
  graft_graph_add_symbol(graph, "native_close", block, 0, 8, GRAFT_SYMBOL_GLOBAL);
  graft_edge edge = {GRAFT_EDGE_POINTER64, graft_graph_add_external(graph, "close", 0), 0, 0};
  return graft_graph_add_edge(graph, block, &edge);
}

static void a_pass_gets_this_systems_function(void **state) {
  struct file object = compile(DARWIN_CC "c", "int close(int); void *darwin_close = close;");
  graft_link *link = graft_link_new(*state, NULL, NULL);
  graft_link_add(link, "a.o", object.bytes, object.size, 0);
  graft_link_add_pass(link, GRAFT_PRE_PRUNE, add_pointer_to_close, NULL);
  graft_module *module = must_finish(link);
  assert_ptr_equal(*(void **)must_lookup(module, "native_close"), close);
  assert_ptr_not_equal(*(void **)must_lookup(module, "darwin_close"), close);
}

static void shims_are_part_of_the_process(void **state) {
  (void)state;
  graft_session_options options = {sizeof options, .flags = GRAFT_SESSION_NO_PROCESS_SYMBOLS};
  graft_session *session = graft_session_new(&options, NULL);
  struct file object = compile(DARWIN_CC "c", "int close(int); int f(void) { return close(9); }");
  assert_error(must_refuse(session, object), GRAFT_ERROR_UNDEFINED, "close");
  graft_session_free(session);
}

static void relocation_errors_give_the_fields(void **state) {
  enum {
    FIRST_RELOFF = 32 + 72 + 56,
    FORM_BYTE = 7, /* r_type << 4 | r_extern << 3 | r_length << 1 | r_pcrel */
  };
  static const struct {
    size_t at;
    uint8_t value;
    const char *text;
  } faults[] = {
      {FORM_BYTE, 0xfe, "has an unknown type (r_type=15 r_pcrel=0 r_length=3 r_extern=1"},
      {FORM_BYTE, 0x2e, "__TEXT,__text+0x0: X86_64_RELOC_BRANCH cannot have this form (r_type=2"},
      {FORM_BYTE, 0x35, "X86_64_RELOC_GOT_LOAD cannot have this form"},
      {FORM_BYTE, 0x5c, "X86_64_RELOC_SUBTRACTOR is not followed by an X86_64_RELOC_UNSIGNED"},
      {8 + FORM_BYTE, 0x1d, "X86_64_RELOC_SUBTRACTOR is not followed by"},
      {8 + FORM_BYTE, 0x5e, "X86_64_RELOC_SUBTRACTOR is not followed by"},
      {0, 9, "+0x9: X86_64_RELOC_SUBTRACTOR lies outside its section"},
      {5, 1, "names no symbol"},
  };
  struct file object = compile(DARWIN_CC "assembler", "_a: .quad _b - _c\n.data\n_b: .long 0\n_c:");
  uint32_t table;
  memcpy(&table, object.bytes + FIRST_RELOFF, sizeof table);
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
    uint8_t *byte = object.bytes + table + faults[i].at;
    uint8_t good = *byte;
    *byte = faults[i].value;
    assert_error(must_refuse(*state, object), GRAFT_ERROR_MALFORMED, faults[i].text);
    *byte = good;
  }
  must_load(*state, "a.o", object);
}

static void what_needs_macos_is_refused_by_name(void **state) {
  static const char *const sources[][2] = {
      {".section __DATA,__objc_classlist\n.quad 0", "needs the Objective-C runtime"},
      {".section __DATA,__interpose,interposing\n.quad 0", "__DATA,__interpose has type 0xd"},
      {".globl _a\n_a = _b", "N_INDR"},
  };
  for (size_t i = 0; i < sizeof sources / sizeof *sources; i++)
    assert_error(must_refuse(*state, compile(DARWIN_CC "assembler", sources[i][0])),
                 GRAFT_ERROR_UNSUPPORTED, sources[i][1]);
}

/* Links a copy that ends where its allocation does, and runs none of it. */
static bool links(graft_session *session, const uint8_t *bytes, size_t size) {
  uint8_t *copy = memcpy(malloc(size), bytes, size);
  graft_link_options options = {sizeof options, .flags = GRAFT_LINK_DEFER_START};
  graft_link *link = graft_link_new(session, &options, NULL);
  graft_link_add(link, "a.o", copy, size, 0);
  graft_error *error;
  graft_module *module = graft_link_finish(link, &error);
  assert_true(!module != !error);
  graft_error_free(error);
  graft_unload(module, NULL);
  free(copy);
  return module;
}

static void damage_is_survived(void **state) {
  (void)state;
  graft_session_options options = {sizeof options, .memory_limit = 16 << 20};
  graft_session *session = graft_session_new(&options, NULL);
  graft_define(session, "__gcc_personality_v0", (void *)seven, NULL);
  graft_define(session, "_Unwind_Resume", (void *)seven, NULL);
  static const char *const compilers[] = {DARWIN_CC "c -fexceptions", DARWIN_CC
                                          "c -fexceptions -femit-dwarf-unwind=no-compact-unwind"};
  for (size_t i = 0; i < 2; i++) {
    struct file object = compile(
        compilers[i], "int printf(const char *, ...), common __attribute__((common));"
                      "__thread int local = 1;"
                      "__attribute__((weak)) void end(int *p) { common = printf(\"%d\", *p); }"
                      "void f(void) { int x __attribute__((cleanup(end))) = local; end(&x); }");
    assert_true(links(session, object.bytes, object.size));
    for (size_t at = 1; at < object.size; at++) {
      assert_false(links(session, object.bytes, at));
      for (unsigned flip = 2; flip <= 0x80; flip <<= 3) {
        object.bytes[at] ^= flip;
        links(session, object.bytes, object.size);
        object.bytes[at] ^= flip;
      }
    }
  }
  graft_session_free(session);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_SESSION(exports_go_by_their_c_names),
      IN_SESSION(the_host_supplies_and_overrides_imports),
      IN_SESSION(the_host_abi_binds_by_name),
      IN_SESSION(a_pass_gets_this_systems_function),
      cmocka_unit_test(shims_are_part_of_the_process),
      IN_SESSION(relocation_errors_give_the_fields),
      IN_SESSION(what_needs_macos_is_refused_by_name),
      cmocka_unit_test(damage_is_survived),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
