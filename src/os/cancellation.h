/* A thread that is cancelled inside graft would leave locks held and memory lost. So every call
 * that is a cancellation point, such as open, read, write or close, goes between these two. A
 * request that arrives meanwhile waits for the host's next cancellation point. */
#ifndef GRAFT_OS_CANCELLATION_H
#define GRAFT_OS_CANCELLATION_H

/* Returns the state to restore. The calls nest, and leave errno alone. */
int cancellation_disable(void);
void cancellation_restore(int state);

#endif
