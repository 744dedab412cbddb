/* Tables of labels that the kernel can take as jump tables. */
#include "common.h"

static const volatile u64 before = 5;

static __noinline u64 in_constants(u64 x) {
  static const void *const table[] = {&&a, &&b, &&c, &&a};
  goto *table[x & 3];
a:
  return x + before;
b:
  return x * 20;
c:
  return x ^ 30;
}

static __noinline u64 automatic(u64 x) {
  void *table[] = {&&a, &&b};
  goto *table[x >> 2 & 1];
a:
  return x + 7;
b:
  return x * 9;
}

/* The verifier must see that each jump reaches only its own row, or it finds a loop. */
__noinline u64 in_rows(u64 x) {
  static const void *const table[][2] = {{0, 0}, {&&a, &&b}, {&&c, &&d}};
  goto *table[1][x & 1];
a:
  x *= 3;
b:
  x += 11;
  goto *table[2][x >> 5 & 1];
c:
  return x * 5;
d:
  return x - 1;
}

__noinline u64 chosen(u64 x) {
  void *label = x & 1 ? &&a : &&b;
  if (x & 6)
    label = &&c;
  goto *label;
a:
  return x + before;
b:
  return x * 3;
c:
  return x >> 1;
}

__noinline u64 interpret(u64 x) {
  static const void *const table[] = {&&add, &&shift, &&multiply, &&stop};
  u64 program = x;
  int left = 4;
  goto *table[program & 3];
add:
  x += 99;
  if (!--left)
    return x;
  goto *table[(program >>= 2) & 3];
shift:
  x ^= x >> 7;
  if (!--left)
    return x;
  goto *table[(program >>= 2) & 3];
multiply:
  x *= 77;
  if (!--left)
    return x;
  goto *table[(program >>= 2) & 3];
stop:
  return x + left;
}

__noinline u64 step(u64 x) {
  return in_constants(x) + automatic(x) + in_rows(x >> 8) + chosen(x >> 16) + interpret(x >> 20);
}

TEST(step)
