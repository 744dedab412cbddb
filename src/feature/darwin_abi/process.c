/* macOS's signals, child processes and limits. */
#include "feature/darwin_abi/streams.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* ---- Signal numbers and sets ---- */

enum {
  SIGNAL_COUNT = 32,
  NO_SIGNAL = -1, /* every call rejects it with EINVAL */
};

/* By macOS's number. This system has no SIGEMT or SIGINFO. */
static const int host_signals[SIGNAL_COUNT] = {
    0,       SIGHUP,  SIGINT,    SIGQUIT, SIGILL,   SIGTRAP,   SIGABRT, NO_SIGNAL,
    SIGFPE,  SIGKILL, SIGBUS,    SIGSEGV, SIGSYS,   SIGPIPE,   SIGALRM, SIGTERM,
    SIGURG,  SIGSTOP, SIGTSTP,   SIGCONT, SIGCHLD,  SIGTTIN,   SIGTTOU, SIGIO,
    SIGXCPU, SIGXFSZ, SIGVTALRM, SIGPROF, SIGWINCH, NO_SIGNAL, SIGUSR1, SIGUSR2,
};

static int host_signal(int number) {
  return (unsigned)number < SIGNAL_COUNT ? host_signals[number] : NO_SIGNAL;
}

static int signal_from_host(int host) {
  for (int number = 0; number < SIGNAL_COUNT; number++)
    if (host_signals[number] == host)
      return number;
  return host;
}

/* A sigset_t is 32 bits. */
static uint32_t bit_of(int number) {
  return 1U << ((unsigned)(number - 1) % SIGNAL_COUNT);
}

static sigset_t host_set(uint32_t set) {
  sigset_t host;
  sigemptyset(&host);
  for (int number = 1; number < SIGNAL_COUNT; number++)
    if (set & bit_of(number) && host_signals[number] != NO_SIGNAL)
      sigaddset(&host, host_signals[number]);
  return host;
}

static uint32_t set_from_host(const sigset_t *host) {
  uint32_t set = 0;
  for (int number = 1; number < SIGNAL_COUNT; number++)
    if (host_signals[number] != NO_SIGNAL && sigismember(host, host_signals[number]))
      set |= bit_of(number);
  return set;
}

static int darwin_sigemptyset(uint32_t *set) {
  *set = 0;
  return 0;
}

static int darwin_sigfillset(uint32_t *set) {
  *set = UINT32_MAX;
  return 0;
}

static int darwin_sigaddset(uint32_t *set, int number) {
  *set |= bit_of(number);
  return 0;
}

static int darwin_sigdelset(uint32_t *set, int number) {
  *set &= ~bit_of(number);
  return 0;
}

static int darwin_sigismember(const uint32_t *set, int number) {
  return (*set & bit_of(number)) != 0;
}

static int darwin_pthread_sigmask(int how, const uint32_t *set, uint32_t *old_set) {
  static const struct darwin_constant ways[] = {{1, SIG_BLOCK}, {2, SIG_UNBLOCK}, {3, SIG_SETMASK}};
  if (set && !darwin_find_constant(DARWIN_TABLE(ways), how, &how))
    return EINVAL;
  sigset_t host = host_set(set ? *set : 0);
  sigset_t old;
  int failure = pthread_sigmask(how, set ? &host : NULL, &old);
  if (!failure && old_set)
    *old_set = set_from_host(&old);
  return failure;
}

static int darwin_sigprocmask(int how, const uint32_t *set, uint32_t *old_set) {
  int failure = darwin_pthread_sigmask(how, set, old_set);
  return failure ? darwin_fail(failure) : 0;
}

/* ---- Handlers ---- */

enum {
  DARWIN_SA_RESTART = 0x2
};

/* SA_SIGINFO is missing: a handler's siginfo_t and ucontext_t are not translated. */
static const struct darwin_constant action_flags[] = {
    {0x1, SA_ONSTACK},        {DARWIN_SA_RESTART, SA_RESTART},
    {0x4, (int)SA_RESETHAND}, {0x8, SA_NOCLDSTOP},
    {0x10, SA_NODEFER},       {0x20, SA_NOCLDWAIT},
};

struct darwin_sigaction {
  sighandler_t handler;
  uint32_t mask;
  int flags;
};

static _Atomic(sighandler_t) handlers[SIGNAL_COUNT];

/* A handler of this system's own, which macOS code has replaced and may later put back. */
static struct sigaction displaced[SIGNAL_COUNT];

static void relay_signal(int host) {
  int number = signal_from_host(host);
  atomic_load (&handlers[number])(number);
}

static bool is_function(sighandler_t handler) {
  return handler != SIG_DFL && handler != SIG_IGN;
}

static bool prepare_action(int number, const struct darwin_sigaction *action,
                           struct sigaction *host) {
  *host = (struct sigaction){.sa_handler = action->handler, .sa_mask = host_set(action->mask)};
  if (!darwin_flags_to_host(DARWIN_TABLE(action_flags), action->flags, &host->sa_flags))
    return false;
  if (!is_function(action->handler))
    return true;
  if (action->handler == displaced[number].sa_handler) {
    *host = displaced[number];
  } else {
    atomic_store(&handlers[number], action->handler);
    host->sa_handler = relay_signal;
  }
  return true;
}

static int darwin_sigaction(int number, const struct darwin_sigaction *action,
                            struct darwin_sigaction *old_action) {
  if (host_signal(number) == NO_SIGNAL)
    return darwin_fail(EINVAL);
  sighandler_t relayed = atomic_load(&handlers[number]);
  struct sigaction host;
  struct sigaction old;
  if (action && !prepare_action(number, action, &host))
    return darwin_fail(EINVAL);
  if (sigaction(host_signals[number], action ? &host : NULL, &old) != 0)
    return darwin_fail(errno);
  if (old.sa_handler != relay_signal && is_function(old.sa_handler))
    displaced[number] = old;
  if (old_action)
    *old_action = (struct darwin_sigaction){
        old.sa_handler == relay_signal ? relayed : old.sa_handler, set_from_host(&old.sa_mask),
        darwin_flags_from_host(DARWIN_TABLE(action_flags), old.sa_flags)};
  return 0;
}

static sighandler_t darwin_signal(int number, sighandler_t handler) {
  struct darwin_sigaction action = {handler, 0, DARWIN_SA_RESTART};
  struct darwin_sigaction old = {0};
  return darwin_sigaction(number, &action, &old) == 0 ? old.handler : SIG_ERR;
}

static int darwin_raise(int number) {
  return raise(host_signal(number));
}

static int darwin_kill(pid_t process, int number) {
  return kill(process, host_signal(number));
}

static const char *darwin_strsignal(int number) {
  return strsignal(host_signal(number));
}

/* ---- Children ---- */

/* A status has the same fields on both systems, but a signal's number may be in one. */
static int status_from_host(int status) {
  if (status == -1)
    return darwin_fail(errno);
  if (WIFSTOPPED(status))
    return W_STOPCODE(signal_from_host(WSTOPSIG(status)));
  return WIFSIGNALED(status) ? (status & WCOREFLAG) | signal_from_host(WTERMSIG(status)) : status;
}

static long darwin_waitpid(pid_t process, int *status, int options) {
  static const struct darwin_constant wait_flags[] = {{0x1, WNOHANG}, {0x2, WUNTRACED}};
  if (!darwin_flags_to_host(DARWIN_TABLE(wait_flags), options, &options))
    return darwin_fail(EINVAL);
  long child = darwin_result(waitpid(process, status, options));
  if (child > 0 && status)
    *status = status_from_host(*status);
  return child;
}

static long darwin_wait(int *status) {
  return darwin_waitpid(-1, status, 0);
}

static int darwin_system(const char *command) {
  int status = system(command);
  return command ? status_from_host(status) : status;
}

static int darwin_pclose(void *pipe) {
  return status_from_host(pclose(darwin_stream_release(pipe)));
}

/* ---- Limits ---- */

static long darwin_getrusage(int who, struct rusage *usage) {
  if (getrusage(who, usage) != 0)
    return darwin_fail(errno);
  usage->ru_maxrss *= 1024; /* bytes, not kilobytes */
  return 0;
}

static long darwin_getrlimit(int resource, struct rlimit *limit) {
  static const struct darwin_constant resources[] = {
      {0, RLIMIT_CPU}, {1, RLIMIT_FSIZE},   {2, RLIMIT_DATA},  {3, RLIMIT_STACK},  {4, RLIMIT_CORE},
      {5, RLIMIT_AS},  {6, RLIMIT_MEMLOCK}, {7, RLIMIT_NPROC}, {8, RLIMIT_NOFILE},
  };
  if (!darwin_find_constant(DARWIN_TABLE(resources), resource, &resource))
    return darwin_fail(EINVAL);
  if (getrlimit(resource, limit) != 0)
    return darwin_fail(errno);
  /* macOS's RLIM_INFINITY is the largest signed value. */
  *limit =
      (struct rlimit){min_u64(limit->rlim_cur, INT64_MAX), min_u64(limit->rlim_max, INT64_MAX)};
  return 0;
}

static long darwin_sysconf(int name) {
  static const struct darwin_constant names[] = {
      {1, _SC_ARG_MAX},           {2, _SC_CHILD_MAX},      {3, _SC_CLK_TCK},
      {4, _SC_NGROUPS_MAX},       {5, _SC_OPEN_MAX},       {15, _SC_LINE_MAX},
      {29, _SC_PAGESIZE},         {56, _SC_IOV_MAX},       {57, _SC_NPROCESSORS_CONF},
      {58, _SC_NPROCESSORS_ONLN}, {72, _SC_HOST_NAME_MAX}, {93, _SC_THREAD_STACK_MIN},
      {200, _SC_PHYS_PAGES},
  };
  return darwin_find_constant(DARWIN_TABLE(names), name, &name) ? sysconf(name)
                                                                : darwin_fail(EINVAL);
}

const struct darwin_shim darwin_process_shims[] = {
    DARWIN_SHIM(sigemptyset), DARWIN_SHIM(sigfillset),
    DARWIN_SHIM(sigaddset),   DARWIN_SHIM(sigdelset),
    DARWIN_SHIM(sigismember), DARWIN_SHIM(pthread_sigmask),
    DARWIN_SHIM(sigprocmask), DARWIN_SHIM(sigaction),
    DARWIN_SHIM(signal),      DARWIN_SHIM(raise),
    DARWIN_SHIM(kill),        DARWIN_SHIM(strsignal),
    DARWIN_SHIM(waitpid),     DARWIN_SHIM(wait),
    DARWIN_SHIM(system),      DARWIN_SHIM(pclose),
    DARWIN_SHIM(getrusage),   DARWIN_SHIM(getrlimit),
    DARWIN_SHIM(sysconf),     {0},
};
