/* The part of the example that keeps running. Edit scene.c, not this: a loop that never returns
 * never gets its own new code. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void draw_frame(void);

/* The argument, if there is one, is how many frames to draw. */
int main(int argc, char **argv) {
  const struct timespec pause = {.tv_nsec = 50L * 1000 * 1000};
  long frames = argc > 1 ? strtol(argv[1], NULL, 10) : -1;
  while (frames < 0 || frames-- > 0) {
    draw_frame();
    fflush(stdout);
    nanosleep(&pause, NULL);
  }
  putchar('\n');
  return 0;
}
