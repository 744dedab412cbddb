/* pthread_cleanup_push and pthread_cleanup_pop, which are macros, and the identity of threads. */
#include <pthread.h>
#include <stdio.h>

static pthread_t seen;
static _Thread_local int counter = 40;

static void say(void *text) {
  printf("%s %d\n", (const char *)text, ++counter);
}

static void *work(void *result) {
  seen = pthread_self();
  pthread_cleanup_push(say, "outer");
  pthread_cleanup_push(say, "popped and run");
  pthread_cleanup_pop(1);
  pthread_cleanup_push(say, "popped");
  pthread_cleanup_pop(0);
  pthread_cleanup_push(say, "inner");
  pthread_exit(result);
  pthread_cleanup_pop(0);
  pthread_cleanup_pop(0);
}

int main(void) {
  for (int round = 0; round < 3; round++) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, work, "result");
    int is_self = pthread_equal(thread, pthread_self()) != 0;
    pthread_join(thread, &result);
    printf("%s %d %d\n", (const char *)result, is_self, seen == thread);
  }
  pthread_cleanup_push(say, "main");
  pthread_cleanup_pop(1);
}
