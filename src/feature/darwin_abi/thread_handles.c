/* macOS's pthread_t. Its pthread_cleanup_push and pthread_cleanup_pop are macros that keep a list
 * in the thread's structure, so a pthread_t points at a record of ours that has that field. */
#include "feature/darwin_abi/shims.h"

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
  SIGNATURE = 0x54485244 /* macOS's, "THRD" */
};

struct cleanup {
  void (*routine)(void *);
  void *argument;
  struct cleanup *next;
};

struct darwin_thread {
  long signature;
  struct cleanup *cleanups;

  pthread_t host;
  /* The rest is for a thread that macOS's code created. */
  void *(*function)(void *);
  void *argument;
  atomic_int holders; /* the running thread, and whoever may still join it */
  int destructor_rounds;
};

static _Thread_local struct darwin_thread *self;
static pthread_key_t exit_key;

/* Other code may hand macOS's code one of this system's handles. */
static struct darwin_thread *record_of(void *thread) {
  return thread && load64(thread) == SIGNATURE ? thread : NULL;
}

static pthread_t host_thread(void *thread) {
  return record_of(thread) ? record_of(thread)->host : (pthread_t)thread;
}

static void release(struct darwin_thread *thread) {
  if (thread && thread->function && --thread->holders == 0)
    free(thread);
}

/* Waits for the last round of destructors, since the program's own may call pthread_self. */
static void release_at_exit(void *record) {
  struct darwin_thread *thread = record;
  if (++thread->destructor_rounds < PTHREAD_DESTRUCTOR_ITERATIONS - 1 &&
      pthread_setspecific(exit_key, thread) == 0)
    return;
  self = NULL;
  release(thread);
}

static bool has_exit_key;

static void make_exit_key(void) {
  has_exit_key = pthread_key_create(&exit_key, release_at_exit) == 0;
}

static bool prepare_exit_key(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, make_exit_key);
  return has_exit_key;
}

static void *run_thread(void *record) {
  struct darwin_thread *thread = self = record;
  (void)pthread_setspecific(exit_key, thread);
  return thread->function(thread->argument);
}

static int darwin_pthread_create(struct darwin_thread **handle, const pthread_attr_t *attributes,
                                 void *(*function)(void *), void *argument) {
  int state = PTHREAD_CREATE_JOINABLE;
  if (attributes)
    pthread_attr_getdetachstate(attributes, &state);
  struct darwin_thread *thread = malloc(sizeof *thread);
  if (!thread)
    return darwin_errno_from_host(EAGAIN);
  /* This call is a holder too, until pthread_create has stopped writing to the record. */
  *thread = (struct darwin_thread){SIGNATURE, .function = function, .argument = argument,
                                   .holders = state == PTHREAD_CREATE_JOINABLE ? 3 : 2};
  *handle = thread;
  int failure = pthread_create(&thread->host, attributes, run_thread, thread);
  if (failure)
    free(thread);
  else
    release(thread);
  return darwin_errno_from_host(failure);
}

static struct darwin_thread *darwin_pthread_self(void) {
  static _Thread_local struct darwin_thread created_elsewhere;
  if (!self) {
    created_elsewhere = (struct darwin_thread){SIGNATURE, .host = pthread_self()};
    self = &created_elsewhere;
  }
  return self;
}

static int darwin_pthread_equal(void *a, void *b) {
  return a == b || (a && b && pthread_equal(host_thread(a), host_thread(b)));
}

static void darwin_pthread_exit(void *result) {
  struct darwin_thread *thread = darwin_pthread_self();
  for (const struct cleanup *cleanup; (cleanup = thread->cleanups);) {
    thread->cleanups = cleanup->next;
    cleanup->routine(cleanup->argument);
  }
  pthread_exit(result);
}

/* A record that is one of its thread's thread-locals may be gone once that is joined or detached.
 */
static struct darwin_thread *allocated_record_of(void *thread) {
  return record_of(thread) && record_of(thread)->function ? thread : NULL;
}

static int darwin_pthread_join(void *thread, void **result) {
  struct darwin_thread *record = allocated_record_of(thread);
  int failure = pthread_join(host_thread(thread), result);
  if (!failure)
    release(record);
  return darwin_errno_from_host(failure);
}

static int darwin_pthread_detach(void *thread) {
  struct darwin_thread *record = allocated_record_of(thread);
  int failure = pthread_detach(host_thread(thread));
  if (!failure)
    release(record);
  return failure;
}

const struct darwin_shim darwin_thread_handle_shims[] = {
    {"pthread_create", (const void *)darwin_pthread_create, prepare_exit_key},
    DARWIN_SHIM(pthread_self),
    DARWIN_SHIM(pthread_equal),
    DARWIN_SHIM(pthread_exit),
    DARWIN_SHIM(pthread_join),
    DARWIN_SHIM(pthread_detach),
    {0},
};
