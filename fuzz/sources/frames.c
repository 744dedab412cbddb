/* One function for each form of compact unwind record. */
int helper(char *);

int small_frame(int value) {
  char bytes[40];
  return helper(bytes) + helper(bytes + value) + value;
}

int large_frame(int value) {
  char bytes[40000];
  return helper(bytes) + value;
}

int main(int count, char **words) {
  return helper(__builtin_alloca(count)) + helper(*words);
}
