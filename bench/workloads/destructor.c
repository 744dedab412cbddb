static long answer = 42;

__attribute__((destructor)) static void forget(void) {
  answer = 0;
}

long entry(void) {
  return answer;
}
