/* --threads, and the pool that the command gives to a large link.
 *
 * Once a process has called pthread_create, glibc and libstdc++ use locks and atomic instructions
 * for good, in malloc, stdio and shared_ptr. A program must not find its process so. So these
 * threads come from clone, and the C library never hears of them. That is enough for the link's
 * tasks, which allocate nothing and take no lock. */
#include "command.h"

#include <graft/threads.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
  MOST_HELPERS = 128,
  STACK_BYTES = 256 << 10,
  FUTEX_WAIT = 0,
};

static struct helper {
  char *stack;
  void (*task)(void *argument);
  void *argument;
  pid_t id;
  atomic_int running_id; /* the kernel clears it once the thread is off its stack */
} helpers[MOST_HELPERS];

static graft_thread_options settings = {.size = sizeof settings};

static int run_helper(void *context) {
  const struct helper *helper = context;
  helper->task(helper->argument);
  return 0;
}

/* The kernel counts a thread among its process's for a moment after it has left its stack. */
static void join(struct helper *helper) {
  while (helper->running_id)
    syscall(SYS_futex, &helper->running_id, FUTEX_WAIT, helper->id, NULL);
  while (helper->id > 0 && syscall(SYS_tgkill, getpid(), helper->id, 0) == 0)
    sched_yield();
}

static bool submit(void *unused, void (*task)(void *argument), void *argument) {
  const int as_thread = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
                        CLONE_SYSVSEM | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
  struct helper *helper = helpers;
  while (helper->running_id)
    if (++helper == helpers + MOST_HELPERS)
      return false;
  join(helper);
  if (!helper->stack) {
    void *stack =
        mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED)
      return false;
    helper->stack = stack;
  }
  helper->task = task;
  helper->argument = argument;
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &before);
  helper->id = clone(run_helper, helper->stack + STACK_BYTES, as_thread, helper,
                     &helper->running_id, NULL, &helper->running_id);
  sigprocmask(SIG_SETMASK, &before, NULL);
  return helper->id > 0;
}

#ifdef __GLIBC__
#define IS_GLIBC true
#else
#define IS_GLIBC false
#endif

/* Every sanitizer's runtime defines this. */
extern void __sanitizer_set_report_path(const char *path) __attribute__((weak)); // NOLINT

/* The library starts pthreads instead in two cases: under a sanitizer, whose wrappers of memcpy and
 * strlen need to know each thread, and on musl, whose clone refuses to make a thread. */
static void use_threads(struct command *command, graft_link *link) {
  settings.submit = IS_GLIBC && !__sanitizer_set_report_path ? submit : NULL;
  graft_link_use_threads(link, &settings);
}

static void end_threads(struct command *command) {
  for (struct helper *helper = helpers; helper < helpers + MOST_HELPERS && helper->stack;
       helper++) {
    join(helper);
    munmap(helper->stack, STACK_BYTES);
    *helper = (struct helper){0};
  }
}

static void set_threads(struct command *command, const char *count) {
  settings.threads = parse_number("--threads", count);
  if (count[0] == '-')
    fail_misused("--threads needs a count, not '%s'", count);
}

static void use_one_thread(struct command *command, const char *value) {
  settings.threads = 1;
}

static const struct option_spec options[] = {
    {"--threads", NULL, "N", ALL_VERBS, set_threads,
     "share a large link between N threads (default: one\nfor each processor, up to 16)"},
    {"--no-threads", NULL, NULL, ALL_VERBS, use_one_thread, "the same as --threads 1"},
    {0},
};

const struct feature threads_feature = {
    .options = options, .prepare = use_threads, .linked = end_threads};
