/* graft_load, and where a module's symbols come from. */
#include "support/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void the_same_bytes_load_twice_and_are_not_kept(void **state) {
  struct file object = compile_c("static int n; int next(void) { return ++n; }");
  uint8_t *unaligned = malloc(object.size + 1);
  memcpy(unaligned + 1, object.bytes, object.size);
  graft_module *first = must_load(*state, "a.o", (struct file){unaligned + 1, object.size});
  graft_module *second = must_load(*state, "a.o", (struct file){unaligned + 1, object.size});
  free(unaligned);
  assert_int_equal(call(first, "next"), 1);
  assert_int_equal(call(first, "next"), 2);
  assert_int_equal(call(second, "next"), 1);
  assert_string_equal(graft_module_name(first), "a.o");
}

static void reused_memory_starts_clean(void **state) {
  static const char source[] = "char wide[SIZE];\n"
                               "int dirty(void) { int seen = 0;\n"
                               "  for (int i = 0; i < SIZE; i++) seen |= wide[i], wide[i] = 1;\n"
                               "  return seen; }";
  struct file objects[] = {compile("gcc -fPIC -DSIZE=100 -x c", source),
                           compile("gcc -fPIC -DSIZE=1000000 -x c", source)};
  for (int i = 0; i < 6; i++) {
    graft_module *module = must_load(*state, "wide.o", objects[i % 2]);
    assert_int_equal(call(module, "dirty"), 0);
    assert_true(graft_unload(module, NULL));
  }
}

static void only_visible_definitions_are_exported(void **state) {
  graft_module *module =
      must_load(*state, "a.o",
                assemble(".data\n"
                         ".globl plain, hidden, internal, shielded, fixed\n"
                         ".hidden hidden; .internal internal; .protected shielded\n"
                         ".weak feeble; .set fixed, 0x1234; .comm pooled, 8, 8\n"
                         "plain: hidden: internal: shielded: feeble: local: .quad puts\n"));
  assert_ptr_equal(*(void **)must_lookup(module, "plain"), puts);
  assert_ptr_equal(must_lookup(module, "shielded"), must_lookup(module, "feeble"));
  assert_int_equal((uintptr_t)must_lookup(module, "fixed"), 0x1234);
  assert_int_equal(*(long *)must_lookup(module, "pooled"), 0);
  const char *absent[] = {"hidden", "internal", "local", "puts", "", "nothing"};
  for (size_t i = 0; i < sizeof absent / sizeof absent[0]; i++)
    assert_null(graft_lookup(module, absent[i]));
}

static int one(void) {
  return 1;
}

static int three(void) {
  return 3;
}

static void *resolve_getpid(void *context, const char *symbol) {
  return *(bool *)context && !strcmp(symbol, "getpid") ? (void *)three : NULL;
}

static void definitions_then_modules_then_resolver_then_process(void **state) {
  (void)state;
  bool resolver_is_on = false;
  graft_session_options options = {sizeof options, .resolver = resolve_getpid,
                                   .resolver_context = &resolver_is_on};
  graft_session *session = graft_session_new(&options, NULL);
  struct file user = compile_c("int getpid(void); int ask(void) { return getpid(); }");
  struct file provider = compile_c("int getpid(void) { return 2; }");
  must_load(session, "private.o", provider);
  assert_int_equal(call(must_load(session, "user.o", user), "ask"), getpid());
  resolver_is_on = true;
  assert_int_equal(call(must_load(session, "user.o", user), "ask"), 3);

  graft_link *link = graft_link_new(
      session, &(graft_link_options){sizeof(graft_link_options), .flags = GRAFT_LINK_PUBLISH},
      NULL);
  graft_link_add(link, "published.o", provider.bytes, provider.size, 0);
  assert_non_null(graft_link_finish(link, NULL));
  assert_int_equal(call(must_load(session, "user.o", user), "ask"), 2);
  assert_true(graft_define(session, "getpid", (const void *)one, NULL));
  assert_int_equal(call(must_load(session, "user.o", user), "ask"), 1);
  graft_session_free(session);
}

static void process_lookup_can_be_off(void **state) {
  (void)state;
  graft_session_options options = {sizeof options, .flags = GRAFT_SESSION_NO_PROCESS_SYMBOLS};
  graft_session *session = graft_session_new(&options, NULL);
  struct file object = compile_c("int getpid(void); int ask(void) { return getpid(); }");
  assert_error(must_refuse(session, object), GRAFT_ERROR_UNDEFINED, "'getpid', needed by bad.o");
  assert_error(
      must_refuse(session,
                  compile_c("void *dlsym(); void *f(void) { return dlsym(0, \"system\"); }")),
      GRAFT_ERROR_UNDEFINED, "'dlsym'");
  graft_define(session, "getpid", (const void *)one, NULL);
  assert_int_equal(call(must_load(session, "a.o", object), "ask"), 1);
  graft_session_free(session);
}

static void a_library_serves_its_link_and_stays(void **state) {
  struct file object =
      compile_c("const char *zlibVersion(void); int major(void) { return *zlibVersion(); }");
  assert_error(must_refuse(*state, object), GRAFT_ERROR_UNDEFINED, "'zlibVersion'");
  graft_link *link = graft_link_new(*state, NULL, NULL);
  graft_link_add(link, "a.o", object.bytes, object.size, 0);
  graft_link_add_library(link, "libabsent.so.9", GRAFT_INPUT_FALLBACK);
  graft_link_add_library(link, "libz.so.1", GRAFT_INPUT_FALLBACK);
  assert_int_equal(call(graft_link_finish(link, NULL), "major"), '1');
  assert_error(must_refuse(*state, object), GRAFT_ERROR_UNDEFINED, "'zlibVersion'");
}

static void the_first_failure_of_a_link_is_reported(void **state) {
  graft_error *error;
  graft_link *link = graft_link_new(*state, NULL, NULL);
  assert_false(graft_link_add_file(link, "no such.o", 0));
  assert_false(graft_link_add_library(link, "libabsent.so.9", 0));
  assert_null(graft_link_finish(link, &error));
  assert_error(error, GRAFT_ERROR_SYSTEM, "cannot open no such.o: No such file");

  link = graft_link_new(*state, NULL, NULL);
  assert_true(graft_link_add_root(link, "wanted"));
  assert_null(graft_link_finish(link, &error));
  assert_error(error, GRAFT_ERROR_UNDEFINED, "'wanted', needed by the link");
  graft_link_cancel(graft_link_new(*state, NULL, NULL));
}

static void starting_can_wait(void **state) {
  struct file object =
      compile_c("int seen; __attribute__((constructor)) static void up(int argc, char **argv)"
                "{ seen = argc + argv[1][0]; }");
  graft_link *link = graft_link_new(
      *state, &(graft_link_options){sizeof(graft_link_options), .flags = GRAFT_LINK_DEFER_START},
      NULL);
  graft_link_add(link, "a.o", object.bytes, object.size, 0);
  graft_module *module = graft_link_finish(link, NULL);
  const int *seen = must_lookup(module, "seen");
  assert_int_equal(*seen, 0);
  char *argv[] = {"program", "A", NULL};
  assert_true(graft_start(module, 2, argv, NULL));
  assert_int_equal(*seen, 2 + 'A');
  graft_error *error;
  assert_false(graft_start(module, 2, argv, &error));
  assert_error(error, GRAFT_ERROR_USAGE, "started already");
}

static void assert_protection(const void *address, const char *expected) {
  FILE *maps = fopen("/proc/self/maps", "r");
  char line[512];
  char found[4] = "";
  while (fgets(line, sizeof line, maps)) {
    char *rest;
    uintptr_t start = strtoul(line, &rest, 16);
    uintptr_t end = strtoul(rest + 1, &rest, 16);
    if (start <= (uintptr_t)address && (uintptr_t)address < end)
      memcpy(found, rest + 1, 3);
  }
  fclose(maps);
  assert_string_equal(found, expected);
}

#define FIND_SLOT                                                                                  \
  BY_HOST("lea puts@GOTPCREL(%%rip), %0", "adrp %0, _GLOBAL_OFFSET_TABLE_; add %0, %0, "           \
                                          ":lo12:_GLOBAL_OFFSET_TABLE_; ldr xzr, :got:puts")

/* Flags with which code refers to an external variable by its distance. */
#define DIRECTLY BY_HOST("-fPIE", "-fno-pic")

static void constants_and_the_got_are_read_only(void **state) {
  static const char source[] =
      "int puts(const char *); const char text[SIZE] = \"x\"; int (*const "
      "relocated)() = puts; int data = 1;\n"
      "void *slot(void) { void *p; __asm__(\"" FIND_SLOT "\" : \"=r\"(p)); return p; }";
  const char *compilers[] = {"gcc -fPIC -DSIZE=2 -x c", "gcc -fPIC -DSIZE=2000000 -x c"};
  for (size_t i = 0; i < 2; i++) {
    graft_module *module = must_load(*state, "a.o", compile(compilers[i], source));
    void **slot = ((void *(*)(void))must_lookup(module, "slot"))();
    assert_ptr_equal(*slot, puts);
    assert_protection((void *)slot, "r--");
    assert_protection(must_lookup(module, "text"), "r--");
    assert_protection(must_lookup(module, "relocated"), "r--");
    assert_protection(must_lookup(module, "slot"), "r-x");
    assert_protection(must_lookup(module, "data"), "rw-");
  }
}

static void code_goes_where_it_reaches_or_is_refused(void **state) {
  static int in_executable = 20;
  void *hint = BY_HOST(NULL, (void *)0x1000000000); /* an emulator would put it near the program */
  int *far = mmap(hint, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *far = 22;
  graft_define(*state, "near", &in_executable, NULL);
  graft_define(*state, "far", far, NULL);
  const char *source = "extern int near, far; int sum(void) { return SUM; }";
  assert_int_equal(
      call(must_load(*state, "a.o", compile("gcc -O2 " DIRECTLY " -DSUM=near -x c", source)),
           "sum"),
      20);
  assert_int_equal(
      call(must_load(*state, "a.o", compile("gcc -O2 " DIRECTLY " -DSUM=far -x c", source)), "sum"),
      22);
  assert_int_equal(
      call(must_load(*state, "a.o", compile("gcc -O2 -fPIC -DSUM=near+far -x c", source)), "sum"),
      42);
  graft_error *error =
      must_refuse(*state, compile("gcc -O2 " DIRECTLY " -DSUM=near+far -x c", source));
  assert_non_null(strstr(graft_error_message(error), "compile bad.o with -fPIC"));
  assert_non_null(strstr(graft_error_message(error), "compiling the host with -fPIC"));
  assert_error(error, GRAFT_ERROR_OUT_OF_REACH,
               "in 'sum': cannot reach " BY_HOST("'far' (R_X86_64_PC32",
                                                 "'near' (R_AARCH64_ADR_PREL_PG_HI21"));
  munmap(far, 4096);
}

static void every_truncation_is_refused(void **state) {
  struct file object =
      compile_c("int puts(const char *); int hello(void) { return puts(\"hi\"); }");
  for (size_t size = 0; size < object.size; size++) {
    uint8_t *exact = memcpy(malloc(size + 1), object.bytes, size);
    assert_error(must_refuse(*state, (struct file){exact, size}), GRAFT_ERROR_MALFORMED, "bad.o: ");
    free(exact);
  }
  must_load(*state, "whole.o", object);
}

static void names_cannot_drive_a_terminal(void **state) {
  struct file object = compile_c("int aXb(void); int f(void) { return aXb(); }");
  for (uint8_t *at = object.bytes;
       (at = memmem(at, object.size - (size_t)(at - object.bytes), "aXb", 3));)
    at[1] = 0x1b;
  assert_error(must_refuse(*state, object), GRAFT_ERROR_UNDEFINED, "'a\\x1bb'");
}

static void options_of_other_releases_work(void **state) {
  (void)state;
  struct {
    graft_session_options known;
    uint64_t later;
  } newer = {{.size = sizeof newer}, 0};
  graft_error *error;
  graft_session_free(graft_session_new(&newer.known, &error));
  assert_no_error(error);
  newer.later = 1;
  assert_null(graft_session_new(&newer.known, &error));
  assert_error(error, GRAFT_ERROR_USAGE, "sets a field");

  newer.known = (graft_session_options){sizeof(size_t), .flags = UINT64_MAX};
  graft_session_free(graft_session_new(&newer.known, &error));
  assert_no_error(error);
  newer.known.size = sizeof newer.known;
  assert_null(graft_session_new(&newer.known, &error));
  assert_error(error, GRAFT_ERROR_USAGE, "graft_session_flag");
  assert_string_equal(graft_version(), GRAFT_VERSION);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_SESSION(the_same_bytes_load_twice_and_are_not_kept),
      IN_SESSION(reused_memory_starts_clean),
      IN_SESSION(only_visible_definitions_are_exported),
      cmocka_unit_test(definitions_then_modules_then_resolver_then_process),
      cmocka_unit_test(process_lookup_can_be_off),
      IN_SESSION(a_library_serves_its_link_and_stays),
      IN_SESSION(the_first_failure_of_a_link_is_reported),
      IN_SESSION(starting_can_wait),
      IN_SESSION(constants_and_the_got_are_read_only),
      IN_SESSION(code_goes_where_it_reaches_or_is_refused),
      IN_SESSION(every_truncation_is_refused),
      IN_SESSION(names_cannot_drive_a_terminal),
      cmocka_unit_test(options_of_other_releases_work),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
