/* The assembly has no BTF, so its functions get blank records. */
#include "common.h"

u64 indexed(u64 x), crowded(u64 x), relocated(u64 x);

__noinline u64 step(u64 x) {
  return indexed(x & 7) + crowded(x >> 3 & 1) + relocated(x >> 4 & 1);
}

TEST(step)
