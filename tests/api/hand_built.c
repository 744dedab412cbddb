/* Graphs that a code generator builds: exceptions pass through their frames, and their code can be
 * patched. */
#include "support/support.h"

#include <graft/aarch64.h>
#include <graft/code.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* void pass_on(void (*callee)(void)) changes a callee-saved register, and calls its argument. The
 * two forms have a frame pointer, and none. */
#ifdef __x86_64__
/* push %rbp; mov %rsp, %rbp; push %rbx; push %rax; xor %ebx, %ebx; call *%rdi; ud2 */
static const uint8_t framed[] = {0x55, 0x48, 0x89, 0xe5, 0x53, 0x50,
                                 0x31, 0xdb, 0xff, 0xd7, 0x0f, 0x0b};
/* push %rbx; sub $16, %rsp; xor %ebx, %ebx; call *%rdi; ud2 */
static const uint8_t frameless[] = {0x53, 0x48, 0x83, 0xec, 0x10, 0x31,
                                    0xdb, 0xff, 0xd7, 0x0f, 0x0b};
static const graft_frame framed_frame = {sizeof(graft_frame), GRAFT_FRAME_POINTER, 6,
                                         .saved = &(graft_saved_register){3, 24}, .saved_count = 1};
static const graft_frame frameless_frame = {
    sizeof(graft_frame), 0, 5, 24, &(graft_saved_register){3, 16}, .saved_count = 1};
/* The CIE's return column and first rules, and an FDE's rules for `frameless`. */
#define CIE_RULES 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0
#define FDE_RULES 0x0e, 32, 0x83, 2, 0, 0, 0
#define SAVED_REGISTER "rbx"
/* mov $1, %eax; ret; and the same with 2 */
static const uint8_t return_one[8] = {0xb8, 1, 0, 0, 0, 0xc3},
                     return_two[8] = {0xb8, 2, 0, 0, 0, 0xc3};
#else
/* stp x29, x30, [sp, #-16]!; mov x29, sp; str x19, [sp, #-16]!; mov x19, #0; blr x0; udf #0 */
static const uint32_t framed[] = {0xa9bf7bfd, 0x910003fd, 0xf81f0ff3, 0xd2800013, 0xd63f0000, 0};
/* stp x19, x30, [sp, #-32]!; mov x19, #0; blr x0; udf #0 */
static const uint32_t frameless[] = {0xa9be7bf3, 0xd2800013, 0xd63f0000, 0};
static const graft_frame framed_frame = {sizeof(graft_frame), GRAFT_FRAME_POINTER, 12,
                                         .saved = &(graft_saved_register){19, 32},
                                         .saved_count = 1};
static const graft_frame frameless_frame = {
    sizeof(graft_frame), 0, 4, 32, (graft_saved_register[]){{19, 32}, {30, 24}}, .saved_count = 2};
#define CIE_RULES 30, 1, 0x1b, 0x0c, 31, 0, 0, 0, 0, 0
#define FDE_RULES 0x0e, 32, 0x93, 4, 0x9e, 3, 0
#define SAVED_REGISTER "x19"
/* mov w0, #1; ret; and the same with 2 */
static const uint32_t return_one[] = {0x52800020, 0xd65f03c0},
                      return_two[] = {0x52800040, 0xd65f03c0};
#endif

enum {
  CIE_BYTES = 24,
  FDE_BYTES = 24,
  CIE_FIELD = 4,
  FUNCTION_FIELD = 8
};

/* clang-format off */
static const uint8_t records[CIE_BYTES + FDE_BYTES + 4] = {
    CIE_BYTES - 4, 0, 0, 0, 0, 0, 0, 0, 1, 'z', 'R', 0, 1, 0x78, CIE_RULES,
    FDE_BYTES - 4, 0, 0, 0, CIE_BYTES + CIE_FIELD, 0, 0, 0, 0, 0, 0, 0, sizeof frameless, 0, 0, 0, 0,
    FDE_RULES,
};
/* clang-format on */

static graft_symbol add_function(graft_graph *graph, const char *name, const void *code,
                                 size_t size) {
  graft_section text = graft_graph_add_section(graph, ".text", GRAFT_CODE);
  graft_block block = graft_graph_add_block(graph, text, code, size, 16);
  return graft_graph_add_symbol(graph, name, block, 0, size,
                                GRAFT_SYMBOL_GLOBAL | GRAFT_SYMBOL_FUNCTION | GRAFT_SYMBOL_ROOT);
}

static graft_block add_records(graft_graph *graph, const void *bytes, size_t size) {
  graft_section section = graft_graph_add_section(graph, ".eh_frame", GRAFT_CONSTANTS);
  return graft_graph_add_block(graph, section, bytes, size, 4);
}

static graft_link *new_link(graft_session *session) {
  return graft_link_new(
      session, &(graft_link_options){sizeof(graft_link_options), .flags = GRAFT_LINK_GC_SECTIONS},
      NULL);
}

/* The catcher keeps a number in the register that pass_on changes, and returns it. */
static void assert_exceptions_pass(graft_session *session, graft_link *link) {
  graft_module *generated = must_finish(link);
  struct file object = compile_cxx("static void raise_one() { throw 1; }"
                                   "extern \"C\" long catch_through(void (*pass_on)(void (*)())) {"
                                   "  register long kept asm(\"" SAVED_REGISTER
                                   "\") = 42; asm volatile(\"\" : \"+r\"(kept));"
                                   "  try { pass_on(raise_one); } catch (int) { asm volatile(\"\" "
                                   ": \"+r\"(kept)); return kept; }"
                                   "  return 0; }");
  graft_link *catcher = graft_link_new(session, NULL, NULL);
  graft_link_add(catcher, "catcher.o", object.bytes, object.size, 0);
  graft_link_add_library(catcher, "libstdc++.so.6", 0);
  long (*catch_through)(void *) = must_lookup(must_finish(catcher), "catch_through");
  assert_int_equal(catch_through(must_lookup(generated, "pass_on")), 42);
}

static void a_frame_with_a_frame_pointer(void **state) {
  graft_link *link = new_link(*state);
  graft_graph *graph = graft_link_graph(link);
  graft_graph_add_frame(graph, add_function(graph, "pass_on", framed, sizeof framed),
                        &framed_frame);
  assert_exceptions_pass(*state, link);
}

static bool add_frameless(graft_graph *graph, void *context) {
  (void)context;
  return graft_graph_add_frame(graph, add_function(graph, "pass_on", frameless, sizeof frameless),
                               &frameless_frame);
}

static void a_frame_without_one_from_a_late_pass(void **state) {
  graft_link *link = new_link(*state);
  graft_link_add_pass(link, GRAFT_POST_PRUNE, add_frameless, NULL);
  assert_exceptions_pass(*state, link);
}

static void the_hosts_own_records(void **state) {
  graft_link *link = new_link(*state);
  graft_graph *graph = graft_link_graph(link);
  graft_symbol function = add_function(graph, "pass_on", frameless, sizeof frameless);
  graft_graph_add_edge(graph, add_records(graph, records, sizeof records),
                       &(graft_edge){GRAFT_EDGE_DELTA32, function, CIE_BYTES + FUNCTION_FIELD, 0});
  assert_exceptions_pass(*state, link);
}

static void a_cie_in_another_block(void **state) {
  graft_link *link = new_link(*state);
  graft_graph *graph = graft_link_graph(link);
  graft_symbol function = add_function(graph, "pass_on", frameless, sizeof frameless);
  graft_symbol cie =
      graft_graph_add_symbol(graph, NULL, add_records(graph, records, CIE_BYTES), 0, 0, 0);
  graft_block fde = add_records(graph, records + CIE_BYTES, FDE_BYTES);
  graft_graph_add_edge(graph, fde, &(graft_edge){GRAFT_EDGE_DELTA32, function, FUNCTION_FIELD, 0});
  graft_graph_add_edge(graph, fde, &(graft_edge){GRAFT_EDGE_BACK_DELTA32, cie, CIE_FIELD, 0});
  assert_exceptions_pass(*state, link);
}

static void records_that_cannot_be_registered_are_refused(void **state) {
  graft_error *error;
  graft_link *link = new_link(*state);
  add_records(graft_link_graph(link), records, sizeof records);
  graft_link_finish(link, &error);
  assert_error(error, GRAFT_ERROR_USAGE, "no edge to a function");

  link = new_link(*state);
  add_records(graft_link_graph(link), records, CIE_BYTES + 10);
  graft_link_finish(link, &error);
  assert_error(error, GRAFT_ERROR_USAGE, "truncated");

  link = new_link(*state);
  graft_graph_add_frame(graft_link_graph(link), 5, NULL);
  graft_link_finish(link, &error);
  assert_error(error, GRAFT_ERROR_USAGE, "a symbol in code");
}

static void a_patch_stays_in_its_process(void **state) {
  graft_link *link = new_link(*state);
  add_function(graft_link_graph(link), "answer", return_one, sizeof return_one);
  graft_module *module = must_finish(link);
  void *code = must_lookup(module, "answer");
  assert_int_equal(call(module, "answer"), 1);
  pid_t child = fork();
  if (child == 0)
    _exit(graft_patch(module, code, return_two, sizeof return_two, NULL) ? call(module, "answer")
                                                                         : 0);
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(WEXITSTATUS(status), 2);
  assert_int_equal(call(module, "answer"), 1);
  assert_true(graft_patch(module, code, return_two, sizeof return_two, NULL));
  assert_int_equal(call(module, "answer"), 2);

  graft_error *error;
  graft_patch(module, records, return_two, sizeof return_two, &error);
  assert_error(error, GRAFT_ERROR_USAGE, "not in its native code");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_SESSION(a_frame_with_a_frame_pointer),
      IN_SESSION(a_frame_without_one_from_a_late_pass),
      IN_SESSION(the_hosts_own_records),
      IN_SESSION(a_cie_in_another_block),
      IN_SESSION(records_that_cannot_be_registered_are_refused),
      IN_SESSION(a_patch_stays_in_its_process),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
