/* GCC's half, which has function records and no line records. */
typedef unsigned long long u64;

u64 from_clang(u64 x);
extern const volatile u64 factors[4];
static volatile u64 first = 11, second = 13;

static __attribute__((noinline)) u64 local(u64 x) {
  return x * first + second;
}

u64 from_gcc(u64 x) {
  return local(x) ^ from_clang(x >> 3) ^ factors[2];
}
