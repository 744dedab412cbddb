/* A host that lives long: it gives a session its own allocator and a memory limit, publishes a
 * runtime, links queries against it until the limit is reached, and then drops them all at once.
 *
 *   cc -fPIC -c runtime.c query.c
 *   cc main.c $(pkg-config --cflags --libs graft) -o server
 *   ./server runtime.o query.o */
#include <graft/graft.h>

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* Every thread that uses the session calls these. */
static void *allocate(void *bytes_held, size_t size) {
  void *memory = malloc(size);
  if (memory)
    *(atomic_size_t *)bytes_held += size;
  return memory;
}

static void release(void *bytes_held, void *memory, size_t size) {
  *(atomic_size_t *)bytes_held -= size;
  free(memory);
}

static graft_module *link_file(graft_session *session, const char *path, uint64_t flags,
                               graft_error **error) {
  graft_link_options options = {.size = sizeof options, .flags = flags};
  graft_link *link = graft_link_new(session, &options, error);
  graft_link_add_file(link, path, 0);
  return graft_link_finish(link, error);
}

static void print_stats(graft_session *session) {
  graft_session_stats stats = {.size = sizeof stats};
  graft_session_get_stats(session, &stats);
  printf("%zu modules with %zu bytes of code and data; %zu bytes in all, %zu at the peak\n",
         stats.modules, stats.module_bytes, stats.total_bytes, stats.peak_bytes);
}

static void print_and_forget(graft_error **error) {
  puts(graft_error_message(*error));
  graft_error_free(*error);
  *error = NULL;
}

static bool serve(graft_session *session, const char *runtime_path, const char *query_path,
                  graft_error **error) {
  graft_module *runtime = link_file(session, runtime_path, GRAFT_LINK_PUBLISH, error);
  if (!runtime)
    return false;

  long rows = 0;
  for (graft_module *query; (query = link_file(session, query_path, 0, error));) {
    long (*run)(void) = (long (*)(void))graft_lookup(query, "run");
    rows = run ? run() : rows;
  }
  if (graft_error_kind_of(*error) != GRAFT_ERROR_NO_MEMORY)
    return false;
  printf("the queries made %ld rows\n", rows);
  print_and_forget(error);
  print_stats(session);

  if (graft_unload(runtime, error))
    return true;
  print_and_forget(error);
  return graft_unload_with_dependants(runtime, error);
}

int main(int argc, char **argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s runtime.o query.o\n", argv[0]);
    return 2;
  }
  atomic_size_t bytes_held = 0;
  graft_session_options options = {.size = sizeof options,
                                   .allocate = allocate,
                                   .release = release,
                                   .allocator_context = &bytes_held,
                                   .memory_limit = 1 << 20};
  graft_error *error;
  graft_session *session = graft_session_new(&options, &error);
  bool succeeded = session && serve(session, argv[1], argv[2], &error);
  if (succeeded)
    print_stats(session);
  else
    fprintf(stderr, "%s\n", graft_error_message(error));
  graft_error_free(error);
  graft_session_free(session);
  printf("the allocator is owed %zu bytes\n", (size_t)bytes_held);
  return succeeded ? 0 : 1;
}
