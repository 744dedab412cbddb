/* Races between linkers. One cycle is: bytes in memory, linked, looked up, called, unloaded. */
#ifndef GRAFT_BENCH_LINKS_H
#define GRAFT_BENCH_LINKS_H

#include "harness/bench.h"

typedef long (*entry_function)(void);

/* An object that defines `long entry(void)`, which each cycle calls, and perhaps `long
 * verify(void)`, which is called once, untimed, and touches as much of the object as it can. */
struct workload {
  struct file object;
  const char *library; /* the same object, linked by the native linker */
  long entry_result;   /* what the two return in that library */
  long verify_result;
  bool has_verify;
  struct import {
    const char *name;
    void *address;
  } *imports; /* what it needs from the process */
  size_t import_count;
};

struct workload make_workload(struct file object);

/* The ELF workloads that several suites use. */
struct workload small_workload(void);
struct workload sqlite_workload(void);
struct workload functions_workload(int count);

struct linker {
  const char *name;
  void *(*open)(void);            /* makes a session */
  void (*prepare)(void *session); /* optional: set-up that each link needs again; not timed */
  void *(*load)(void *session, const struct workload *workload);
  void *(*lookup)(void *session, void *module, const char *symbol);
  void (*unload)(void *session, void *module);
};

extern const struct linker graft_linker, jitlink_linker, rtdyld_linker, tcc_linker, dlopen_linker;

/* RuntimeDyld with one mapping for each object: faster for small objects, slower for large ones. */
extern const struct linker reserving_rtdyld_linker;

struct link_runner {
  const struct linker *linker;
  const struct workload *workload;
  void *session;
};

/* One cycle of a struct link_runner, as a trial's `run`. */
void run_cycle(void *context);

struct contestant {
  const struct linker *linker;
  const struct workload *workload;
  const char *label; /* by default, the linker's name */

  /* Results; NAN where --only left them out. The first three come from fresh processes. */
  double open_seconds;
  double first_seconds;
  double peak_bytes; /* growth of the resident set over the session and one cycle, code included */
  double repeated_seconds;
};

/* Measures the contestants and prints a table. Every repeated cycle runs in one process. */
void race(struct contestant *contestants, size_t count);

#endif
