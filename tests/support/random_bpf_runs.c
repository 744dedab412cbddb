/* Running random programs on both engines. */
#include "support/random_bpf.h"

#include <string.h>

enum {
  AMPLE_STEPS = 20000
};

static const struct random_program *program;

static uint64_t mix(graft_bpf_call *call, const uint64_t arguments[5], void *context) {
  (void)call;
  (void)context;
  return arguments[0] + 3 * arguments[1] + 5 * arguments[2] + 7 * arguments[3] + 9 * arguments[4];
}

static graft_block add_data(graft_graph *graph, const char *section, const char *name,
                            const void *content, size_t size) {
  graft_protection protection = strcmp(section, ".data") == 0 ? GRAFT_DATA : GRAFT_CONSTANTS;
  graft_block block = graft_graph_add_block(
      graph, graft_graph_add_section(graph, section, protection), content, size, 8);
  graft_graph_add_symbol(graph, name, block, 0, size, name ? GRAFT_SYMBOL_GLOBAL : 0);
  return block;
}

static graft_module *link_program(graft_session *session, graft_bpf_options options) {
  static const char *const names[FUNCTIONS] = {"first", "second", "main"};
  static const char constants[GLOBAL_BYTES] = "These bytes are constant \x80\x81\xfe\xff";
  graft_link *link = new_bpf_link(session, options);
  graft_graph *graph = graft_link_graph(link);
  /* A stray callx must not reach a clock or the random numbers. */
  static const uint32_t helpers[] = {MIXING_HELPER, 5, 7, 125, 160, 208};
  for (size_t i = 0; i < sizeof helpers / sizeof *helpers; i++)
    graft_bpf_add_helper(link, helpers[i], mix, NULL);
  graft_bpf_add_code(link, names[0], program->code, (size_t)program->count * 8);
  add_data(graph, ".data", "globals", NULL, GLOBAL_BYTES);
  add_data(graph, ".rodata", "constants", constants, GLOBAL_BYTES);
  for (int i = 0; i < program->table_count; i++) {
    graft_block table = add_data(graph, ".jumptables", NULL, constants, TABLE_ENTRIES * 8);
    for (int j = 0; j < TABLE_ENTRIES; j++)
      graft_graph_add_edge(
          graph, table,
          &(graft_edge){GRAFT_EDGE_POINTER64, CODE, j * 8, program->labels[i][j] * 8});
  }
  for (int i = 1; i < FUNCTIONS; i++)
    graft_graph_add_symbol(graph, names[i], 0, program->starts[i] * 8, 0, GRAFT_SYMBOL_FUNCTION);
  for (int i = 0; i < program->edge_count; i++)
    graft_graph_add_edge(graph, 0, &program->edges[i]);
  return must_finish(link);
}

struct outcome {
  uint64_t result;
  char trap[160];
  uint8_t globals[GLOBAL_BYTES];
  uint8_t data[INPUT_BYTES];
};

static struct outcome run_program(graft_session *session, graft_bpf_options options) {
  graft_module *module = link_program(session, options);
  struct outcome outcome = {.data = "The input \xf0\xf1\xf2\xf3"};
  size_t size = sizeof outcome.data;
  graft_bpf_run_options input = {sizeof input, .data = outcome.data, .data_size = size,
                                 .output = outcome.data, .output_size = &size};
  graft_error *error;
  if (!graft_bpf_run(must_find_program(module, "main"), &input, &outcome.result, &error))
    strncpy(outcome.trap, graft_error_message(error), sizeof outcome.trap - 1);
  graft_error_free(error);
  memcpy(outcome.globals, must_lookup(module, "globals"), GLOBAL_BYTES);
  assert_true(graft_unload(module, NULL));
  return outcome;
}

static struct outcome compare_engines(graft_session *session, uint64_t index, uint64_t max_steps) {
  struct outcome compiled = run_program(session, (graft_bpf_options){.max_steps = max_steps});
  struct outcome interpreted = run_program(
      session, (graft_bpf_options){.flags = GRAFT_BPF_INTERPRET, .max_steps = max_steps});
  if (memcmp(&compiled, &interpreted, sizeof compiled) != 0)
    fail_msg("seed %ju, budget %ju: compiled %jx '%s', interpreted %jx '%s'", (uintmax_t)index,
             (uintmax_t)max_steps, (uintmax_t)compiled.result, compiled.trap,
             (uintmax_t)interpreted.result, interpreted.trap);
  return interpreted;
}

void assert_engines_agree(uint64_t first_seed, uint64_t seed_count) {
  graft_session *session = graft_session_new(NULL, NULL);
  uint64_t traps = 0;
  for (uint64_t index = first_seed; index < first_seed + seed_count; index++) {
    program = make_random_program(index);
    struct outcome outcome = compare_engines(session, index, AMPLE_STEPS);
    traps += outcome.trap[0] != '\0';
    if (!strstr(outcome.trap, "budget"))
      compare_engines(session, index, 0);
    compare_engines(session, index, 1 + index * 37 % 150);
    /* Compiled code leaves the last 128 steps to the interpreter, so it must hand over here. */
    compare_engines(session, index, 128 + index * 53 % 200);
  }
  if (seed_count >= 1000)
    assert_in_range(traps, seed_count / 10, seed_count * 2 / 3);
  graft_session_free(session);
}
