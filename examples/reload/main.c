/* A host that replaces a plugin while it is loaded.
 *
 *   cc -fPIC -c plugin.c -o old.o
 *   cc -fPIC -c plugin.c -o new.o -DNEW
 *   cc main.c $(pkg-config --cflags --libs graft) -o reload
 *   ./reload old.o new.o
 *
 * The new plugin's state has one more field, so the host carries the old ones over. */
#include <graft/reload.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(graft_error *error) {
  if (!error)
    return;
  fprintf(stderr, "%s\n", graft_error_message(error));
  graft_error_free(error);
  exit(1);
}

/* The bytes last until the next call. */
static const void *read_object(const char *path, size_t *size) {
  static char bytes[1 << 20];
  FILE *file = fopen(path, "rb");
  if (!file) {
    perror(path);
    exit(1);
  }
  *size = fread(bytes, 1, sizeof bytes, file);
  fclose(file);
  return bytes;
}

/* This plugin only ever adds fields at the end. */
static bool keep_old_fields(void *context, const graft_migration *migration) {
  (void)context;
  if (migration->new_size < migration->old_size)
    return false;
  printf("host: '%s' grows\n", migration->symbol);
  memcpy(migration->new_value, migration->old_value, migration->old_size);
  return true;
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s OLD.o NEW.o\n", argv[0]);
    return 2;
  }
  graft_error *error;
  size_t size;
  graft_session *session = graft_session_new(NULL, &error);
  check(error);

  graft_link_options link_options = {.size = sizeof link_options, .flags = GRAFT_LINK_RELOADABLE};
  graft_link *link = graft_link_new(session, &link_options, &error);
  check(error);
  const void *bytes = read_object(argv[1], &size);
  graft_link_add(link, "plugin", bytes, size, 0);
  graft_module *module = graft_link_finish(link, &error);
  check(error);
  void (*visit)(void) = (void (*)(void))graft_lookup(module, "visit");
  visit();

  /* One call is enough unless a variable has changed its size. */
  bytes = read_object(argv[2], &size);
  if (!graft_reload(module, "plugin", bytes, size, &error)) {
    printf("host: %s\n", graft_error_message(error));
    graft_error_free(error);
    graft_reload_options options = {.size = sizeof options, .migrate = keep_old_fields};
    link = graft_reload_new(module, &options, &error);
    check(error);
    graft_link_add(link, "plugin", bytes, size, 0);
    graft_link_finish(link, &error);
    check(error);
  }
  visit(); /* the same pointer, and the new code */

  /* No other thread could be in the old code. */
  graft_reload_free_old(module, &error);
  check(error);
  graft_session_free(session);
  return 0;
}
