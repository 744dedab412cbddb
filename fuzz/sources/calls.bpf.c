/* Calls, globals and a jump table. */
static const short primes[] = {2, 3, 5, 7};
const short *prime = primes;
long total;

__attribute__((noinline)) static long add(long value) {
  return __sync_fetch_and_add(&total, value);
}

long start(const char *data, long size) __asm__("main");

long start(const char *data, long size) {
  static const void *const labels[] = {&&even, &&odd};
  goto *labels[data[14] & 1];
even:
  return add(size / *prime);
odd:
  return add(size % prime[1]) + 1;
}
