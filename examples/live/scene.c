/* A ball that bounces along one line of the terminal. Start it:
 *
 *   cc -c loop.c scene.c && graft run --watch loop.o scene.o
 *
 * Then edit this file, and run `cc -c scene.c` in another terminal. The ball carries on from where
 * it is. Some things to try:
 * - Change the constants.
 * - Leave a trail: draw a '~' at position - direction.
 * - Add a `static int frames`, count it up, and print it.
 * - Call a function that does not exist. graft says so, and the old code keeps running. */
#include <stdio.h>

/* Constants take their new values. */
static const int width = 40;
static const char ball = 'o';
static const char ground = '.';

/* Variables keep the values that they have. */
static int position;
static int direction = 1;
static int bounces;

static void move(void) {
  position += direction;
  if (position > 0 && position < width - 1)
    return;
  direction = position <= 0 ? 1 : -1;
  position = position <= 0 ? 0 : width - 1;
  bounces++;
}

void draw_frame(void) {
  move();
  printf("\r|");
  for (int column = 0; column < width; column++)
    putchar(column == position ? ball : ground);
  printf("| %d bounces\033[K", bounces);
}
