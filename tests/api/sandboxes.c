/* Hosts that have given up some of their rights. Each test restricts a child of its own. */
#include "support/host.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef SYS_readlink
#define READLINK SYS_readlink
#else
#define READLINK SYS_readlinkat
#endif

static struct file small, large, chooser;

static int compile_objects(void **state) {
  (void)state;
  small = padded_object(1, 0);
  large = padded_object(2, LARGE_PADDING);
  /* An ifunc's slot is written after sealing, and the backtrace needs the unwind table. */
  chooser = compile_c("#include <execinfo.h>\n"
                      "static long depth(void) { void *frames[4]; return backtrace(frames, 4); }\n"
                      "static void *choose(void) { return depth; }\n"
                      "long check(void) __attribute__((ifunc(\"choose\")));");
  return 0;
}

/* Fails the system call if its third argument has all of `bits`. */
static void forbid(uint32_t number, uint32_t bits, uint32_t cause) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 4),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, bits),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, bits, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | cause),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
    _exit(EXIT_SKIPPED);
}

static void deny_write_execute(void) {
  enum {
    SET_MDWE = 65, /* Linux 6.3 */
    REFUSE_EXEC_GAIN = 1
  };
  if (prctl(SET_MDWE, (long)REFUSE_EXEC_GAIN, 0L, 0L, 0L) != 0)
    _exit(EXIT_SKIPPED);
}

static void limit_file_size(rlim_t size) {
  assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){size, size}), 0);
}

static void use(graft_session *session) {
  for (int round = 0; round < 2; round++) {
    graft_module *modules[] = {must_load(session, "small.o", small),
                               must_load(session, "large.o", large),
                               must_load(session, "chooser.o", chooser)};
    assert_int_equal(call_long(modules[0], "check"), 1);
    assert_int_equal(call_long(modules[1], "check"), 2);
    assert_int_equal(call_long(modules[2], "check"), 4);
    for (int i = 0; i < 3; i++)
      must_unload(modules[i]);
  }
  assert_int_equal(resources_now().writable_code, 0);
}

static void assert_works(void) {
  graft_session *session = must_open((graft_session_options){0});
  use(session);
  graft_session_free(session);
}

static void assert_refused(uint64_t flags, const char *text) {
  graft_session *session = must_open((graft_session_options){.flags = flags});
  graft_error *error;
  assert_null(try_link(session, "small.o", small, 0, &error));
  assert_error(error, GRAFT_ERROR_SYSTEM, text);
  graft_session_free(session);
}

static void under_mdwe(void) {
  deny_write_execute();
  assert_works();
  assert_refused(GRAFT_SESSION_ANONYMOUS_MEMORY, "leave out GRAFT_SESSION_ANONYMOUS_MEMORY");
}

/* MDWE lets a process write to its constants, though it could never run such a page again. */
static void a_child_writes_under_mdwe(void) {
  struct file object = compile_c("const long k = 7;");
  deny_write_execute();
  graft_session *session = must_open((graft_session_options){0});
  graft_module *runner = must_load(session, "small.o", small);
  volatile long *constant = must_lookup(must_load(session, "k.o", object), "k");
  pid_t child = fork_for_test();
  if (child == 0) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    if (mprotect((char *)constant - (uintptr_t)constant % page, page, PROT_READ | PROT_WRITE) == 0)
      *constant = 0;
    _exit(*constant || call_long(runner, "check") != 1);
  }
  wait_for_child(child);
  assert_int_equal(*constant, 7);
  assert_int_equal(call_long(runner, "check"), 1);
}

static void under_systemds_filter(void) {
  forbid(SYS_mprotect, PROT_EXEC, EPERM);
  forbid(SYS_mmap, PROT_WRITE | PROT_EXEC, EPERM);
  assert_works();
}

static void without_memfd(void) {
  forbid(SYS_memfd_create, 0, ENOSYS);
  assert_works();
}

static void without_memfd_after_a_fork(void) {
  graft_session *session = must_open((graft_session_options){0});
  graft_module *inherited = must_load(session, "small.o", small);
  pid_t child = fork_for_test();
  if (child == 0) {
    forbid(SYS_memfd_create, 0, EPERM);
    use(session);
    _exit(call_long(inherited, "check") != 1);
  }
  wait_for_child(child);
}

static void without_memfd_under_mdwe(void) {
  deny_write_execute();
  forbid(SYS_memfd_create, 0, EPERM);
  assert_refused(0,
                 "may not make memory executable, and cannot use a memfd: Operation not permitted");
}

static void without_memfd_or_a_folder(void) {
  forbid(SYS_memfd_create, 0, ENOSYS);
  setenv("TMPDIR", "/dev/null", true);
  assert_refused(0, "(memfd_create: Function not implemented), nor in /dev/null: Not a directory");
}

static void without_proc(void) {
  forbid(READLINK, 0, ENOENT);
  assert_works();
  deny_write_execute();
  assert_works();
}

static void without_proc_or_a_folder(void) {
  forbid(READLINK, 0, ENOENT);
  setenv("TMPDIR", "/dev/null", true);
  assert_refused(0, "(reading /proc/self: No such file or directory), nor in /dev/null");
}

static void with_small_files_only(void) {
  limit_file_size(64 << 10);
  assert_works();
  limit_file_size(0);
  assert_refused(0, "File too large");
}

static void run(void **state) {
  run_in_child((void (*)(void))*state);
}

#define TEST(function) {.name = #function, .test_func = run, .initial_state = (void *)function}

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(under_mdwe),
      TEST(a_child_writes_under_mdwe),
      TEST(under_systemds_filter),
      TEST(without_memfd),
      TEST(without_memfd_after_a_fork),
      TEST(without_memfd_under_mdwe),
      TEST(without_memfd_or_a_folder),
      TEST(without_proc),
      TEST(without_proc_or_a_folder),
      TEST(with_small_files_only),
  };
  return cmocka_run_group_tests(tests, compile_objects, NULL);
}
