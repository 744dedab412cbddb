/* A module with a constructor, a destructor, and thread-locals of its own and of others. */
#include <stdlib.h>

extern long finalised;
extern __thread int host_local, library_local;

#ifndef PADDING
#define PADDING 1
#endif

char padding[PADDING];
__thread int own_local = 100;
static int constructed;

static void count_exit(void) {
  finalised++;
}

__attribute__((constructor)) static void construct(void) {
  constructed = atexit(count_exit) == 0;
}

__attribute__((destructor)) static void destroy(void) {
  finalised++;
}

int sum(void) {
  return constructed + own_local++ + host_local + library_local + padding[PADDING - 1]++;
}
