/* A program with local-exec thread-locals of a given SIZE and ALIGNMENT. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef SIZE
#define SIZE 1
#define ALIGNMENT 1
#endif

static _Thread_local _Alignas(ALIGNMENT) char data[SIZE] = {5};

static void *step(void *result) {
  char *volatile address = data;
  *(int *)result = (uintptr_t)address % ALIGNMENT ? -1 : ++address[0];
  return NULL;
}

int main(int argc, char **argv) {
  int in_main, in_thread;
  pthread_t thread;
  step(&in_main);
  if (argc != 2 || pthread_create(&thread, NULL, step, &in_thread) || pthread_join(thread, NULL))
    return 1;
  fprintf(stdout, "main %d, thread %d, %s %s, page size %d\n", in_main, in_thread, argv[1],
          getenv("WORD"), getpagesize());
  return 0;
}
