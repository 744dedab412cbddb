/* Choosing a link's processor, and what differs between processors' images. */
#include "support/support.h"

#include <graft/aarch64.h>
#include <graft/image.h>
#include <string.h>

#define FOREIGN_MACHINE BY_HOST(GRAFT_MACHINE_AARCH64, GRAFT_MACHINE_X86_64)
#define FOREIGN_NAME BY_HOST("AArch64", "x86-64")

enum {
  BASE = 0x100000
};

static struct file assemble_for(graft_machine machine, const char *source) {
  return compile(machine == GRAFT_MACHINE_AARCH64 ? "clang-22 -target aarch64-linux -x assembler"
                                                  : "clang-22 -target x86_64-linux -x assembler",
                 source);
}

static graft_link *new_image_link(graft_session *session) {
  graft_link *link = graft_link_new(session, NULL, NULL);
  graft_image_options options = {sizeof options, .base = BASE};
  assert_true(graft_link_as_image(link, &options));
  return link;
}

static void add(graft_link *link, struct file object) {
  assert_true(graft_link_add(link, "a.o", object.bytes, object.size, 0));
}

static graft_image finish_image(graft_link *link) {
  graft_image image = {.size = sizeof image};
  assert_true(graft_image_get(must_finish(link), &image));
  return image;
}

static graft_error *finish_with_error(graft_link *link) {
  graft_error *error;
  assert_null(graft_link_finish(link, &error));
  return error;
}

/* Adds a pointer to the address 42, as `answer`. */
static void add_data(graft_graph *graph, graft_edge_kind kind) {
  graft_section data = graft_graph_add_section(graph, ".data", GRAFT_DATA);
  graft_block block = graft_graph_add_block(graph, data, NULL, 8, 8);
  graft_edge edge = {kind, .target = graft_graph_add_absolute(graph, NULL, 42, 0)};
  assert_true(graft_graph_add_edge(graph, block, &edge));
  graft_graph_add_symbol(graph, "answer", block, 0, 8, GRAFT_SYMBOL_GLOBAL);
}

static void a_graph_is_built_for_another_processor(void **state) {
  static const uint32_t code[] = {0xd503201f, 0x94000000}; /* nop; bl start */
  graft_link *link = new_image_link(*state);
  graft_graph *graph = graft_link_graph(link);
  assert_true(graft_graph_set_machine(graph, GRAFT_MACHINE_AARCH64));
  assert_int_equal(graft_graph_machine(graph), GRAFT_MACHINE_AARCH64);
  assert_string_equal(graft_edge_kind_name(graph, GRAFT_AARCH64_CALL26), "CALL26");
  assert_null(graft_edge_kind_name(graph, GRAFT_X86_BRANCH32));
  graft_section text = graft_graph_add_section(graph, ".text", GRAFT_CODE);
  graft_block block = graft_graph_add_block(graph, text, code, sizeof code, 4);
  graft_symbol start = graft_graph_add_symbol(graph, "start", block, 0, 8, GRAFT_SYMBOL_GLOBAL);
  graft_graph_add_edge(graph, block, &(graft_edge){GRAFT_AARCH64_CALL26, start, 4, 0});
  assert_memory_equal(finish_image(link).bytes + 4, "\xff\xff\xff\x97", 4);
}

static void the_processor_cannot_change(void **state) {
  graft_link *link = new_image_link(*state);
  graft_graph *graph = graft_link_graph(link);
  graft_graph_add_block(graph, graft_graph_add_section(graph, ".text", GRAFT_CODE), NULL, 4, 4);
  assert_false(graft_graph_set_machine(graph, FOREIGN_MACHINE));
  assert_error(finish_with_error(link), GRAFT_ERROR_USAGE, "before any code");

  link = new_image_link(*state);
  assert_false(graft_graph_set_machine(graft_link_graph(link), (graft_machine)0));
  assert_error(finish_with_error(link), GRAFT_ERROR_USAGE, "a processor that this build");

  link = new_image_link(*state);
  assert_true(graft_graph_set_machine(graft_link_graph(link), GRAFT_MACHINE_X86_64));
  add(link, assemble_for(GRAFT_MACHINE_AARCH64, "ret"));
  assert_error(finish_with_error(link), GRAFT_ERROR_UNSUPPORTED,
               "a.o: is AArch64 code, but the link so far is x86-64");
}

static void data_leaves_the_processor_to_the_objects(void **state) {
  graft_link *link = new_image_link(*state);
  add_data(graft_link_graph(link), GRAFT_EDGE_POINTER64);
  add(link, assemble_for(FOREIGN_MACHINE, "ret"));
  graft_image image = finish_image(link);
  assert_int_equal(image.bytes[image.data - BASE], 42);

  struct file bpf = compile("clang-22 -target bpf -O2 -x c", "long f(void) { return 1; }");
  link = graft_link_new(*state, NULL, NULL);
  add_data(graft_link_graph(link), GRAFT_EDGE_POINTER64);
  add(link, bpf);
  must_finish(link);

  link = graft_link_new(*state, NULL, NULL);
  add_data(graft_link_graph(link), GRAFT_EDGE_POINTER16);
  add(link, bpf);
  assert_error(finish_with_error(link), GRAFT_ERROR_UNSUPPORTED, "has no Pointer16 edge");
}

static void foreign_code_is_not_run(void **state) {
  assert_error(must_refuse(*state, assemble_for(FOREIGN_MACHINE, ".quad missing")),
               GRAFT_ERROR_UNSUPPORTED,
               "bad.o: is for the wrong machine: " FOREIGN_NAME " code cannot run");
}

static void an_image_has_the_hosts_page_size(void **state) {
  struct file object = assemble_for(GRAFT_MACHINE_AARCH64, "ret; .section .rodata; .byte 1\n"
                                                           ".data; .byte 2");
  graft_link *link = new_image_link(*state);
  assert_true(graft_link_set_image_page_size(link, 0x10000));
  add(link, object);
  graft_image image = finish_image(link);
  assert_int_equal(image.constants, BASE + 0x10000);
  assert_int_equal(image.data, BASE + 0x20000);

  link = new_image_link(*state);
  assert_false(graft_link_set_image_page_size(link, 3000));
  assert_error(finish_with_error(link), GRAFT_ERROR_USAGE, "a power of two");
  link = graft_link_new(*state, NULL, NULL);
  assert_false(graft_link_set_image_page_size(link, 4096));
  assert_error(finish_with_error(link), GRAFT_ERROR_USAGE, "made an image");
}

static void thread_locals_lie_where_the_abi_says(void **state) {
  static const struct {
    graft_machine machine;
    const char *source;
    int64_t offset;
  } cases[] = {
      {GRAFT_MACHINE_X86_64, ".section .tdata,\"awT\"; .balign 8; .zero 20", -24},
      {GRAFT_MACHINE_AARCH64, ".section .tdata,\"awT\"; .balign 8; .zero 20", 16},
      {GRAFT_MACHINE_AARCH64, ".section .tdata,\"awT\"; .balign 256; .zero 20", 256},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    graft_link *link = new_image_link(*state);
    add(link, assemble_for(cases[i].machine, cases[i].source));
    assert_int_equal(finish_image(link).thread_pointer_offset, cases[i].offset);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_SESSION(a_graph_is_built_for_another_processor),
      IN_SESSION(the_processor_cannot_change),
      IN_SESSION(data_leaves_the_processor_to_the_objects),
      IN_SESSION(foreign_code_is_not_run),
      IN_SESSION(an_image_has_the_hosts_page_size),
      IN_SESSION(thread_locals_lie_where_the_abi_says),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
