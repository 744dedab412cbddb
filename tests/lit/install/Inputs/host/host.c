#include <graft/graft.h>
#include <stdio.h>

/* libgraft.a has functions of these names inside it. */
int error_set, heap_alloc;

int main(void) {
  static char bytes[1 << 16];
  size_t size = fread(bytes, 1, sizeof bytes, stdin);
  graft_error *error;
  graft_session *session = graft_session_new(NULL, &error);
  graft_module *module = session ? graft_load(session, "guest.o", bytes, size, &error) : NULL;
  if (!module) {
    fprintf(stderr, "%s\n", graft_error_message(error));
    return 1;
  }
  ((int (*)(void))graft_lookup(module, "main"))();
  graft_session_free(session);
  return 0;
}
