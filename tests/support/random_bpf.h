/* Seeded random BPF programs. They are rich in what the compiler fuses, and in near misses of that.
 */
#ifndef GRAFT_TESTS_SUPPORT_RANDOM_BPF_H
#define GRAFT_TESTS_SUPPORT_RANDOM_BPF_H

#include "support/bpf.h"

#include <graft/graph.h>

enum {
  FUNCTIONS = 3,
  MOST_INSTRUCTIONS = 4096,
  MOST_EDGES = 512,
  TABLES = 16,
  TABLE_ENTRIES = 4,
  GLOBAL_BYTES = 512,
  INPUT_BYTES = 64,
  INPUT_SLOT = GLOBAL_BYTES - 8, /* these two are in the globals */
  LOOP_SLOT = GLOBAL_BYTES - 16,
  MIXING_HELPER = 1000,
};

/* The symbols, in the order in which they are added. */
enum {
  CODE,
  GLOBALS,
  CONSTANTS,
  FIRST_TABLE,
};

struct random_program {
  struct instruction {
    uint8_t opcode, registers;
    int16_t offset;
    int32_t imm;
  } code[MOST_INSTRUCTIONS];
  graft_edge edges[MOST_EDGES];
  int starts[FUNCTIONS + 1];
  int labels[TABLES][TABLE_ENTRIES];
  int count, edge_count, table_count, function;
};

/* It lasts until the next call. Its last function is the one to run. */
const struct random_program *make_random_program(uint64_t index);

/* Each must have the same result or the same trap, and leave the same memory, when it is compiled
 * as when it is interpreted. */
void assert_engines_agree(uint64_t first_seed, uint64_t seed_count);

#endif
