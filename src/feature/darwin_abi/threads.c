/* macOS's pthreads. Each of its objects is a signature followed by opaque bytes, which a static
 * initialiser leaves zero. This system's object lives in those bytes, where zeros are also its
 * initial state. A pthread_attr_t has room for this system's as it is. */
#include "feature/darwin_abi/shims.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

/* ---- Mutexes ---- */

enum mutex_signature {
  STATIC_ERRORCHECK = 0x32aaaba1,
  STATIC_RECURSIVE = 0x32aaaba2,
  BEING_INITIALISED = 1,
  INITIALISED = 2,
};

struct darwin_mutex {
  atomic_long signature;
  pthread_mutex_t host;
};
_Static_assert(sizeof(struct darwin_mutex) <= 64, "must fit macOS's pthread_mutex_t");

static void init_with_type(pthread_mutex_t *mutex, int type) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_settype(&attributes, type);
  pthread_mutex_init(mutex, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

/* Two of the static initialisers say the mutex's type in the signature alone. */
static pthread_mutex_t *host_mutex(struct darwin_mutex *mutex) {
  long signature = atomic_load(&mutex->signature);
  if ((signature == STATIC_ERRORCHECK || signature == STATIC_RECURSIVE) &&
      atomic_compare_exchange_strong(&mutex->signature, &signature, BEING_INITIALISED)) {
    init_with_type(&mutex->host, signature == STATIC_RECURSIVE ? PTHREAD_MUTEX_RECURSIVE
                                                               : PTHREAD_MUTEX_ERRORCHECK);
    atomic_store(&mutex->signature, INITIALISED);
  }
  while (atomic_load(&mutex->signature) == BEING_INITIALISED)
    sched_yield();
  return &mutex->host;
}

static int darwin_pthread_mutex_init(struct darwin_mutex *mutex,
                                     const pthread_mutexattr_t *attributes) {
  atomic_init(&mutex->signature, INITIALISED);
  return darwin_errno_from_host(pthread_mutex_init(&mutex->host, attributes));
}

static int darwin_pthread_mutexattr_settype(pthread_mutexattr_t *attributes, int type) {
  static const struct darwin_constant types[] = {
      {0, PTHREAD_MUTEX_NORMAL}, {1, PTHREAD_MUTEX_ERRORCHECK}, {2, PTHREAD_MUTEX_RECURSIVE}};
  return darwin_find_constant(DARWIN_TABLE(types), type, &type)
             ? pthread_mutexattr_settype(attributes, type)
             : EINVAL;
}

#define MUTEX_CALL(name)                                                                           \
  static int darwin_##name(struct darwin_mutex *mutex) {                                           \
    return darwin_errno_from_host(name(host_mutex(mutex)));                                        \
  }
MUTEX_CALL(pthread_mutex_lock)
MUTEX_CALL(pthread_mutex_trylock)
MUTEX_CALL(pthread_mutex_unlock)
MUTEX_CALL(pthread_mutex_destroy)

/* ---- Read-write locks ---- */

struct darwin_rwlock {
  long signature;
  pthread_rwlock_t host;
};
_Static_assert(sizeof(struct darwin_rwlock) <= 200, "must fit macOS's pthread_rwlock_t");

static int darwin_pthread_rwlock_init(struct darwin_rwlock *lock) {
  return darwin_errno_from_host(pthread_rwlock_init(&lock->host, NULL));
}

#define RWLOCK_CALL(name)                                                                          \
  static int darwin_##name(struct darwin_rwlock *lock) {                                           \
    return darwin_errno_from_host(name(&lock->host));                                              \
  }
RWLOCK_CALL(pthread_rwlock_rdlock)
RWLOCK_CALL(pthread_rwlock_tryrdlock)
RWLOCK_CALL(pthread_rwlock_wrlock)
RWLOCK_CALL(pthread_rwlock_trywrlock)
RWLOCK_CALL(pthread_rwlock_unlock)
RWLOCK_CALL(pthread_rwlock_destroy)

/* ---- Conditions ---- */

/* This system's does not fit, so the first wait allocates it. */
struct darwin_condition {
  long signature;
  _Atomic(pthread_cond_t *) host;
};

static pthread_cond_t *host_condition(struct darwin_condition *condition) {
  pthread_cond_t *existing = atomic_load(&condition->host);
  if (existing)
    return existing;
  pthread_cond_t *made = malloc(sizeof(pthread_cond_t));
  if (!made)
    return NULL;
  pthread_cond_init(made, NULL);
  if (atomic_compare_exchange_strong(&condition->host, &existing, made))
    return made;
  free(made);
  return existing;
}

static int darwin_pthread_cond_init(struct darwin_condition *condition) {
  atomic_init(&condition->host, NULL);
  return 0;
}

static int darwin_pthread_cond_destroy(struct darwin_condition *condition) {
  pthread_cond_t *host = atomic_exchange(&condition->host, NULL);
  if (host)
    pthread_cond_destroy(host);
  free(host);
  return 0;
}

static int darwin_pthread_cond_signal(struct darwin_condition *condition) {
  pthread_cond_t *host = atomic_load(&condition->host);
  return host ? pthread_cond_signal(host) : 0;
}

static int darwin_pthread_cond_broadcast(struct darwin_condition *condition) {
  pthread_cond_t *host = atomic_load(&condition->host);
  return host ? pthread_cond_broadcast(host) : 0;
}

static int darwin_pthread_cond_timedwait(struct darwin_condition *condition,
                                         struct darwin_mutex *mutex,
                                         const struct timespec *deadline) {
  pthread_cond_t *host = host_condition(condition);
  if (!host)
    return ENOMEM;
  /* NOLINTBEGIN(bugprone-spuriously-wake-up-functions): the loop is the caller's */
  return darwin_errno_from_host(deadline ? pthread_cond_timedwait(host, &mutex->host, deadline)
                                         : pthread_cond_wait(host, &mutex->host));
  /* NOLINTEND(bugprone-spuriously-wake-up-functions) */
}

static int darwin_pthread_cond_wait(struct darwin_condition *condition,
                                    struct darwin_mutex *mutex) {
  return darwin_pthread_cond_timedwait(condition, mutex, NULL);
}

/* ---- Once and keys ---- */

struct darwin_once {
  long signature;
  pthread_once_t host;
};

static int darwin_pthread_once(struct darwin_once *once, void (*function)(void)) {
  return pthread_once(&once->host, function);
}

/* A key is a long, and never zero. */
static pthread_key_t host_key(unsigned long key) {
  return (pthread_key_t)(key - 1);
}

static int darwin_pthread_key_create(unsigned long *key, void (*destructor)(void *)) {
  pthread_key_t host;
  int failure = pthread_key_create(&host, destructor);
  if (!failure)
    *key = host + 1UL;
  return darwin_errno_from_host(failure);
}

static int darwin_pthread_key_delete(unsigned long key) {
  return pthread_key_delete(host_key(key));
}

static void *darwin_pthread_getspecific(unsigned long key) {
  return pthread_getspecific(host_key(key));
}

static int darwin_pthread_setspecific(unsigned long key, const void *value) {
  return pthread_setspecific(host_key(key), value);
}

/* ---- Attributes ---- */

_Static_assert(sizeof(pthread_attr_t) <= 64, "must fit macOS's pthread_attr_t");

static int darwin_pthread_attr_setdetachstate(pthread_attr_t *attributes, int state) {
  static const struct darwin_constant states[] = {{1, PTHREAD_CREATE_JOINABLE},
                                                  {2, PTHREAD_CREATE_DETACHED}};
  return darwin_find_constant(DARWIN_TABLE(states), state, &state)
             ? pthread_attr_setdetachstate(attributes, state)
             : EINVAL;
}

/* macOS accepts a smaller stack than this system does. */
static int darwin_pthread_attr_setstacksize(pthread_attr_t *attributes, size_t size) {
  enum {
    DARWIN_STACK_MIN = 8192
  };
  if (size < DARWIN_STACK_MIN)
    return EINVAL;
  return pthread_attr_setstacksize(attributes,
                                   max_u64(size, (size_t)sysconf(_SC_THREAD_STACK_MIN)));
}

const struct darwin_shim darwin_thread_shims[] = {
    DARWIN_SHIM(pthread_mutex_init),
    DARWIN_SHIM(pthread_mutexattr_settype),
    DARWIN_SHIM(pthread_mutex_lock),
    DARWIN_SHIM(pthread_mutex_trylock),
    DARWIN_SHIM(pthread_mutex_unlock),
    DARWIN_SHIM(pthread_mutex_destroy),
    DARWIN_SHIM(pthread_rwlock_init),
    DARWIN_SHIM(pthread_rwlock_rdlock),
    DARWIN_SHIM(pthread_rwlock_tryrdlock),
    DARWIN_SHIM(pthread_rwlock_wrlock),
    DARWIN_SHIM(pthread_rwlock_trywrlock),
    DARWIN_SHIM(pthread_rwlock_unlock),
    DARWIN_SHIM(pthread_rwlock_destroy),
    DARWIN_SHIM(pthread_cond_init),
    DARWIN_SHIM(pthread_cond_destroy),
    DARWIN_SHIM(pthread_cond_signal),
    DARWIN_SHIM(pthread_cond_broadcast),
    DARWIN_SHIM(pthread_cond_timedwait),
    DARWIN_SHIM(pthread_cond_wait),
    DARWIN_SHIM(pthread_once),
    DARWIN_SHIM(pthread_key_create),
    DARWIN_SHIM(pthread_key_delete),
    DARWIN_SHIM(pthread_getspecific),
    DARWIN_SHIM(pthread_setspecific),
    DARWIN_SHIM(pthread_attr_setdetachstate),
    DARWIN_SHIM(pthread_attr_setstacksize),
    {0},
};
