#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static __thread int calls = 5;

static void *count(void *unused) {
  printf("calls %d\n", ++calls);
  return unused;
}

static void at_end(void) {
  puts("exit handler");
}

static void in_child(void) {
  calls = 40;
}

__attribute__((constructor)) static void construct(void) {
  puts("constructor");
}

__attribute__((destructor)) static void destroy(void) {
  puts("destructor");
}

int main(int argc, char **argv) {
  pthread_t thread;
  int status;
  if (atexit(at_end) || pthread_atfork(NULL, NULL, in_child) ||
      pthread_create(&thread, NULL, count, NULL) || pthread_join(thread, NULL))
    return 1;
  count(NULL);
  if (!fork())
    _exit(calls);
  wait(&status);
  unsigned __int128 wide = (unsigned __int128)argc << 100;
  printf("%s %.3f %d %d\n", argv[argc - 1], cbrt(argc), WEXITSTATUS(status),
         (int)(wide % (argc + 8)));
  return 0;
}
