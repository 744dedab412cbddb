typedef unsigned long long u64;
u64 pad(u64 x) {
  return x + 1;
}
__attribute__((noinline)) u64 g(u64 i) {
  static const int t[] = {&&a - &&a, &&b - &&a, &&c - &&a};
  goto *(&&a + t[i % 3]);
a:
  return 10;
b:
  return i * 20;
c:
  return i + 30;
}
u64 check(u64 x) {
  for (u64 k = 0; k < 9; k++)
    x = x * 31 + g(k + x % 5);
  return x;
}
