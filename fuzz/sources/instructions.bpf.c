/* Many kinds of instruction, with no relocations. */
__attribute__((noinline)) static long mix(long a, int b) {
  return (a / b) ^ (long)__builtin_bswap64(a) ^ (short)(a >> b) ^ 0x123456789;
}

long start(unsigned char *data, unsigned long size) {
  volatile long sum = ((long (*)(void))5)();
  for (unsigned i = 0; i < size % 7; i++)
    sum += mix(sum * data[i], (signed char)data[i + 12]);
  __sync_val_compare_and_swap((long *)data, 0, sum);
  return __sync_fetch_and_or((int *)data, 4) < sum ? -sum : sum << 3;
}
