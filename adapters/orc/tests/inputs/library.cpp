#include "library.h"

static int ready = std::snprintf(nullptr, 0, "%d", counter());

int is_odd(int n) {
  return n ? is_even(n - 1) : 0;
}

int count_in_library() {
  return ready > 0 ? ++counter() : -1;
}

void raise_error(const char *text) {
  throw Failure(text);
}
