/* A link that keeps .eh_frame whole must give the same bytes, or the same error, as one that splits
 * it into records. */
#include "support/images.h"

#include "graph/unwind.h"
#include "session/session.h"

#include <stdio.h>
#include <unwind.h>

static const uint64_t base = 0x10000000;

struct outcome {
  graft_link *link;
  unsigned whole_sections;
  struct image_result result;
};

/* Every input has an import, so the resolver always gets to see the graph. */
static bool resolve(void *context, const char *symbol, uint64_t *address) {
  struct outcome *outcome = context;
  outcome->whole_sections = 0;
  VECTOR_FOR_EACH (block, &outcome->link->link.graph.blocks)
    outcome->whole_sections += is_whole_eh_frame(block);
  *address = base / 2 + 16 * strlen(symbol);
  return true;
}

static void link_image(graft_session *session, const struct file *objects, bool must_split,
                       struct outcome *outcome) {
  graft_link *link = graft_link_new(session, NULL, NULL);
  *outcome = (struct outcome){.link = link};
  graft_image_options options = {sizeof options, base, resolve, outcome};
  graft_link_as_image(link, &options);
  for (; objects->size; objects++)
    graft_link_add(link, "frames.o", objects->bytes, objects->size, 0);
  if (must_split)
    graft_link_graph(link);
  outcome->result = finish_image(link);
}

/* Links the objects both ways, and returns how many sections stayed whole by default. If `error` is
 * not NULL, both ways must fail with a message that contains it. */
#define LINK_ALIKE(session, error, ...)                                                            \
  link_alike(session, error, (struct file[]){__VA_ARGS__, {0}})
static unsigned link_alike(graft_session *session, const char *error, const struct file *objects) {
  struct outcome usual, reference;
  link_image(session, objects, false, &usual);
  link_image(session, objects, true, &reference);
  assert_int_equal(reference.whole_sections, 0);
  assert_same_result(usual.result, reference.result, base, error);
  return usual.whole_sections;
}

/* Three functions, one of which has a cold part. */
static const char plain_source[] = "void outside(int) __attribute__((cold));\n"
                                   "int first(int x) { if (x > 9) outside(x); return x * x; }\n"
                                   "static int second(int x) { return first(x) + first(2 * x); }\n"
                                   "void *third(void) { return second; }\n";

static void code_without_handlers_keeps_it_whole(void **state) {
  static const char *const compilers[] = {
      "gcc -O2 -fPIC -x c",
      "gcc -O2 -fPIC -ffunction-sections -x c",
      "clang-22 -O2 -fPIC -target x86_64-linux -x c",
      "clang-22 -O2 -fPIC -target aarch64-linux -x c",
  };
  for (size_t i = 0; i < COUNT_OF(compilers); i++)
    assert_int_equal(LINK_ALIKE(*state, NULL, compile(compilers[i], plain_source)), 1);
}

static void each_object_is_judged_alone(void **state) {
  struct file handlers = compile_cxx("void f(); void g() { try { f(); } catch (...) {} }");
  const char *shared = "void f(); [[gnu::noipa]] inline void g(int) { f(); f(); }\n"
                       "[[gnu::used]] static void h() { g(1); g(2); }";
  assert_int_equal(LINK_ALIKE(*state, NULL, handlers, compile_c(plain_source)), 1);
  assert_int_equal(LINK_ALIKE(*state, NULL, compile_c(plain_source), handlers), 1);
  /* The second copy of the inline function is discarded, and its FDE with it. */
  assert_int_equal(LINK_ALIKE(*state, NULL, compile_cxx(shared), compile_cxx(shared)), 1);
}

/* An object whose .eh_frame is `records`, which can use the macros `cie` and `fde`. */
static struct file with_records(const char *records) {
  char source[2048];
  snprintf(source, sizeof source,
           ".macro cie label; \\label: .long 16, 0; .byte 1; .asciz \"zR\"\n"
           "  .byte 1, 0x78, 16, 1, 0x1b, 0, 0, 0; .endm\n"
           ".macro fde cie, function, length=1, padding=4\n"
           "  .long 12 + \\padding; .long . - \\cie; .long \\function - .; .long \\length\n"
           "  .skip \\padding; .endm\n"
           ".text; .weak weak; f: nop; g: nop; weak: jmp outside; .data; variable: .long 1\n"
           ".section .eh_frame, \"a\", @unwind; %s\n",
           records);
  return compile(X86_ASSEMBLER, source);
}

static void records_that_need_more_are_split(void **state) {
  static const char *const cases[] = {
      "cie .La; cie .Lb; fde .La, f",                    /* not the latest CIE */
      "cie .La; fde .La, f, 0; fde .La, g",              /* an empty function */
      "cie .La; fde .La, f; .long 0",                    /* a terminator */
      "cie .La; fde .La, f; .long 0; fde .La, g",        /* one in the middle */
      "cie .La; fde .La, f, 1, 2; fde .La, g",           /* a length that misaligns the next */
      "cie .La; fde .La, f; fde .La, weak",              /* a name that another object can take */
      "cie .La; fde .La, f; label: fde .La, g",          /* a label */
      "cie .La; .long 16, . - .La, f - ., 1, g - .",     /* a further relocation */
      ".La: .long 12, 0, 1, variable - .; fde .La, f",   /* one in a CIE */
      "cie .La; .long 16, . - .La, 0, 1, 0; fde .La, g", /* an FDE with none */
  };
  assert_int_equal(
      LINK_ALIKE(*state, NULL, with_records("cie .La; fde .La, g; cie .Lb; fde .Lb, f")), 1);
  for (size_t i = 0; i < COUNT_OF(cases); i++)
    assert_int_equal(LINK_ALIKE(*state, NULL, with_records(cases[i])), 0);
}

static void a_section_without_alignment_gets_that_of_records(void **state) {
  struct file ends_unaligned = with_records(".p2align 3; cie .La; fde .La, f, 1, 2");
  assert_int_equal(LINK_ALIKE(*state, NULL, ends_unaligned, with_records("cie .La; fde .La, f")),
                   1);
}

static void a_block_holds_only_so_many(void **state) {
  for (unsigned count = 65536; count <= 65537; count++) {
    char source[128];
    snprintf(source, sizeof source,
             ".rept %u; .cfi_startproc; nop; .cfi_endproc; .endr; jmp outside\n", count);
    assert_int_equal(LINK_ALIKE(*state, NULL, compile(X86_ASSEMBLER, source)), count == 65536);
  }
}

static void errors_are_the_same(void **state) {
  LINK_ALIKE(*state, "not the link's code", with_records("cie .La; fde .La, f; fde .La, variable"));
  LINK_ALIKE(*state, "not the link's code", with_records("cie .La; fde .La, f; fde .La, f + 4096"));
  LINK_ALIKE(*state, "does not point at a CIE", with_records(".La: fde .La, f"));
  LINK_ALIKE(*state, "does not point at a CIE",
             with_records("cie .La; .Lb: fde .La, f; fde .Lb, g"));
  LINK_ALIKE(*state, "truncated", with_records("cie .La; fde .La, f; .long 64, 0, 0, 0"));
  LINK_ALIKE(*state, "truncated", with_records("cie .La; fde .La, f; .short 0"));
}

/* Every seventh function is in another section, so the records are not in order of address. */
static void the_unwinder_finds_every_function(void **state) {
  enum {
    FUNCTIONS = 100
  };
  struct file object = assemble(
      ".data; .globl functions; functions:\n"
      ".set i, 0; .rept 100\n"
      ".if i % 7 == 3; .section .text.late, \"ax\"; .else; .text; .endif\n"
      "1: .cfi_startproc; nop; nop; ret; .cfi_endproc; .data; .quad 1b; .set i, i + 1; .endr\n");
  char *const *functions = must_lookup(must_load(*state, "frames.o", object), "functions");
  for (size_t i = 0; i < FUNCTIONS; i++)
    assert_ptr_equal(_Unwind_FindEnclosingFunction(functions[i] + 2), functions[i]);
}

static bool count_fde_blocks(graft_graph *graph, void *count) {
  VECTOR_FOR_EACH (block, &graph->blocks) {
    assert_false(is_whole_eh_frame(block));
    *(unsigned *)count += (block->flags & BLOCK_FDE) != 0;
  }
  return true;
}

static void *add_pass(void *count, graft_link *link, const char *symbol) {
  (void)symbol;
  bool was_whole = false;
  VECTOR_FOR_EACH (block, &link->link.graph.blocks)
    was_whole |= is_whole_eh_frame(block);
  assert_true(was_whole);
  assert_true(graft_link_add_pass(link, GRAFT_PRE_FIXUP, count_fde_blocks, count));
  return (void *)add_pass;
}

static void a_pass_that_a_resolver_adds_sees_split_records(void **state) {
  unsigned count = 0;
  graft_session_set_resolver(*state, add_pass, &count);
  struct file object = compile("gcc -O2 -fPIC -ffunction-sections -x c",
                               "int outside(void); int f(void) { return outside() + 1; }\n"
                               "int g(void) { return 2; }\n");
  graft_module *module = must_load(*state, "frames.o", object);
  assert_int_equal(count, 2);
  char *g = must_lookup(module, "g");
  assert_ptr_equal(_Unwind_FindEnclosingFunction(g + 2), g);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_SESSION(code_without_handlers_keeps_it_whole),
      IN_SESSION(each_object_is_judged_alone),
      IN_SESSION(records_that_need_more_are_split),
      IN_SESSION(a_section_without_alignment_gets_that_of_records),
      IN_SESSION(a_block_holds_only_so_many),
      IN_SESSION(errors_are_the_same),
      IN_SESSION(the_unwinder_finds_every_function),
      IN_SESSION(a_pass_that_a_resolver_adds_sees_split_records),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
