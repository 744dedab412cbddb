/* A host: links an object from memory, calls into it, and unloads it.
 *
 *   cc -fPIC -c plugin.c
 *   cc main.c $(pkg-config --cflags --libs graft) -o embed
 *   ./embed plugin.o */
#include <graft/graft.h>

#include <stdio.h>
#include <stdlib.h>

static void host_log(const char *message) {
  printf("plugin: %s\n", message);
}

/* A real host would get these bytes from its compiler. */
static void *read_object(const char *path, size_t *size) {
  FILE *file = fopen(path, "rb");
  if (!file)
    return NULL;
  long length = fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
  void *bytes = length >= 0 && fseek(file, 0, SEEK_SET) == 0 ? malloc((size_t)length + 1) : NULL;
  if (bytes)
    *size = fread(bytes, 1, (size_t)length, file);
  fclose(file);
  return bytes;
}

static bool use_plugin(graft_session *session, const char *path, graft_error **error) {
  if (!graft_define(session, "host_log", (void *)host_log, error))
    return false;

  size_t size = 0;
  void *bytes = read_object(path, &size);
  if (!bytes) {
    perror(path);
    return false;
  }
  graft_module *module = graft_load(session, path, bytes, size, error);
  free(bytes);
  if (!module)
    return false;

  int (*accumulate)(int) = (int (*)(int))graft_lookup(module, "accumulate");
  if (!accumulate) {
    fprintf(stderr, "%s does not define 'accumulate'\n", path);
    return false;
  }
  accumulate(19);
  printf("host: the total is %d\n", accumulate(23));
  return graft_unload(module, error);
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s plugin.o\n", argv[0]);
    return 2;
  }
  graft_error *error = NULL;
  graft_session *session = graft_session_new(NULL, &error);
  bool succeeded = session && use_plugin(session, argv[1], &error);
  if (error)
    fprintf(stderr, "%s\n", graft_error_message(error));
  graft_error_free(error);
  graft_session_free(session);
  return succeeded ? 0 : 1;
}
