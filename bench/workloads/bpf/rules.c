/* About 1,000 BPF instructions of ordinary code: calls, branches, a switch, loads and stores. */
#include "types.h"

/* clang-format off */
u64 counters[64];
u8 input[64] = "A short input that the rules below pick their bytes from, twice";

#define RULE(n)                                                                                    \
  __attribute__((noinline)) static u64 rule##n(const u8 *bytes, u64 state) {                       \
    u32 word = *(const u32 *)(bytes + n);                                                          \
    if (bytes[n + 1] > 100 + n)                                                                    \
      counters[n] += word % (n + 7);                                                               \
    else if ((word & 0xff00) == n << 8)                                                            \
      return state - bytes[2 * n];                                                                 \
    for (u64 i = 0; i < (state & 3); i++)                                                          \
      word = word * 33 + bytes[i + n];                                                             \
    counters[(word >> 3) & 63] ^= state;                                                           \
    return state * (2 * n + 3) + word;                                                             \
  }
#define CASE(n)                                                                                    \
  case n:                                                                                          \
    state = rule##n(input, state);                                                                 \
    break;
#define EACH(apply)                                                                                \
  apply(0) apply(1) apply(2) apply(3) apply(4) apply(5) apply(6) apply(7) apply(8) apply(9)        \
  apply(10) apply(11) apply(12) apply(13) apply(14) apply(15) apply(16) apply(17)

EACH(RULE)

long entry(void) {
  u64 state = 1;
  for (u64 i = 0; input[i] != ','; i++)
    switch ((input[i] + state) % 19) { EACH(CASE) }
  return (long)(state >> 1);
}
