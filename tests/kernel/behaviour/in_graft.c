#include "machine.h"

#include <graft/bpf_test.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static graft_module *module;
static const uint64_t frames[] = {0xffffffff81000010, 0xffffffff81000020, 0xffffffff81000030,
                                  0xffffffff81000040};
static graft_bpf_region pages[2];
static graft_bpf_task task = {.size = sizeof task,
                              .uid = TASK_UID,
                              .gid = TASK_GID,
                              .comm = TASK_NAME,
                              .address = 0xffff888000001000,
                              .kernel_stack = frames,
                              .kernel_stack_depth = 4,
                              .user_stack = frames,
                              .user_stack_depth = 1,
                              .regions = pages,
                              .region_count = 2};

static void exit_on(const graft_error *error) {
  if (error) {
    fprintf(stderr, "%s\n", graft_error_message(error));
    exit(1);
  }
}

void load_object(const char *path, const uint8_t memory[TASK_BYTES]) {
  task.pid = task.tgid = getpid();
  for (size_t i = 0; i < 2; i++)
    pages[i] =
        (graft_bpf_region){TASK_MEMORY + i * PAGE_BYTES, memory + i * PAGE_BYTES, PAGE_BYTES};
  graft_error *error = NULL;
  graft_link *link = graft_link_new(graft_session_new(NULL, NULL), NULL, NULL);
  const char *flags = getenv("BPF_FLAGS");
  graft_bpf_options options = {sizeof options, .flags = flags ? strtoull(flags, NULL, 0) : 0,
                               .cpu_count = CPUS};
  graft_bpf_configure(link, &options);
  graft_link_add_file(link, path, 0);
  module = graft_link_finish(link, &error);
  exit_on(error);
}

const char *program_name(size_t index, enum program_kind *kind) {
  const graft_bpf_program *program = graft_bpf_program_at(module, index);
  graft_bpf_program_info info = {.size = sizeof info};
  if (program)
    graft_bpf_program_get_info(program, &info);
  *kind = program && strcmp(info.type_name, "raw_tracepoint") == 0 ? TRACES : TAKES_SKB;
  if (info.type == GRAFT_BPF_PROGRAM_XDP)
    *kind = TAKES_XDP;
  return info.name;
}

bool map_shape(size_t index, struct map_shape *shape) {
  const graft_bpf_map *map = graft_bpf_map_at(module, index);
  graft_bpf_map_info info = {.size = sizeof info};
  if (map)
    graft_bpf_map_get_info(map, &info);
  *shape = (struct map_shape){info.name, info.type, info.key_size, info.value_size};
  return map;
}

int run_program(const char *name, struct test_run *run) {
  size_t data_size = sizeof run->data, context_size = sizeof run->context;
  graft_bpf_run_options options = {sizeof options,
                                   .data = run->data_size ? run->data : NULL,
                                   .data_size = run->data_size,
                                   .output = run->data,
                                   .output_size = &data_size,
                                   .context = run->context,
                                   .context_size = run->context_size,
                                   .context_output = run->context,
                                   .context_output_size = &context_size,
                                   .task = &task};
  graft_error *error = NULL;
  uint64_t result = 0;
  graft_bpf_run(graft_bpf_find_program(module, name, NULL), &options, &result, &error);
  exit_on(error);
  run->result = result;
  run->data_size = data_size;
  return 0;
}

int look_up(const char *map, const void *key, void *value) {
  return graft_bpf_map_lookup(graft_bpf_find_map(module, map), key, value);
}

int update(const char *map, const void *key, const void *value, unsigned mode) {
  return graft_bpf_map_update(graft_bpf_find_map(module, map), key, value, mode);
}

int erase(const char *map, const void *key) {
  return graft_bpf_map_delete(graft_bpf_find_map(module, map), key);
}

int take(const char *map, const void *key, void *value) {
  return graft_bpf_map_lookup_and_delete(graft_bpf_find_map(module, map), key, value);
}

int next_key(const char *map, const void *key, void *next) {
  return graft_bpf_map_next_key(graft_bpf_find_map(module, map), key, next);
}

void drain(int (*show)(void *context, void *record, size_t size)) {
  uint8_t record[4096];
  for (int i = 0; i < 2; i++) {
    graft_bpf_map *map = graft_bpf_find_map(module, i ? "events" : "ring");
    size_t size = sizeof record;
    for (; graft_bpf_map_take_record(map, record, &size) == 0; size = sizeof record)
      show(NULL, record, size);
  }
}
