/* What main.c links. It knows nothing of being watched. */
#include <stdio.h>
#include <stdlib.h>

/* The pass finds this reference too, though it is no call. */
void *(*allocate)(size_t size) = malloc;

int main(void) {
  char *first = malloc(100);
  char *second = allocate(28);
  printf("program: the buffers %s\n", first == second ? "are one" : "differ");
  free(first);
  free(second);
  return 0;
}

/* Nothing calls this, so it is pruned before the second pass can object. */
void unused(void) {
  abort();
}
