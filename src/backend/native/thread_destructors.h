/* The destructors of linked code's thread-locals. Each holds its module until it has run. */
#ifndef GRAFT_BACKEND_NATIVE_THREAD_DESTRUCTORS_H
#define GRAFT_BACKEND_NATIVE_THREAD_DESTRUCTORS_H

#include "session/session.h"

/* Linked code calls this as __cxa_thread_atexit and its kin. */
int thread_destructors_add(void (*destroy)(void *), void *object, graft_module **handle);

/* Runs those that the calling thread owes to the module, which the caller holds. Returns whether
 * there were any. */
bool thread_destructors_run(graft_module *module);

#endif
