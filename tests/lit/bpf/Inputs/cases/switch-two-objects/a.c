#include "switch.h"
u64 other(u64 k, u64 x);
static __attribute__((noinline)) u64 local(u64 k, u64 x) {
  SW13(k, x, 1) SW13(x & 15, x, 4) return x;
}
__attribute__((noinline, section("xdp"))) u64 elsewhere(u64 k, u64 x) {
  SW13(k, x, 2) return x;
}
u64 check(u64 x) {
  for (u64 k = 0; k < 15; k++)
    x = x * 31 + local(k, x) + elsewhere(k, x) + other(k, x);
  return x;
}
