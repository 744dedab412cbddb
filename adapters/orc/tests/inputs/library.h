#include <cstdio>
#include <stdexcept>

struct Noisy {
  explicit Noisy(const char *text) : name(text) {
    std::printf("+ %s\n", name);
  }
  ~Noisy() {
    std::printf("- %s\n", name);
  }
  const char *name;
};

struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline int &counter() {
  static int value;
  return value;
}

int is_even(int n);
int is_odd(int n);
int count_in_library();
void raise_error(const char *text);

static thread_local int per_thread = 1;
