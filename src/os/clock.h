/* Telling the time, and waiting. */
#ifndef GRAFT_OS_CLOCK_H
#define GRAFT_OS_CLOCK_H

#include <stdint.h>

/* Since some fixed moment. It never goes back. */
uint64_t clock_nanoseconds(void);

/* Lets other threads run for about that long. It is not a cancellation point. */
void clock_sleep(uint32_t nanoseconds);

#endif
