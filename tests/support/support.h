/* What cmocka tests share: objects made from source, and checks of errors. Whatever goes wrong in
 * these calls fails the running test. */
#ifndef GRAFT_TESTS_SUPPORT_H
#define GRAFT_TESTS_SUPPORT_H

#include <graft/graft.h>

/* cmocka.h needs these first. */
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* cmocka 2 has renamed this. */
#ifdef assert_uint_in_range
#undef assert_in_range
#define assert_in_range assert_uint_in_range
#endif

/* A test program that returns this from main is reported as skipped. */
enum {
  EXIT_SKIPPED = 77
};

/* One of two values, by the processor that the test runs on. */
#ifdef __aarch64__
#define BY_HOST(x86_64, aarch64) aarch64
#else
#define BY_HOST(x86_64, aarch64) x86_64
#endif

/* The contents of a file. They last until the program ends, so tests do not free them. */
struct file {
  uint8_t *bytes;
  size_t size;
};

struct file read_file(const char *path);

/* Runs `compiler`, a shell command that names the language, such as "gcc -O2 -x c", on `source`.
 * If $GRAFT_TEST_OBJECTS names a folder, objects are kept there and used again. That lets a test
 * that has run once be run in a guest system with no compiler. */
struct file compile(const char *compiler, const char *source);

/* With gcc -O2 -fPIC, g++ -O2 -fPIC, and GNU as. */
struct file compile_c(const char *source);
struct file compile_cxx(const char *source);
struct file assemble(const char *source);

/* Runs `compiler` on a file, whose `path` starts at the root of the source tree. */
struct file compile_fixture(const char *compiler, const char *path);

/* A set-up and a teardown that keep a session with default options in *state. */
int set_up_session(void **state);
int tear_down_session(void **state);
#define IN_SESSION(test) cmocka_unit_test_setup_teardown(test, set_up_session, tear_down_session)

/* Loads an object that must link. */
graft_module *must_load(graft_session *session, const char *name, struct file object);

/* Loads an object, as "bad.o", that must not link. */
graft_error *must_refuse(graft_session *session, struct file object);

/* Finishes a link that must succeed. */
graft_module *must_finish(graft_link *link);

/* The address of a symbol that must exist. */
void *must_lookup(const graft_module *module, const char *symbol);

/* Calls `int function(void)`. */
int call(const graft_module *module, const char *function);

/* Fails with the error's message, if there is an error. */
#define assert_no_error(error) check_no_error(error, __FILE__, __LINE__)
void check_no_error(graft_error *error, const char *file, int line);

/* Requires an error of `kind` whose message contains `text`, and frees it. */
#define assert_error(error, kind, text) check_error(error, kind, text, __FILE__, __LINE__)
void check_error(graft_error *error, graft_error_kind kind, const char *text, const char *file,
                 int line);

#endif
