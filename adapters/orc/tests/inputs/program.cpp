// With library.cpp, a program that must print under lli what it prints natively.
#include "library.h"

#include <cstdlib>
#include <thread>

static Noisy first("main's static");

int is_even(int n) {
  return n ? is_odd(n - 1) : 1;
}

int main() {
  std::atexit([] { std::puts("atexit"); });
  static Noisy second("function's static");
  std::printf("cycle: %d\n", is_even(9));
  counter()++;
  std::printf("one counter: %d\n", count_in_library());
  try {
    Noisy unwound("unwound");
    raise_error("thrown in the library");
  } catch (const Failure &failure) {
    std::printf("caught: %s\n", failure.what());
  }
  per_thread = 5;
  std::thread([] { std::printf("other thread: %d\n", ++per_thread); }).join();
  std::printf("this thread: %d\n", per_thread);
  return 0;
}
