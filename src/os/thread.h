/* What the kernel knows of the process's threads. */
#ifndef GRAFT_OS_THREAD_H
#define GRAFT_OS_THREAD_H

#include <stdbool.h>
#include <stdint.h>

struct thread_id {
  int32_t process, thread;
};

struct thread_id thread_own_id(void);

/* True once a thread of this process has run its last instruction. It is false for an id from
 * before a fork, since the thread that forked lives on under another. */
bool thread_is_gone(struct thread_id id);

/* False if there are other threads, or if the system cannot tell. */
bool thread_is_alone(void);

/* How many processors the calling thread may run on. */
unsigned usable_processors(void);

#endif
