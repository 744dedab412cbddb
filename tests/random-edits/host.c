/* Links the object that its first line names as a reloadable module, and reloads it with the object
 * on each later line. An empty line calls tick. Each answer ends with a line that has only a dot.
 */
#include <graft/reload.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_event(void *context, const graft_reload_event *event) {
  (void)context;
  if (event->kind == GRAFT_RELOAD_INITIALISER_IGNORED)
    printf("initialiser %s\n", event->symbol);
}

static graft_module *finish(graft_link *link, const char *path) {
  static char bytes[8 << 20];
  FILE *file = fopen(path, "rb");
  if (!file)
    exit(EXIT_FAILURE);
  graft_link_add(link, "unit.o", bytes, fread(bytes, 1, sizeof bytes, file), 0);
  fclose(file);
  graft_error *error;
  graft_module *module = graft_link_finish(link, &error);
  if (!module)
    printf("%s %s\n", graft_error_kind_of(error) == GRAFT_ERROR_INCOMPATIBLE ? "refused" : "failed",
           graft_error_message(error));
  graft_error_free(error);
  return module;
}

int main(void) {
  graft_session *session = graft_session_new(NULL, NULL);
  graft_module *module = NULL;
  for (char line[4096]; fgets(line, sizeof line, stdin); puts("."), fflush(stdout)) {
    line[strcspn(line, "\n")] = '\0';
    if (!module) {
      graft_link_options options = {.size = sizeof options, .flags = GRAFT_LINK_RELOADABLE};
      graft_link *link = graft_link_new(session, &options, NULL);
      graft_link_add_library(link, "libstdc++.so.6", GRAFT_INPUT_FALLBACK);
      module = finish(link, line);
    } else if (line[0]) {
      graft_link *link = graft_reload_new(module, NULL, NULL);
      graft_reload_set_reporter(link, print_event, NULL);
      finish(link, line);
      graft_reload_free_old(module, NULL);
    } else {
      ((void (*)(void))graft_lookup(module, "tick"))();
    }
  }
  graft_session_free(session);
}
