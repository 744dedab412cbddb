/* What driver.c needs of something that runs BPF. in_graft.c and in_kernel.c implement it. A call
 * that returns an int gives zero or a negative errno value. */
#ifndef GRAFT_TESTS_KERNEL_BEHAVIOUR_MACHINE_H
#define GRAFT_TESTS_KERNEL_BEHAVIOUR_MACHINE_H

#include "task.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
  CPUS = 2, /* as many as scripts/boot-guest gives the guest */
  LONGEST_PACKET = 20000,
};

struct map_shape {
  const char *name;
  uint32_t type, key_size, value_size;
};

struct test_run {
  uint8_t data[LONGEST_PACKET], context[256]; /* in, and then out */
  size_t data_size, context_size;
  uint32_t result;
};

enum program_kind {
  TAKES_SKB,
  TAKES_XDP,
  TRACES, /* its context is some arguments, and it has no data */
};

/* Also sets up the task, with a copy of `memory`. Exits on failure. */
void load_object(const char *path, const uint8_t memory[TASK_BYTES]);

/* In the object's order, from zero until they return NULL or false. */
const char *program_name(size_t index, enum program_kind *kind);
bool map_shape(size_t index, struct map_shape *shape);

int run_program(const char *name, struct test_run *run);

int look_up(const char *map, const void *key, void *value);
int update(const char *map, const void *key, const void *value, unsigned mode);
int erase(const char *map, const void *key);
int take(const char *map, const void *key, void *value);
int next_key(const char *map, const void *key, void *next);

/* Takes every record out of the maps `ring` and `events`. */
void drain(int (*show)(void *context, void *record, size_t size));

#endif
