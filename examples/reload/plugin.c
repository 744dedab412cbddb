/* Compile it twice: as it is, and with -DNEW. */
#include <stdio.h>

#ifndef NEW
static struct {
  int visits;
} state;

void visit(void) {
  printf("old plugin: visit %d\n", ++state.visits);
}
#else
static struct {
  int visits;
  int score;
} state = {.score = 100};

void visit(void) {
  printf("new plugin: visit %d, score %d\n", ++state.visits, ++state.score);
}
#endif
