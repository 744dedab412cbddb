#include <stdio.h>
#include <string.h>
static char text[200000], packed[200000], back[200000];
static void make_text(void) {
  for (unsigned i = 0, seed = 1; i < sizeof text; i++)
    text[i] = i % 64 == 63 ? '\n' : "graft links"[((seed = seed * 1103515245 + 12345) >> 16) % 11];
}
static unsigned digest(const char *bytes, size_t size) {
  unsigned sum = 0;
  while (size--)
    sum = sum * 31 + *bytes++;
  return sum;
}
