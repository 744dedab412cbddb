/* A link whose relocations stay raw must give the same bytes, or the same error, as one in which
 * they all have edges. */
#include "support/images.h"

#include "session/session.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>

static const uint64_t base = 0x100000000000;

/* Half a MiB of code that repeats `often`, and has `once` in its middle. */
static struct file long_code(const char *often, const char *once) {
  char source[4096];
  snprintf(source, sizeof source,
           ".globl start, strong, variable; .weak weak, absent\n"
           "start: call near\n"
           ".rept 2000; call strong; %s; .skip 120, 0x90; .endr\n"
           "%s\n"
           ".text; .rept 2000; lea local+3(%%rip), %%rax; %s; .skip 120, 0x90; .endr\n"
           "strong: weak: jmp near\n"
           ".data; local: .quad 1; variable: .quad 2\n",
           often, once, often);
  return compile(X86_ASSEMBLER, source);
}

struct outcome {
  graft_link *link;
  bool was_raw;
  struct image_result result;
};

static bool resolve(void *context, const char *symbol, uint64_t *address) {
  struct outcome *outcome = context;
  outcome->was_raw |= outcome->link->link.graph.raw_relocations.count != 0;
  if (!strcmp(symbol, "near"))
    *address = base - 0x1000;
  else if (after_prefix(symbol, "far"))
    *address = 0x700000000000;
  else if (!strcmp(symbol, "reached_from_first_half"))
    *address = base + (256 << 10) - 0x80000000;
  else if (!strcmp(symbol, "reached_from_second_half"))
    *address = base + (256 << 10) + 0x80000000;
  else
    return false;
  return true;
}

/* The inputs before and after the long one; either may be empty. */
struct neighbours {
  struct file before, after;
};

static void link_image(graft_session *session, struct file object, struct neighbours others,
                       bool with_every_edge, struct outcome *outcome) {
  graft_link *link = graft_link_new(session, NULL, NULL);
  *outcome = (struct outcome){.link = link};
  graft_image_options options = {sizeof options, base, resolve, outcome};
  graft_link_as_image(link, &options);
  if (others.before.size)
    graft_link_add(link, "before.o", others.before.bytes, others.before.size, 0);
  graft_link_add(link, "long.o", object.bytes, object.size, 0);
  if (others.after.size)
    graft_link_add(link, "after.o", others.after.bytes, others.after.size, 0);
  if (with_every_edge)
    graft_link_graph(link);
  outcome->result = finish_image(link);
}

/* Links both ways, and returns whether the default way was raw. If `error` is not NULL, both must
 * fail with a message that contains it. */
static bool links_alike(graft_session *session, struct file object, struct neighbours others,
                        const char *error) {
  struct outcome usual, reference;
  link_image(session, object, others, false, &usual);
  link_image(session, object, others, true, &reference);
  assert_false(reference.was_raw);
  assert_same_result(usual.result, reference.result, base, error);
  return usual.was_raw;
}

static const struct neighbours alone;

static void calls_reach_every_kind_of_symbol(void **state) {
  static const char *const callees[] = {
      "near", "far", "reached_from_first_half", "reached_from_second_half", "weak", "absent",
  };
  for (size_t i = 0; i < COUNT_OF(callees); i++) {
    char calls[128];
    snprintf(calls, sizeof calls, "call %s; jz %s", callees[i], callees[i]);
    assert_true(links_alike(*state, long_code(calls, ""), alone, NULL));
  }
}

static void other_relocations_keep_their_edges(void **state) {
  struct file object = long_code("call far", "call far@PLT+8; call strong@PLT+8; .long far@PLT\n"
                                             "call far_too@PLT+8; call far_too\n"
                                             "mov variable@GOTPCREL(%rip), %rax\n"
                                             "call *far@GOTPCREL(%rip); movabs $far, %rax\n"
                                             "lea near(%rip), %rax; lea weak(%rip), %rax\n"
                                             "lea _GLOBAL_OFFSET_TABLE_(%rip), %rax\n"
                                             ".byte 0xe8; .long far - . - 4");
  assert_true(links_alike(*state, object, alone, NULL));
}

static void the_last_relocation_of_a_field_wins(void **state) {
  struct file object = long_code("nop", "1: .quad 0; 2: .quad 0\n"
                                        ".reloc 1b, R_X86_64_64, far\n"
                                        ".reloc 1b, R_X86_64_PC32, variable\n"
                                        ".reloc 2b, R_X86_64_PC32, variable\n"
                                        ".reloc 2b, R_X86_64_64, far");
  assert_true(links_alike(*state, object, alone, NULL));
}

static void a_later_object_may_define_or_override_a_callee(void **state) {
  struct file other = compile(X86_ASSEMBLER, ".globl weak, later, fixed; nop; weak: nop\n"
                                             "later: ret; fixed = 0x1234\n");
  assert_true(links_alike(*state, long_code("call weak; call later; call fixed", ""),
                          (struct neighbours){.after = other}, NULL));
  other = compile(X86_ASSEMBLER, ".globl weak; weak = 0x700000000000\n");
  assert_true(
      links_alike(*state, long_code("call weak", ""), (struct neighbours){.after = other}, NULL));
}

static void a_later_object_may_override_a_default_version(void **state) {
  struct neighbours others = {
      compile(X86_ASSEMBLER, ".globl first; first: ret; .symver first, name@@V1\n"),
      compile(X86_ASSEMBLER, ".globl \"name@V1\"; \"name@V1\" = 0x700000000000\n")};
  struct file object = long_code("call versioned", ".symver versioned, name@V1");
  assert_true(links_alike(*state, object, others, NULL));
}

static void code_that_needs_many_edges_is_read_as_usual(void **state) {
  struct file object = long_code("mov variable@GOTPCREL(%rip), %rax", "");
  assert_false(links_alike(*state, object, alone, NULL));
}

static void errors_are_the_same(void **state) {
  assert_true(links_alike(*state, long_code("call missing", ""), alone, "and 3999 more places"));
  assert_true(links_alike(*state, long_code("nop", "lea variable+0x7ffffff0(%rip), %rax"), alone,
                          "cannot reach 'variable'"));
  struct file thread_local =
      long_code("nop", "lea own(%rip), %rax; .section .tdata,\"awT\"; own: .long 0");
  assert_true(links_alike(*state, thread_local, alone, "which is thread-local"));
}

/* The header of the object's first section of that type. */
static Elf64_Shdr *first_section(struct file object, uint32_t type) {
  Elf64_Shdr *header = (Elf64_Shdr *)(object.bytes + ((Elf64_Ehdr *)object.bytes)->e_shoff);
  while (header->sh_type != type)
    header++;
  return header;
}

static void damaged_records_are_refused(void **state) {
  struct file object = long_code("call near", "");
  Elf64_Rela *record = (Elf64_Rela *)(object.bytes + first_section(object, SHT_RELA)->sh_offset);
  record += 1000;
  const Elf64_Rela sound = *record;
  record->r_offset = first_section(object, SHT_PROGBITS)->sh_size - 3;
  links_alike(*state, object, alone, "is outside its section");
  record->r_offset--;
  assert_true(links_alike(*state, object, alone, NULL));
  uint64_t symbol_count = first_section(object, SHT_SYMTAB)->sh_size / sizeof(Elf64_Sym);
  *record = (Elf64_Rela){sound.r_offset, ELF64_R_INFO(symbol_count, R_X86_64_PLT32), -4};
  links_alike(*state, object, alone, "does not exist");
  *record = (Elf64_Rela){sound.r_offset, sound.r_info | 0x100, -4};
  links_alike(*state, object, alone, "unknown relocation type");
}

/* Turns the relocation section of `.data` into an empty CREL section for `.text`, ahead of its own.
 */
static void an_empty_relocation_section_changes_nothing(void **state) {
  enum {
    CREL = 0x40000014,
    NO_RECORDS_WITH_ADDENDS = 4
  };
  struct file object = compile(X86_ASSEMBLER, ".rept 200; .reloc ., R_X86_64_PC32, 0x100000000000\n"
                                              ".skip 2000; .endr; .data; .quad near\n");
  Elf64_Shdr *first = first_section(object, SHT_RELA), *second = first + 1;
  while (second->sh_type != SHT_RELA)
    second++;
  object.bytes[second->sh_offset] = NO_RECORDS_WITH_ADDENDS;
  Elf64_Shdr empty = {first->sh_name, CREL, .sh_offset = second->sh_offset, .sh_size = 1,
                      .sh_info = first->sh_info};
  *second = *first;
  *first = empty;
  first_section(object, SHT_SYMTAB)->sh_type = SHT_NULL;
  links_alike(*state, object, alone, NULL);
}

#ifdef __x86_64__
/* Overriding a Mach-O object's weak definition makes the link prune. Only a relocation then keeps
 * the two sections that own each other, which only GNU as can write. */
static void pruning_sees_every_relocation(void **state) {
  struct file other = compile("clang-22 -target x86_64-apple-macos11 -x assembler",
                              ".globl _later; _later: ret\n"
                              ".globl _strong; .weak_definition _strong; _strong: ret\n"
                              ".subsections_via_symbols");
  struct file object =
      long_code("call later", "lea cycle(%rip), %rax\n"
                              ".section .one,\"ao\",@progbits,two; cycle: .long 1\n"
                              ".section .two,\"ao\",@progbits,cycle; two: .long 2");
  assert_true(links_alike(*state, object, (struct neighbours){.after = other}, NULL));
}

static int add_one(int sum) {
  return sum + 1;
}

static bool count_edges(graft_graph *graph, void *count) {
  *(uint32_t *)count = graph->blocks.items[0].edge_count;
  return true;
}

struct late_pass {
  bool was_raw;
  uint32_t edge_count;
};

static void *add_pass_while_resolving(void *context, graft_link *link, const char *symbol) {
  struct late_pass *late = context;
  assert_string_equal(symbol, "add_one");
  late->was_raw = link->link.graph.raw_relocations.count;
  assert_true(graft_link_add_pass(link, GRAFT_PRE_PRUNE, count_edges, &late->edge_count));
  return (void *)add_one;
}

static struct file long_function(void) {
  return assemble(".globl run, add_ten; .type chosen, @gnu_indirect_function\n"
                  "run: push %rbx; xor %eax, %eax\n"
                  ".rept 3000; .irp callee, add_one, add_ten, chosen\n"
                  "mov %eax, %edi; call \\callee\n"
                  ".endr; add hundred(%rip), %eax; .skip 100, 0x90; .endr\n"
                  "pop %rbx; ret\n"
                  "add_ten: 1: lea 10(%rdi), %eax; ret\n"
                  "chosen: lea 1b(%rip), %rax; ret\n"
                  ".data; hundred: .long 100\n");
}

static void the_code_runs(void **state) {
  assert_true(graft_define(*state, "add_one", (void *)add_one, NULL));
  assert_int_equal(call(must_load(*state, "long.o", long_function()), "run"), 3000 * 121);
}

static void a_pass_that_a_resolver_adds_sees_every_edge(void **state) {
  struct late_pass late = {0};
  graft_session_set_resolver(*state, add_pass_while_resolving, &late);
  assert_int_equal(call(must_load(*state, "long.o", long_function()), "run"), 3000 * 121);
  assert_true(late.was_raw);
  assert_int_equal(late.edge_count, 3000 * 4);
}

static void *overwrite_a_record(void *record, graft_link *link, const char *symbol) {
  (void)link;
  (void)symbol;
  ((Elf64_Rela *)record)->r_offset = 1 << 30;
  return (void *)add_one;
}

static void an_input_that_changes_is_refused(void **state) {
  struct file object = long_function();
  Elf64_Rela *records = (Elf64_Rela *)(object.bytes + first_section(object, SHT_RELA)->sh_offset);
  graft_session_set_resolver(*state, overwrite_a_record, records + 1000);
  assert_error(must_refuse(*state, object), GRAFT_ERROR_MALFORMED, "changed while it was being");
}
#endif

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_SESSION(calls_reach_every_kind_of_symbol),
      IN_SESSION(other_relocations_keep_their_edges),
      IN_SESSION(the_last_relocation_of_a_field_wins),
      IN_SESSION(a_later_object_may_define_or_override_a_callee),
      IN_SESSION(a_later_object_may_override_a_default_version),
      IN_SESSION(code_that_needs_many_edges_is_read_as_usual),
      IN_SESSION(errors_are_the_same),
      IN_SESSION(damaged_records_are_refused),
      IN_SESSION(an_empty_relocation_section_changes_nothing),
#ifdef __x86_64__
      IN_SESSION(pruning_sees_every_relocation),
      IN_SESSION(the_code_runs),
      IN_SESSION(a_pass_that_a_resolver_adds_sees_every_edge),
      IN_SESSION(an_input_that_changes_is_refused),
#endif
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
