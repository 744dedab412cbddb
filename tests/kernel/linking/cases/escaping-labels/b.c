/* FLAGS: -O0 */
#include "common.h"

u64 unoptimised(u64 x) {
  static void *table[] = {&&a, &&b};
  void *label = x & 4 ? table[x & 1] : &&c;
  goto *label;
a:
  return x + 1;
b:
  return x * 3;
c:
  return x ^ 5;
}
