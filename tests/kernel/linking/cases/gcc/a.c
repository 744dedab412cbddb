/* clang's half of a program. */
#include "common.h"

u64 from_gcc(u64 x);
const volatile u64 factors[4] = {3, 5, 7, 9};

__noinline u64 from_clang(u64 x) {
  return x * factors[x & 3];
}

__noinline u64 step(u64 x) {
  return from_gcc(x) + 1;
}

TEST(step)
