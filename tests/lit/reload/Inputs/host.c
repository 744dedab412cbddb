/* host STEP...: links a reloadable module, and takes the steps in order.
 *
 *   link:FILE,FILE     links them; FILE.N.o is a version of the object FILE
 *   reload:FILE,FILE   reloads them together, and prints the error if that fails
 *   apply              makes later reloads apply changed initialisers
 *   migrate            makes them migrate variables, by leaving them their new initial values
 *   events             makes them print their events
 *   free               frees old code
 *   NAME               calls void NAME(void) */
#include <graft/reload.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static graft_module *finish(graft_link *link, char *paths) {
  static char bytes[8][4 << 20];
  size_t count = 0;
  for (char *path = strtok(paths, ","); path; path = strtok(NULL, ","), count++) {
    if (strstr(path, ".a")) {
      graft_link_add_file(link, path, GRAFT_INPUT_HOST_ABI);
      continue;
    }
    FILE *file = fopen(path, "rb");
    size_t size = fread(bytes[count], 1, sizeof bytes[count], file);
    fclose(file);
    *strchr(path, '.') = '\0';
    graft_link_add(link, path, bytes[count], size, GRAFT_INPUT_HOST_ABI);
  }
  graft_error *error;
  graft_module *module = graft_link_finish(link, &error);
  if (!module)
    printf("refused: %s\n", graft_error_message(error));
  graft_error_free(error);
  return module;
}

static void print_event(void *context, const graft_reload_event *event) {
  static const char *const kinds[] = {"",        "replaced",    "added",   "removed", "ignored",
                                      "applied", "overwritten", "not run", "running", "old code"};
  (void)context;
  printf("%s %s\n", kinds[event->kind], event->symbol ? event->symbol : event->object);
}

static bool migrate(void *context, const graft_migration *migration) {
  (void)context;
  return printf("migrate %s\n", migration->symbol) > 0;
}

int main(int argc, char **argv) {
  setvbuf(stdout, NULL, _IONBF, 0);
  graft_session *session = graft_session_new(NULL, NULL);
  graft_module *module = NULL;
  graft_reload_options reload = {.size = sizeof reload};
  uint64_t flags = 0;
  graft_reload_reporter report = NULL;
  for (int i = 1; i < argc; i++) {
    if (strncmp(argv[i], "link:", 5) == 0) {
      graft_link_options options = {.size = sizeof options, .flags = GRAFT_LINK_RELOADABLE};
      graft_link *link = graft_link_new(session, &options, NULL);
      graft_link_add_library(link, "libstdc++.so.6", GRAFT_INPUT_FALLBACK);
      module = finish(link, argv[i] + 5);
    } else if (strncmp(argv[i], "reload:", 7) == 0) {
      graft_link *link = graft_reload_new(module, &reload, NULL);
      graft_reload_set_flags(link, flags);
      graft_reload_set_reporter(link, report, NULL);
      finish(link, argv[i] + 7);
    } else if (strcmp(argv[i], "apply") == 0) {
      flags = GRAFT_RELOAD_APPLY_INITIALISERS;
    } else if (strcmp(argv[i], "migrate") == 0) {
      reload.migrate = migrate;
    } else if (strcmp(argv[i], "events") == 0) {
      report = print_event;
    } else if (strcmp(argv[i], "free") == 0) {
      if (!graft_reload_free_old(module, NULL))
        return 1;
    } else {
      void (*function)(void) = (void (*)(void))graft_lookup(module, argv[i]);
      if (function)
        function();
      else
        printf("no %s\n", argv[i]);
    }
  }
  graft_session_free(session);
}
