// A frame that an exception has to stop in, to run a destructor.
struct Counter {
  long *count;
  ~Counter() {
    ++*count;
  }
};

extern "C" void pass_through(void (*callee)(), long *count) {
  Counter counter{count};
  callee();
}
