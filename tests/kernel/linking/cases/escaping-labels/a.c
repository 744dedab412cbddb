/* Labels that are stored, compared or computed with, which no kernel's gotox allows. */
#include "common.h"

u64 unoptimised(u64 x);

__noinline u64 differences(u64 x) {
  static const int table[] = {&&a - &&b, 0, &&c - &&b, &&c - &&b};
  goto *(&&b + table[x & 3]);
a:
  return x + 10;
b:
  return x * 20;
c:
  return x ^ 30;
}

__noinline u64 written(u64 x) {
  static void *volatile table[] = {&&a, &&b};
  table[1] = x & 2 ? &&b : &&c;
  goto *table[x & 1];
a:
  return x + 1;
b:
  return x * 7;
c:
  return x >> 3;
}

__noinline u64 compared(u64 x) {
  static const void *const table[] = {&&a, &&b, &&a, 0};
  const void *label = table[x & 3];
  if (!label)
    return 4;
  x += label == &&a;
  goto *label;
a:
  return x * 5;
b:
  return x - 6;
}

__noinline u64 with_data(u64 x) {
  static const struct {
    u64 operand;
    const void *label;
  } table[] = {{3, &&a}, {0, &&b}, {9, &&b}, {17, &&a}};
  u64 operand = table[x & 3].operand;
  goto *table[x & 3].label;
a:
  return x * operand;
b:
  return x + operand;
}

__noinline u64 step(u64 x) {
  return differences(x) + written(x >> 4) + compared(x >> 8) + with_data(x >> 12) +
         unoptimised(x >> 16);
}

TEST(step)
