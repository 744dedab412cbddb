/* Links the objects beside it, as a host on musl. The argument is how many to load and unload. */
#include <graft/graft.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition))

enum {
  FIRST_SUM = 1 + 100 + 20 + 30
};

long finalised;
__thread int host_local = 20;
extern __thread int library_local;

static void fail(const char *why) {
  printf("failed: %s\n", why);
  exit(1);
}

struct object {
  char bytes[1 << 14];
  size_t size;
};

static const struct object *read_object(const char *path) {
  static struct object object;
  FILE *stream = fopen(path, "rb");
  CHECK(stream);
  object.size = fread(object.bytes, 1, sizeof object.bytes, stream);
  (void)fclose(stream);
  return &object;
}

static graft_module *load(graft_session *session, const struct object *object) {
  graft_error *error;
  graft_module *module = graft_load(session, "module.o", object->bytes, object->size, &error);
  if (!module)
    fail(graft_error_message(error));
  return module;
}

static void *check_first_sum(void *module) {
  int (*sum)(void);
  *(void **)&sum = graft_lookup(module, "sum");
  CHECK(sum() == FIRST_SUM);
  return NULL;
}

static void check_in_new_thread(graft_module *module) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, check_first_sum, module) == 0);
  CHECK(pthread_join(thread, NULL) == 0);
}

static long pages_in_use(void) {
  char text[128] = "";
  FILE *stream = fopen("/proc/self/statm", "r");
  CHECK(stream && fgets(text, sizeof text, stream));
  (void)fclose(stream);
  char *rest;
  long mapped = strtol(text, &rest, 10);
  return mapped + strtol(rest, NULL, 10); /* and resident */
}

/* Each session has regions of its own, which musl cannot unload. */
static void churn(const char *path, long sessions, long modules) {
  const struct object *object = read_object(path);
  long settled = 0;
  finalised = 0;
  for (long i = 0; i < sessions; i++) {
    graft_session *session = graft_session_new(NULL, NULL);
    for (long j = 0; j < modules; j++) {
      graft_module *module = load(session, object);
      check_first_sum(module);
      CHECK(graft_unload(module, NULL));
    }
    graft_session_free(session);
    if (i == 3)
      settled = pages_in_use();
  }
  CHECK(finalised == 2 * sessions * modules);
  CHECK(pages_in_use() <= settled + 32);
}

static void check_refusals(graft_session *session) {
  graft_error *error;
  const struct object *object = read_object("fixed.o");
  CHECK(!graft_load(session, "fixed.o", object->bytes, object->size, &error));
  CHECK(graft_error_kind_of(error) == GRAFT_ERROR_STATIC_TLS);
  CHECK(strstr(graft_error_message(error), "musl"));
  graft_error_free(error);

  graft_link_options options = {.size = sizeof options, .flags = GRAFT_LINK_AS_EXECUTABLE};
  CHECK(!graft_link_new(session, &options, &error));
  CHECK(graft_error_kind_of(error) == GRAFT_ERROR_UNSUPPORTED);
  CHECK(strstr(graft_error_message(error), "needs glibc"));
  graft_error_free(error);
}

int main(int argc, char **argv) {
  CHECK(argc == 2 && library_local == 30);
  graft_session *session = graft_session_new(NULL, NULL);
  check_in_new_thread(load(session, read_object("module.o")));
  check_in_new_thread(load(session, read_object("descriptors.o")));
  check_in_new_thread(load(session, read_object("throw.o")));
  CHECK(finalised == 2); /* the objects on the stack and in the thread */
  check_refusals(session);
  graft_session_free(session);

  churn("module.o", 100, strtol(argv[1], NULL, 10) / 100);
  churn("large.o", 100, 3);
  puts("all is well");
  return 0;
}
