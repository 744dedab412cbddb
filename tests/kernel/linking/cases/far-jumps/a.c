#include "common.h"

u64 far(u64 x);

__noinline u64 step(u64 x) {
  return far(x & 15);
}

TEST(step)
