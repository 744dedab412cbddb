/* Reads and writes a thread-local in a function that cannot be inlined, so that each call has to
 * find it again. FILL makes the area too large for glibc and graft to give it a fixed offset. */
SCOPE __thread long counter;
__thread char fill[FILL];

__attribute__((noipa, aligned(64))) static long step(void) {
  return ++counter;
}

__attribute__((aligned(64))) long run(long steps) {
  long first = step();
  while (--steps > 1)
    step();
  return step() - first + 1;
}
