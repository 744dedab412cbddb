#include <stdlib.h>

long entry(void) {
  return strtol("41", NULL, 10) + 1;
}
