/* What main.c loads. It uses libc, and a function that the host gives it. */
#include <stdio.h>

void host_log(const char *message);

static int total;

__attribute__((constructor)) static void greet(void) {
  host_log("loaded");
}

__attribute__((destructor)) static void say_goodbye(void) {
  char message[32];
  snprintf(message, sizeof message, "unloaded at %d", total);
  host_log(message);
}

int accumulate(int amount) {
  total += amount;
  return total;
}
