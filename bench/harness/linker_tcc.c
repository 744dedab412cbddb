/* libtcc, at its fastest. A state serves one link, so making it counts as making a session, and is
 * not timed. Left alone it would read libc.so for each link, so it gets -nostdlib and the addresses
 * of the object's imports. It takes objects only from files, which are in the page cache here. */
#include "harness/links.h"

#include <libtcc.h>
#include <stdlib.h>

struct session {
  TCCState *next_state;
};

static void *open_session(void) {
  return calloc(1, sizeof(struct session));
}

static void prepare(void *context) {
  struct session *session = context;
  session->next_state = tcc_new();
  tcc_set_options(session->next_state, "-nostdlib");
  tcc_set_output_type(session->next_state, TCC_OUTPUT_MEMORY);
}

static void *load(void *context, const struct workload *workload) {
  TCCState *state = ((struct session *)context)->next_state;
  for (size_t i = 0; i < workload->import_count; i++)
    tcc_add_symbol(state, workload->imports[i].name, workload->imports[i].address);
  if (tcc_add_file(state, workload->object.path) < 0 || tcc_relocate(state, TCC_RELOCATE_AUTO) < 0)
    fail("libtcc cannot link %s", workload->object.path);
  return state;
}

static void *lookup(void *session, void *state, const char *symbol) {
  (void)session;
  return tcc_get_symbol(state, symbol);
}

static void unload(void *session, void *state) {
  (void)session;
  tcc_delete(state);
}

const struct linker tcc_linker = {"libtcc", open_session, prepare, load, lookup, unload};
