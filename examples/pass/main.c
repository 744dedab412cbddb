/* Two passes. One counts a program's allocations by pointing its references to malloc at the host.
 * The other fails the link if code that survived pruning can call abort.
 *
 *   cc -fPIC -ffunction-sections -c program.c
 *   cc main.c $(pkg-config --cflags --libs graft) -o pass
 *   ./pass program.o */
#include <graft/graph.h>

#include <stdio.h>
#include <stdlib.h>

static size_t allocations, allocated_bytes;

static void *counting_malloc(size_t size) {
  allocations++;
  allocated_bytes += size;
  return malloc(size);
}

static bool redirect_malloc(graft_graph *graph, void *context) {
  (void)context;
  graft_symbol original = graft_graph_find_symbol(graph, "malloc");
  graft_symbol replacement = graft_graph_add_external(graph, "counting_malloc", 0);
  for (graft_block block = 0; block < graft_graph_block_count(graph); block++) {
    graft_edge edge;
    for (uint32_t i = 0; graft_graph_get_edge(graph, block, i, &edge); i++) {
      if (edge.target != original)
        continue;
      edge.target = replacement;
      if (!graft_graph_set_edge(graph, block, i, &edge))
        return false;
    }
  }
  return true;
}

static bool forbid(graft_graph *graph, void *name) {
  graft_symbol forbidden = graft_graph_find_symbol(graph, name);
  graft_block_info info = {.size = sizeof info};
  for (graft_block block = 0; graft_graph_get_block(graph, block, &info); block++) {
    if (!(info.flags & GRAFT_BLOCK_LIVE))
      continue;
    graft_edge edge;
    for (uint32_t i = 0; graft_graph_get_edge(graph, block, i, &edge); i++) {
      if (edge.target != forbidden)
        continue;
      char message[200];
      snprintf(message, sizeof message, "%s may not use '%s'", info.input_section, (char *)name);
      return graft_graph_fail(graph, message);
    }
  }
  return true;
}

static graft_module *link_program(graft_session *session, const char *path, graft_error **error) {
  if (!graft_define(session, "counting_malloc", (void *)counting_malloc, error))
    return NULL;
  graft_link_options options = {
      .size = sizeof options, .flags = GRAFT_LINK_GC_SECTIONS, .entry = "main"};
  graft_link *link = graft_link_new(session, &options, error);
  /* If that or one of these fails, graft_link_finish says why. */
  graft_link_add_file(link, path, 0);
  graft_link_add_pass(link, GRAFT_PRE_PRUNE, redirect_malloc, NULL);
  graft_link_add_pass(link, GRAFT_POST_PRUNE, forbid, "abort");
  return graft_link_finish(link, error);
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s program.o\n", argv[0]);
    return 2;
  }
  graft_error *error = NULL;
  graft_session *session = graft_session_new(NULL, &error);
  graft_module *module = session ? link_program(session, argv[1], &error) : NULL;
  int status = 1;
  if (module) {
    status = ((int (*)(void))graft_module_entry(module))();
    printf("host: %zu allocations, %zu bytes\n", allocations, allocated_bytes);
  } else {
    fprintf(stderr, "%s\n", graft_error_message(error));
  }
  graft_error_free(error);
  graft_session_free(session);
  return status;
}
