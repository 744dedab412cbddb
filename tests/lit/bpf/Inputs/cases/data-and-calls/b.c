typedef unsigned long long u64;
u64 shared[4] = {1, 2, 3, 4};
u64 unused(u64 x) {
  return x + 1;
}
u64 twice(u64 x) {
  return 2 * x;
}
