typedef unsigned long long u64;
extern u64 shared[4];
u64 twice(u64);
static volatile int first = 2, second = 3;
u64 zeroed;
u64 *volatile inside = &shared[2];
const char *volatile text = "jump";
static __attribute__((noinline, section("more"))) u64 square(u64 x) {
  return x * x + 7;
}
u64 (*volatile through)(u64) = square;
u64 check(u64 x) {
  zeroed += x;
  return twice(x) + through(x) * 100 + *inside * 10000 + first + second * 16 + text[x & 3] + zeroed;
}
