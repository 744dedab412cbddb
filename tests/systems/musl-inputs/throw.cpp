extern "C" long finalised;

namespace {
struct counted {
  ~counted() {
    finalised++;
  }
};

__attribute__((noinline)) void fail(int value) {
  counted on_the_stack;
  throw value;
}

thread_local counted in_each_thread;
} // namespace

extern "C" int sum() {
  (void)&in_each_thread;
  try {
    fail(151);
  } catch (int value) {
    return value;
  }
  return 0;
}
