/* first-link OBJECT|LIBRARY.so: prints the seconds that this new process takes to link the file,
 * look `entry` up, call it and unload it. The object is already in memory. */
#include <graft/graft.h>

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static char bytes[1 << 16];

static double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static long call(void *entry) {
  return entry ? ((long (*)(void))entry)() : 0;
}

int main(int argc, char **argv) {
  const char *path = argv[argc - 1];
  bool is_library = strstr(path, ".so") != NULL;
  FILE *stream = fopen(path, "rb");
  size_t size = stream ? fread(bytes, 1, sizeof bytes, stream) : 0;
  long result = 0;
  seconds_now(); /* its own first call is not the linker's cost */
  double start = seconds_now();
  if (is_library) {
    void *library = dlopen(path, RTLD_NOW);
    result = call(dlsym(library, "entry"));
    dlclose(library);
  } else {
    graft_module *module = graft_load(graft_session_new(NULL, NULL), path, bytes, size, NULL);
    result = call(graft_lookup(module, "entry"));
    graft_unload(module, NULL);
  }
  printf("%.9f\n", seconds_now() - start);
  return result != 42;
}
