/* The backtrace of a program that crashes.
 *
 * Unwinding and naming are not safe in a signal handler, and the process is damaged anyway. So they
 * run under guard: a second crash or a hang ends the report, and the process still dies of the
 * first signal. A program that installs handlers of its own replaces this one. */
#include "command.h"
#include "host/processor.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

/* musl has no unwinder, so there the report ends with the frame that crashed. */
#ifdef __GLIBC__
#include <execinfo.h>
#else
#define backtrace(frames, most) 0
#endif

enum {
  MOST_FRAMES = 64,
  PATIENCE_SECONDS = 3,
  HANDLER_STACK_BYTES = 256 << 10,
};

static const struct crash_signal {
  int number;
  const char *name;
} crash_signals[] = {
    {SIGSEGV, "SIGSEGV (Segmentation fault)"},
    {SIGBUS, "SIGBUS (Bus error)"},
    {SIGILL, "SIGILL (Illegal instruction)"},
    {SIGFPE, "SIGFPE (Floating point exception)"},
    {SIGABRT, "SIGABRT (Aborted)"},
    {SIGTRAP, "SIGTRAP (Trace/breakpoint trap)"},
};

static bool is_wanted = true;
static graft_session *session;
static atomic_int first_signal;
static atomic_int reporting_thread;

static void set_blocked(int how, int number) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, number);
  pthread_sigmask(how, &set, NULL);
}

static void give_up(int unused) {
  signal(first_signal, SIG_DFL);
  set_blocked(SIG_UNBLOCK, first_signal);
  raise(first_signal);
}

/* A return address is just past its call. If that call ends a function, the address is already in
 * the next one, so the byte before it is looked up. */
static void print_frame(int number, const char *address, bool is_return) {
  graft_location place = {.size = sizeof place};
  Dl_info library = {0};
  const char *file = "?";
  if (graft_symbolize(session, address - is_return, &place)) {
    file = place.object ? place.object : graft_module_name(place.module);
    place.offset += is_return;
  } else if (dladdr(address - is_return, &library)) {
    /* For the executable, dladdr gives argv[0] as the name, and that is the program's by now. */
    file = library.dli_fname == program_invocation_name ? "graft" : base_name(library.dli_fname);
    place.symbol = library.dli_sname;
    place.offset = (size_t)(address - (const char *)library.dli_saddr);
  }
  dprintf(STDERR_FILENO, "  #%-2d %p", number, (const void *)address);
  if (place.symbol)
    dprintf(STDERR_FILENO, " in %s+0x%zx", printable(demangle(place.symbol)), place.offset);
  dprintf(STDERR_FILENO, " (%s)\n", printable(file));
}

static void print_backtrace(const siginfo_t *cause, ucontext_t *context) {
  mcontext_t saved = context->uc_mcontext;
  print_frame(0, (const char *)interrupted_address(context), false);
  /* After a call to a bad address there is no frame to unwind, only the address to return to. */
  bool is_bad_call =
      first_signal == SIGSEGV && (uintptr_t)cause->si_addr == interrupted_address(context);
  if (is_bad_call)
    undo_call(context);
  void *frames[MOST_FRAMES];
  int count = backtrace(frames, MOST_FRAMES);
  int crashed = 0;
  while (crashed < count && (uintptr_t)frames[crashed] != interrupted_address(context))
    crashed++;
  context->uc_mcontext = saved;
  for (int i = crashed + !is_bad_call, number = 1; i < count; i++)
    print_frame(number++, (const char *)frames[i] + (i == crashed), true);
  if (count == MOST_FRAMES)
    dprintf(STDERR_FILENO, "  ...\n");
}

static void on_crash(int number, siginfo_t *cause, void *context) {
  int nobody = 0;
  int thread = (int)syscall(SYS_gettid);
  if (!atomic_compare_exchange_strong(&reporting_thread, &nobody, thread)) {
    while (reporting_thread != thread)
      pause();
    give_up(number);
  }
  first_signal = number;
  signal(SIGPIPE, SIG_IGN);
  signal(SIGALRM, give_up);
  set_blocked(SIG_UNBLOCK, SIGALRM);
  alarm(PATIENCE_SECONDS);
  const struct crash_signal *known = crash_signals;
  while (known->number != number)
    known++;
  if ((number == SIGSEGV || number == SIGBUS) && cause->si_code > 0)
    report("the program crashed: %s at address %p", known->name, cause->si_addr);
  else
    report("the program crashed: %s", known->name);
  print_backtrace(cause, context);

  /* The signal stays blocked until this handler returns, so a core dump shows the crash and not the
   * report. */
  signal(number, SIG_DFL);
  set_blocked(SIG_BLOCK, number);
  raise(number);
}

/* Rust's runtime reports stack overflows, but only if nobody else handles these signals. */
static bool leaves_faults_to_rust(const struct command *command) {
  for (size_t i = 0; i < command->files.count; i++)
    if (starts_with(base_name(command->files.items[i].path), "libstd-"))
      return true;
  return false;
}

static bool applies(const struct command *command) {
  return is_wanted && command->verb == VERB_RUN && is_for_this_process(command);
}

static void configure(struct command *command) {
  if (applies(command))
    command->session_options.flags |= GRAFT_SESSION_KEEP_LOCAL_NAMES;
}

/* A signal stack lets the main thread report the overflow of its own. If a sanitizer has installed
 * one it must stay, since the sanitizer unmaps the current signal stack when the thread ends. */
static void provide_handler_stack(void) {
  stack_t present;
  if (sigaltstack(NULL, &present) == 0 && (present.ss_flags & SS_DISABLE))
    sigaltstack(&(stack_t){allocate(HANDLER_STACK_BYTES, 1), 0, HANDLER_STACK_BYTES}, NULL);
}

static void install_handlers(struct command *command) {
  if (!applies(command))
    return;
  session = command->session;
  bool skips_faults = leaves_faults_to_rust(command);
  if (!skips_faults)
    provide_handler_stack();
  struct sigaction action = {.sa_sigaction = on_crash,
                             .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
  for (size_t i = 0; i < COUNT_OF(crash_signals); i++) {
    int number = crash_signals[i].number;
    struct sigaction present;
    if (!(skips_faults && (number == SIGSEGV || number == SIGBUS)) &&
        sigaction(number, NULL, &present) == 0 && present.sa_handler == SIG_DFL)
      sigaction(number, &action, NULL);
  }
}

static void disable(struct command *command, const char *value) {
  is_wanted = false;
}

static const struct option_spec options[] = {
    {"--no-backtrace", NULL, NULL, VERB_RUN, disable,
     "install no signal handlers to report a crash"},
    {0},
};

const struct feature crash_feature = {
    .options = options, .configure = configure, .linked = install_handlers};
