/* Fails each allocation and each system call of a piece of work in turn. Every failure must be
 * either survived or reported, leak nothing, and leave the session able to do the same work. */
#include "support/host.h"

#include <dlfcn.h>
#include <errno.h>
#include <gnu/libc-version.h>
#include <graft/bpf.h>
#include <graft/reload.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

/* ---- The work ---- */

static struct file small, large, provider, user, member, starter, dynamic_tls, static_tls, macho,
    low, editable, bpf;
static char folder[] = P_tmpdir "/graft-faults-XXXXXX";
static char archive_path[64], large_path[64], member_path[64];

/* Linked code uses these. */
long started;
_Thread_local long host_local = 2;

/* Each piece of work returns false with an error, or true after checking its answer. It leaves its
 * modules in the session. */
typedef bool work_function(graft_session *session, graft_error **error);

static bool answers(graft_module *module) {
  if (module)
    assert_int_equal(call_long(module, "check"), 42);
  return module != NULL;
}

static bool one_object(graft_session *session, graft_error **error) {
  return answers(try_link(session, "small.o", small, 0, error));
}

static bool low_addresses(graft_session *session, graft_error **error) {
  return answers(try_link(session, "low.o", low, 0, error));
}

static bool a_large_file(graft_session *session, graft_error **error) {
  graft_link *link = graft_link_new(session, NULL, error);
  if (link)
    graft_link_add_file(link, large_path, 0);
  graft_module *module = graft_link_finish(link, error);
  return answers(module) && graft_unload(module, error);
}

static bool an_archive_and_a_library(graft_session *session, graft_error **error) {
  graft_link_options options = {sizeof options, GRAFT_LINK_GC_SECTIONS, "program", "check"};
  graft_link *link = graft_link_new(session, &options, error);
  if (link) {
    graft_link_add(link, "user.o", user.bytes, user.size, 0);
    graft_link_add_file(link, archive_path, 0);
    graft_link_add_library(link, "libm.so.6", 0);
  }
  return answers(graft_link_finish(link, error));
}

static bool publishing(graft_session *session, graft_error **error) {
  if (!graft_define(session, "defined", &started, error))
    return false;
  graft_module *first = try_link(session, "provider.o", provider, GRAFT_LINK_PUBLISH, error);
  return first && answers(try_link(session, "user.o", user, 0, error)) &&
         graft_unload_with_dependants(first, error);
}

static bool constructors_and_ifuncs(graft_session *session, graft_error **error) {
  return answers(try_link(session, "starter.o", starter, 0, error));
}

/* A thread's first access cannot fail and return, so this only links. */
static bool dynamic_thread_locals(graft_session *session, graft_error **error) {
  return try_link(session, "dynamic.o", dynamic_tls, 0, error) != NULL;
}

static bool static_thread_locals(graft_session *session, graft_error **error) {
  return answers(try_link(session, "static.o", static_tls, 0, error));
}

static bool reloading(graft_session *session, graft_error **error) {
  graft_module *module = try_link(session, "one.o", editable, GRAFT_LINK_RELOADABLE, error);
  return module && graft_reload(module, NULL, editable.bytes, editable.size, error) &&
         graft_reload_free_old(module, error) && answers(module);
}

static bool mach_o(graft_session *session, graft_error **error) {
  return answers(try_link(session, "macho.o", macho, 0, error));
}

static bool bpf_with_a_map(graft_session *session, graft_error **error) {
  graft_module *module = try_link(session, "program.bpf.o", bpf, 0, error);
  const graft_bpf_program *program = module ? graft_bpf_find_program(module, "check", error) : NULL;
  uint64_t result;
  if (!program || !graft_bpf_run(program, NULL, &result, error))
    return false;
  assert_int_equal(result, 42);
  return true;
}

static void save(char path[64], const char *name, struct file content) {
  snprintf(path, 64, "%s/%s", folder, name);
  FILE *stream = fopen(path, "wb");
  assert_non_null(stream);
  assert_int_equal(fwrite(content.bytes, 1, content.size, stream), content.size);
  fclose(stream);
}

static void write_files(void) {
  assert_non_null(mkdtemp(folder));
  save(large_path, "large.o", large);
  save(member_path, "member.o", member);
  snprintf(archive_path, sizeof archive_path, "%s/lib.a", folder);
  char command[200];
  snprintf(command, sizeof command, "ar rcs %s %s", archive_path, member_path);
  assert_int_equal(system(command), 0);
}

static int make_inputs(void **state) {
  (void)state;
  small = padded_object(42, 0);
  large = padded_object(42, LARGE_PADDING);
  low = compile("gcc -fno-pic -x c", "long n = 42; long check(void) { long *p = &n; return *p; }");
  provider =
      compile_c("extern long defined; void *used = &defined; long other(void) { return 40; }");
  user = compile_c("long other(void); long check(void) { return other() + 2; }");
  member = compile_c("double sqrt(double); double n = 1600; long other(void) { return sqrt(n); }");
  starter = compile_c("extern long started;\n"
                      "__attribute__((constructor)) static void start(void) { started++; }\n"
                      "__attribute__((destructor)) static void end(void) { started--; }\n"
                      "static long answer(void) { return 42; }\n"
                      "static void *choose(void) { return answer; }\n"
                      "long check(void) __attribute__((ifunc(\"choose\")));");
  const char *locals = "extern __thread long host_local; __thread long n = 40;\n"
                       "long check(void) { return n + host_local; }";
  dynamic_tls = compile_c(locals);
  static_tls = compile("gcc -O2 -x c", locals);
  editable = compile("gcc -O2 -fPIC -ffunction-sections -fdata-sections -x c",
                     "long n = 42; long check(void) { return n; }");
  macho = compile("clang-22 --target=" BY_HOST("x86_64", "arm64") "-apple-macos11 -O2 -x c",
                  "long atol(const char *); char text[] = \"41\";\n"
                  "long check(void) { return atol(text) + 1; }");
  bpf = compile("clang-22 --target=bpf -O2 -g -x c",
                "struct { int (*type)[1], (*max_entries)[4], *key, *value; } map\n"
                "    __attribute__((section(\".maps\")));\n"
                "int base = 40;\n"
                "long check(void) { int key = 1, value = 2;\n"
                "  ((long (*)(void *, void *, void *, long))2)(&map, &key, &value, 0);\n"
                "  int *found = ((void *(*)(void *, void *))1)(&map, &key);\n"
                "  return found ? base + *found : 0; }");
  write_files();
  /* glibc leaks a mapping when it fails halfway through a library of the host's choosing. */
  assert_non_null(dlopen("libm.so.6", RTLD_NOW));
  return 0;
}

static int remove_files(void **state) {
  (void)state;
  return unlink(large_path) | unlink(member_path) | unlink(archive_path) | rmdir(folder);
}

/* ---- The faults ---- */

enum fault {
  NO_FAULT,
  HOST_ALLOCATOR,
  MALLOC,
  SYSTEM_CALL,
};

static volatile struct {
  enum fault kind;
  size_t countdown;
} fault;

static bool strikes(enum fault kind) {
  return fault.kind == kind && fault.countdown && --fault.countdown == 0;
}

static bool is_in_same_object(const void *address, const void *other) {
  Dl_info first, second;
  return dladdr(address, &first) && dladdr(other, &second) && first.dli_fbase == second.dli_fbase;
}

/* Errors, exit handlers and thread-locals use malloc. Only graft's own calls fail: the dynamic
 * loader does not survive every failure. The sanitizers have a malloc of their own. */
static size_t block_count;

#if !IS_SANITIZED
enum {
  MOST_BLOCKS = 256
};
static void *blocks[MOST_BLOCKS]; /* that graft took during the work, and still has */

void *__libc_calloc(size_t count, size_t size);
void __libc_free(void *memory);

static void *allocate_for(const void *caller, size_t count, size_t size) {
  if (fault.kind != MALLOC || !is_in_same_object(caller, &started))
    return __libc_calloc(count, size);
  if (block_count == MOST_BLOCKS)
    abort();
  return strikes(MALLOC) ? NULL : (blocks[block_count++] = __libc_calloc(count, size));
}

void *malloc(size_t size) {
  return allocate_for(__builtin_return_address(0), 1, size);
}

void *calloc(size_t nmemb, size_t size) {
  return allocate_for(__builtin_return_address(0), nmemb, size);
}

void free(void *ptr) {
  for (size_t i = 0; i < block_count; i++)
    if (blocks[i] == ptr)
      blocks[i] = blocks[--block_count];
  __libc_free(ptr);
}
#endif

#ifdef __aarch64__
#define UNLINK SYS_unlinkat
#define REGISTERS(context) (long *)(context)->uc_mcontext.regs
static const int result_register = 0, arguments[] = {0, 1, 2, 3, 4, 5};
#else
#define UNLINK SYS_unlink
#define REGISTERS(context) (long *)(context)->uc_mcontext.gregs
static const int result_register = REG_RAX,
                 arguments[] = {REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9};
#endif

/* Headers before Linux 5.11 lack these. */
#ifndef PR_SET_SYSCALL_USER_DISPATCH
#define PR_SET_SYSCALL_USER_DISPATCH 59
#define PR_SYS_DISPATCH_ON 1
#define SYSCALL_DISPATCH_FILTER_ALLOW 0
#define SYSCALL_DISPATCH_FILTER_BLOCK 1
#endif

/* With syscall user dispatch, each system call raises SIGSYS while this says so. That reaches those
 * of the dynamic loader too. */
static volatile char dispatch = SYSCALL_DISPATCH_FILTER_ALLOW;

/* Releasing cannot fail, and the rest are not requests for a resource. */
static bool can_fail(long number, const void *caller) {
  return number != SYS_close && number != SYS_munmap && number != UNLINK && number != SYS_brk &&
         number != SYS_futex && number != SYS_getpid && number != SYS_gettid &&
         (is_in_same_object(caller, gnu_get_libc_version()) ||
          is_in_same_object(caller, (void *)getauxval(AT_BASE)));
}

static void on_system_call(int signal, siginfo_t *info, void *context) {
  (void)signal;
  dispatch = SYSCALL_DISPATCH_FILTER_ALLOW;
  long *registers = REGISTERS((ucontext_t *)context);
  int saved_errno = errno;
  if (can_fail(info->si_syscall, info->si_call_addr) && strikes(SYSTEM_CALL)) {
    registers[result_register] = -ENOMEM;
  } else {
    long result = syscall(info->si_syscall, registers[arguments[0]], registers[arguments[1]],
                          registers[arguments[2]], registers[arguments[3]], registers[arguments[4]],
                          registers[arguments[5]]);
    registers[result_register] = result == -1 ? -errno : result;
  }
  errno = saved_errno;
  dispatch = SYSCALL_DISPATCH_FILTER_BLOCK;
}

/* The code that returns from a signal handler has to be exempt. */
static bool intercept_system_calls(void) {
  const long restorer_bytes = 16;
  struct sigaction action = {.sa_sigaction = on_system_call, .sa_flags = SA_SIGINFO};
  return sigaction(SIGSYS, &action, NULL) == 0 && sigaction(SIGSYS, NULL, &action) == 0 &&
         prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, action.sa_restorer, restorer_bytes,
               &dispatch) == 0;
}

/* ---- The test ---- */

struct plan {
  work_function *work;
  enum fault kind;
  uint64_t session_flags;
  bool follows_a_fork; /* so that the work begins by moving a region */
};

static graft_session *open_after_fork(const graft_session_options *options, graft_module **kept) {
  graft_session *session = must_open(*options);
  *kept = must_load(session, "kept.o", small);
  pid_t child = fork_for_test();
  if (child == 0)
    _exit(EXIT_SUCCESS);
  wait_for_child(child);
  return session;
}

static void check_outcome(bool has_succeeded, graft_error *error) {
  assert_int_equal(has_succeeded, error == NULL);
  if (error && graft_error_kind_of(error) != GRAFT_ERROR_NO_MEMORY)
    assert_error(error, GRAFT_ERROR_SYSTEM, "");
  else
    graft_error_free(error);
}

/* Returns whether the work got as far as the fault, and counts the errors. */
static bool attempt(struct plan plan, size_t position, size_t *errors) {
  struct ledger ledger = {0};
  graft_session_options options = options_with(&ledger);
  if (plan.kind == SYSTEM_CALL) /* the default allocator makes system calls of its own */
    options = (graft_session_options){.size = sizeof options};
  options.flags = plan.session_flags;
  graft_module *kept = NULL;
  graft_session *session = plan.follows_a_fork ? open_after_fork(&options, &kept) : NULL;
  graft_error *error;

  ledger.failing_call = plan.kind == HOST_ALLOCATOR ? ledger.calls + position : 0;
  fault.kind = plan.kind;
  fault.countdown = position;
  dispatch =
      plan.kind == SYSTEM_CALL ? SYSCALL_DISPATCH_FILTER_BLOCK : SYSCALL_DISPATCH_FILTER_ALLOW;
  if (!session)
    session = graft_session_new(&options, &error);
  bool has_succeeded = session && plan.work(session, &error);
  dispatch = SYSCALL_DISPATCH_FILTER_ALLOW;
  fault.kind = NO_FAULT;
  bool has_struck = ledger.failing_call ? ledger.calls >= ledger.failing_call : !fault.countdown;
  ledger.failing_call = 0;

  assert_true(has_succeeded || has_struck);
  check_outcome(has_succeeded, error);
  *errors += !has_succeeded;
  if (session) {
    plan.work(session, &error);
    assert_no_error(error);
  }
  answers(kept);
  graft_session_free(session);
  assert_int_equal(ledger.bytes, 0);
  assert_int_equal(block_count, 0);
  assert_int_equal(started, 0);
  return has_struck;
}

static void fail_each_in_turn(struct plan plan) {
  size_t errors = 0;
  attempt(plan, SIZE_MAX / 2, &errors); /* for what a process sets up only once */
  struct resources before = resources_now();
  for (size_t position = 1; attempt(plan, position, &errors); position++)
    assert_resources_equal(before, resources_now());
  assert_true(errors > 0);
}

static void fail_each(work_function *work, enum fault kind) {
  if ((kind == MALLOC && IS_SANITIZED) || (kind == SYSTEM_CALL && !intercept_system_calls()))
    skip();
  fail_each_in_turn((struct plan){work, kind, 0, false});
  if (work != one_object && work != constructors_and_ifuncs)
    return;
  fail_each_in_turn((struct plan){work, kind, 0, true});
  fail_each_in_turn((struct plan){work, kind, GRAFT_SESSION_ANONYMOUS_MEMORY, false});
}

static void allocator(void **state) {
  fail_each((work_function *)*state, HOST_ALLOCATOR);
}

static void mallocs(void **state) {
  fail_each((work_function *)*state, MALLOC);
}

static void system_calls(void **state) {
  fail_each((work_function *)*state, SYSTEM_CALL);
}

static void a_small_link_makes_no_system_call(void **state) {
  (void)state;
  if (!intercept_system_calls())
    skip();
  graft_session *session = must_open((graft_session_options){0});
  must_unload(must_load(session, "small.o", small));
  fault.kind = SYSTEM_CALL;
  fault.countdown = 1;
  dispatch = SYSCALL_DISPATCH_FILTER_BLOCK;
  for (int i = 0; i < 100; i++) {
    graft_module *module = must_load(session, "small.o", small);
    answers(module);
    must_unload(module);
  }
  dispatch = SYSCALL_DISPATCH_FILTER_ALLOW;
  fault.kind = NO_FAULT;
  assert_int_equal(fault.countdown, 1);
  graft_session_free(session);
}

#define TEST(run, work) {.name = #work ", " #run, .test_func = run, .initial_state = (void *)work}
#define TESTS(work) TEST(allocator, work), TEST(mallocs, work), TEST(system_calls, work)

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_small_link_makes_no_system_call),
      TESTS(one_object),
      TESTS(low_addresses),
      TESTS(a_large_file),
      TESTS(an_archive_and_a_library),
      TESTS(publishing),
      TESTS(constructors_and_ifuncs),
      TESTS(dynamic_thread_locals),
      TESTS(static_thread_locals),
      TESTS(reloading),
      TESTS(mach_o),
      TESTS(bpf_with_a_map),
  };
  return cmocka_run_group_tests(tests, make_inputs, remove_files);
}
