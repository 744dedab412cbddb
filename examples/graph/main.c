/* Links a graph that has no object file behind it, as a compiler's back end would. The graph names
 * the one address that it may use, and gets nothing else from the process.
 *
 *   cc main.c $(pkg-config --cflags --libs graft) -o graph
 *   ./graph */
#include <graft/graph.h>

#include <stdio.h>
#include <string.h>

/* int greet(void) { return print(text); } */
static const uint8_t greet_code[] = {
    0x48, 0x8d, 0x3d, 0, 0, 0, 0, /* lea text(%rip), %rdi */
    0xff, 0x25, 0,    0, 0, 0,    /* jmp *print@GOTPCREL(%rip) */
};

enum {
  TEXT_FIELD = 3,
  PRINT_FIELD = 9,
  /* The processor counts from the end of a field, and an edge from its start. */
  FROM_FIELD_END = -4,
};

/* Few calls are checked here: the link keeps the first failure and reports it when it finishes. */
static void build(graft_graph *graph, const char *text) {
  size_t size = strlen(text) + 1;
  graft_section constants = graft_graph_add_section(graph, ".rodata", GRAFT_CONSTANTS);
  graft_block text_block = graft_graph_add_block(graph, constants, NULL, size, 1);
  uint8_t *content = graft_graph_edit_block(graph, text_block);
  if (content)
    memcpy(content, text, size);
  graft_symbol text_symbol = graft_graph_add_symbol(graph, NULL, text_block, 0, size, 0);

  graft_section code = graft_graph_add_section(graph, ".text", GRAFT_CODE);
  graft_block greet = graft_graph_add_block(graph, code, greet_code, sizeof greet_code, 16);
  graft_graph_add_symbol(graph, "greet", greet, 0, sizeof greet_code,
                         GRAFT_SYMBOL_GLOBAL | GRAFT_SYMBOL_FUNCTION);

  graft_symbol print = graft_graph_add_absolute(graph, "print", (uintptr_t)puts, 0);
  graft_graph_add_edge(graph, greet,
                       &(graft_edge){GRAFT_EDGE_DELTA32, text_symbol, TEXT_FIELD, FROM_FIELD_END});
  graft_graph_add_edge(graph, greet,
                       &(graft_edge){GRAFT_X86_GOT_DELTA32, print, PRINT_FIELD, FROM_FIELD_END});
}

static graft_module *link_graph(graft_session *session, graft_error **error) {
  graft_link_options options = {.size = sizeof options, .name = "greeter"};
  graft_link *link = graft_link_new(session, &options, error);
  if (!link)
    return NULL;
  build(graft_link_graph(link), "Hello from a graph.");
  return graft_link_finish(link, error);
}

int main(void) {
  graft_error *error = NULL;
  graft_session_options options = {.size = sizeof options,
                                   .flags = GRAFT_SESSION_NO_PROCESS_SYMBOLS |
                                            GRAFT_SESSION_ANONYMOUS_MEMORY};
  graft_session *session = graft_session_new(&options, &error);
  graft_module *module = session ? link_graph(session, &error) : NULL;
  if (module)
    ((int (*)(void))graft_lookup(module, "greet"))();
  else
    fprintf(stderr, "%s\n", graft_error_message(error));
  graft_error_free(error);
  graft_session_free(session);
  return module ? 0 : 1;
}
