/* An ordinary program:  cc -c hello.c && graft run hello.o -lm -- world */
#include <math.h>
#include <stdio.h>

int main(int argc, char **argv) {
  printf("Hello, %s. The square root of argc is %.3f.\n", argc > 1 ? argv[1] : "you", sqrt(argc));
  return 0;
}
