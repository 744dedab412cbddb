/* Linking for other addresses, and a link's statistics. */
#include "support/support.h"

#include <graft/graph.h>
#include <graft/image.h>
#include <string.h>

static const char source[] = ".globl start, pointer, local\n"
                             "start: call near; call far; movq pointer@GOTPCREL(%rip), %rax; ud2\n"
                             ".section .init_array,\"aw\"; .quad start\n"
                             ".data; pointer: .quad far, __init_array_start\n"
                             ".bss; .skip 100\n"
                             ".section .tdata,\"awT\"; .balign 16; .long 1; local: .long 2\n"
                             ".section .tbss,\"awT\",@nobits; .skip 4\n";

static const uint64_t base = 0xffffffff80000000;

static bool resolve(void *context, const char *symbol, uint64_t *address) {
  *address = strcmp(symbol, "near") == 0 ? *(const uint64_t *)context : 0x700000000000;
  return strcmp(symbol, "near") == 0 || strcmp(symbol, "far") == 0;
}

static graft_link *start_link(graft_session *session, uint64_t flags) {
  graft_link_options options = {.size = sizeof options, .flags = flags, .entry = "start"};
  graft_link *link = graft_link_new(session, &options, NULL);
  struct file object =
      compile(BY_HOST("gcc", "clang-22 -target x86_64-linux") " -x assembler", source);
  assert_true(graft_link_add(link, "a.o", object.bytes, object.size, 0));
  return link;
}

static uint64_t word_at(const graft_image *image, uint64_t address) {
  uint64_t word;
  assert_true(address >= image->base && address + sizeof word <= image->end);
  memcpy(&word, image->bytes + (address - image->base), sizeof word);
  return word;
}

static void an_image_is_laid_out_and_none_of_it_runs(void **state) {
  graft_link *link = start_link(*state, 0);
  uint64_t near = base - 1;
  graft_image_options options = {sizeof options, base, resolve, &near};
  graft_link_stats stats = {.size = sizeof stats};
  assert_true(graft_link_as_image(link, &options));
  assert_true(graft_link_record_stats(link, &stats));
  graft_module *module = must_finish(link);

  graft_image image = {.size = sizeof image};
  assert_true(graft_image_get(module, &image));
  assert_int_equal(image.constants, base + 0x1000);
  assert_int_equal(image.data, base + 0x2000);
  assert_int_equal(image.content_end, image.data + 16);
  assert_int_equal(image.end, image.data + 116);
  assert_int_equal(word_at(&image, image.data), 0x700000000000);
  assert_int_equal(image.thread_data_length, 16);
  assert_int_equal(image.thread_alignment, 16);
  assert_int_equal(word_at(&image, image.thread_data), 0x200000001);

  uint64_t address;
  assert_true(graft_image_lookup(module, "start", &address));
  assert_int_equal(word_at(&image, word_at(&image, image.data + 8)), address);
  assert_true(graft_image_lookup(module, "local", &address));
  assert_int_equal(address, 4);
  assert_false(graft_image_lookup(module, "far", &address));
  assert_null(graft_lookup(module, "start"));
  assert_null(graft_module_entry(module));

  assert_int_equal(stats.got_slots, 3);
  assert_int_equal(stats.stubs, 2);
  assert_int_equal(stats.bypassed_stubs, 1);
  assert_int_equal(stats.relaxed_loads, 1);
  assert_true(graft_unload(module, NULL));
}

static void the_session_gives_an_image_nothing(void **state) {
  assert_true(graft_define(*state, "far", &base, NULL));
  graft_link *link = start_link(*state, 0);
  assert_true(graft_link_as_image(link, NULL));
  graft_error *error;
  assert_null(graft_link_finish(link, &error));
  assert_error(error, GRAFT_ERROR_UNDEFINED, "'far'");
}

static void an_image_cannot_be_published(void **state) {
  graft_link *link = start_link(*state, GRAFT_LINK_PUBLISH);
  assert_false(graft_link_as_image(link, NULL));
  graft_error *error;
  assert_null(graft_link_finish(link, &error));
  assert_error(error, GRAFT_ERROR_USAGE, "published");
}

static void a_native_module_is_no_image(void **state) {
  graft_module *module = must_load(*state, "a.o", assemble(".globl start; start: ret"));
  graft_image image = {.size = sizeof image};
  uint64_t address;
  assert_false(graft_image_get(module, &image));
  assert_false(graft_image_lookup(module, "start", &address));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_image_is_laid_out_and_none_of_it_runs),
      cmocka_unit_test(the_session_gives_an_image_nothing),
      cmocka_unit_test(an_image_cannot_be_published),
      cmocka_unit_test(a_native_module_is_no_image),
  };
  return cmocka_run_group_tests(tests, set_up_session, tear_down_session);
}
