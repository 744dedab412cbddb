/* Sleeping until another thread changes a word. Unlike a condition variable, this keeps no state
 * that a fork could leave half-changed. */
#ifndef GRAFT_OS_WAIT_H
#define GRAFT_OS_WAIT_H

#include <stdatomic.h>

/* Returns at once unless the word holds `value`. It may also return early. */
void word_wait(atomic_uint *word, unsigned value);
void word_wake_all(atomic_uint *word);

#endif
