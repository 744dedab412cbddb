/* A module's maps and globals, and a program's context: setting them before a run, and showing them
 * afterwards. */
#ifndef GRAFT_CLI_BPF_STATE_H
#define GRAFT_CLI_BPF_STATE_H

#include "support.h"

#include <graft/bpf_test.h>

/* What each run of the program starts from, beside its data. */
struct run_setup {
  graft_module *module;
  const graft_bpf_program *program;
  graft_bpf_program_info info;
  const graft_bpf_type *context_type; /* with context_id, in the layout that the program reads */
  uint64_t context_id;
  uint8_t *context; /* NULL until something sets it */
  size_t context_size;
  graft_bpf_task task;
  LIST(graft_bpf_region) regions;
};

/* The id of the type of that name among those of --btf, whatever its ___flavour; or zero. */
uint64_t find_target_type(const graft_module *module, const char *name);

/* --preset */
void apply_preset(struct run_setup *setup, const char *path);

/* What a map holds. Reading a queue, a stack or a ring buffer empties it, so each map is read once
 * for all who show it. */
struct map_contents {
  graft_bpf_map *map;
  graft_bpf_map_info info;
  bool has_records;
  struct map_entry {
    uint8_t *key;
    uint8_t *value; /* one for each CPU */
    size_t size;    /* of a record */
  } *entries;       /* in the order of their keys, or in which they were added */
  size_t count;
};

/* An array has every key, so its entries that are zero are left out. */
const struct map_contents *read_map(graft_bpf_map *map);

bool is_zero(const uint8_t *bytes, size_t size);

static inline bool holds_maps(const graft_bpf_map_info *info) {
  return info->type == GRAFT_BPF_MAP_ARRAY_OF_MAPS || info->type == GRAFT_BPF_MAP_HASH_OF_MAPS;
}

/* --dump-maps */
void print_state(const graft_module *module);

/* --dump-json. `context` is as the last run left it, or NULL. */
void dump_state(const struct run_setup *setup, uint8_t *context, size_t context_size,
                const char *path);

#endif
