/* The benchmark's harness. A suite is a function in a file in suites/:
 *
 *   SUITE(small, "One small function that calls libc") { ...measure, then report... }
 *
 * Each suite runs in a process of its own, in the folder that holds the benchmark's inputs.
 * Whatever goes wrong ends that process with a message, so no call here returns a failure. */
#ifndef GRAFT_BENCH_H
#define GRAFT_BENCH_H

#include <graft/graft.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define FORMATTED(index) __attribute__((format(printf, index, index + 1)))

/* ---- Suites (main.c) ---- */

struct suite {
  const char *name;
  const char *title;
  void (*run)(void);
  struct suite *next;
};

void add_suite(struct suite *suite);

#define SUITE(name, title)                                                                         \
  static void name##_suite(void);                                                                  \
  __attribute__((constructor)) static void add_##name##_suite(void) {                              \
    static struct suite suite = {#name, title, name##_suite, NULL};                                \
    add_suite(&suite);                                                                             \
  }                                                                                                \
  static void name##_suite(void)

extern struct settings {
  const char *only; /* the one contestant to run, for a profiler; or NULL */
  size_t rounds;
} settings;

bool is_chosen(const char *contestant);

/* ---- Inputs and processes (inputs.c, process.c) ----
 *
 * Shell commands can use $WORKLOADS, which is bench/workloads; $SOURCE_ROOT; and $GRAFT, the
 * command. */

struct file {
  const char *path;
  void *bytes; /* followed by a zero byte */
  size_t size;
};

FORMATTED(1) void shell(const char *format, ...);

/* Runs a shell command that writes "$OUT", unless `name` is newer than everything in bench/, and
 * reads the result. */
FORMATTED(2) struct file make_input(const char *name, const char *format, ...);
struct file read_file(const char *path);

/* The text lasts as long as the process. */
FORMATTED(1) char *text(const char *format, ...);

/* Runs a program, found in PATH, with no shell in between. It must succeed and print `expected`. */
void run_program(const char *const *arguments, const char *expected);

/* Runs `work` in a forked process, and copies back the `size` bytes that it left at `result`. */
void in_child(void (*work)(void *result, const void *context), const void *context, void *result,
              size_t size);

/* A field of /proc/self/status, such as "VmRSS" or "VmHWM", in bytes. */
double process_memory(const char *field);

/* ---- Timing (timing.c) ---- */

double seconds_now(void);

/* Sorts `values`. */
double median(double *values, size_t count);

struct trial {
  const char *name;
  void (*run)(void *context);
  void (*prepare)(void *context); /* optional: called before each run, and not timed */
  void *context;
  double seconds; /* the median time of one run; NAN if --only left it out */
};

/* The trials take turns, so that whatever disturbs the machine disturbs them all. A run should take
 * at least a microsecond, since each is timed by itself. */
void time_trials(struct trial *trials, size_t count);

/* ---- Reporting (report.c) ---- */

FORMATTED(1) _Noreturn void fail(const char *format, ...);

/* Fails with the error's message, if there is an error. */
void check(const graft_error *error);

/* Such as "12.3 us" and "4.56 MiB". */
const char *show_seconds(double seconds);
const char *show_bytes(double bytes);

/* These print a figure beside its target, unless it is NAN. `unit` follows both, such as "x". */
void expect_at_least(const char *what, double value, double target, const char *unit);
void expect_at_most(const char *what, double value, double target, const char *unit);

bool missed_a_target(void);

#endif
