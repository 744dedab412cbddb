// Unwinding must restore every register that a callee saves, from compact unwind too.
extern "C" int printf(const char *, ...);

static volatile long integers[10] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
static volatile double reals[8] = {0.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5};

__attribute__((noinline)) static void fail(int depth);

// Keeps that many values in registers across a call, whether or not it throws.
template <int Integers, int Reals> __attribute__((noinline)) static void hold(int depth) {
  long a[10] = {};
  double b[8] = {};
#pragma GCC unroll 10
  for (int i = 0; i < Integers; i++)
    a[i] = integers[i] * depth;
#pragma GCC unroll 8
  for (int i = 0; i < Reals; i++)
    b[i] = reals[i] * depth;
  if (depth == 4) {
    try {
      fail(depth);
    } catch (int) {
    }
  } else {
    fail(depth);
  }
  printf("%ld %ld %ld %ld %ld %ld %ld %ld %ld %ld\n", a[0], a[1], a[2], a[3], a[4], a[5], a[6],
         a[7], a[8], a[9]);
  printf("%g %g %g %g %g %g %g %g\n", b[0], b[1], b[2], b[3], b[4], b[5], b[6], b[7]);
}

static void fail(int depth) {
  if (depth == 4)
    hold<2, 4>(3);
  else if (depth == 3)
    hold<6, 0>(2);
  else if (depth == 2)
    hold<10, 8>(1);
  else if (integers[0])
    throw 1;
}

int main() {
  hold<10, 8>(4);
}
