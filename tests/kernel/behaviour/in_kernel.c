/* This loads programs into the kernel that it runs on, so `compare` runs it only in a guest. */
#include "machine.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct bpf_object *object;
static struct perf_buffer *events;
static int (*show_record)(void *context, void *record, size_t size);

static int descriptor(const char *map) {
  return bpf_object__find_map_fd_by_name(object, map);
}

static void show_event(void *context, int cpu, void *record, __u32 size) {
  (void)cpu;
  show_record(context, record, size);
}

/* The effective ids stay those of root. */
static bool become_task(const uint8_t memory[TASK_BYTES]) {
  void *pages = mmap((void *)TASK_MEMORY, TASK_BYTES, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages == (void *)TASK_MEMORY && memcpy(pages, memory, TASK_BYTES) &&
         prctl(PR_SET_NAME, TASK_NAME) == 0 && setregid(TASK_GID, -1) == 0 &&
         setreuid(TASK_UID, -1) == 0;
}

void load_object(const char *path, const uint8_t memory[TASK_BYTES]) {
  unsigned long first_cpu = 1;
  object = bpf_object__open(path);
  if (syscall(SYS_sched_setaffinity, 0, sizeof first_cpu, &first_cpu) != 0 ||
      libbpf_num_possible_cpus() != CPUS || !object || bpf_object__load(object) != 0) {
    fprintf(stderr, "cannot load %s on the first of %d CPUs\n", path, CPUS);
    exit(1);
  }
  events = perf_buffer__new(descriptor("events"), 8, show_event, NULL, NULL, NULL);
  if (!events || !become_task(memory)) {
    perror("cannot set up the task");
    exit(1);
  }
}

const char *program_name(size_t index, enum program_kind *kind) {
  struct bpf_program *program = bpf_object__next_program(object, NULL);
  while (program && index--)
    program = bpf_object__next_program(object, program);
  enum bpf_prog_type type = program ? bpf_program__type(program) : BPF_PROG_TYPE_UNSPEC;
  *kind = type == BPF_PROG_TYPE_RAW_TRACEPOINT ? TRACES : TAKES_SKB;
  if (type == BPF_PROG_TYPE_XDP)
    *kind = TAKES_XDP;
  return program ? bpf_program__name(program) : NULL;
}

/* The maps that hold globals come last. */
bool map_shape(size_t index, struct map_shape *shape) {
  struct bpf_map *map = bpf_object__next_map(object, NULL);
  while (map && index--)
    map = bpf_object__next_map(object, map);
  if (!map || bpf_map__is_internal(map))
    return false;
  *shape = (struct map_shape){bpf_map__name(map), bpf_map__type(map), bpf_map__key_size(map),
                              bpf_map__value_size(map)};
  return true;
}

int run_program(const char *name, struct test_run *run) {
  struct bpf_test_run_opts options = {.sz = sizeof options,
                                      .data_in = run->data,
                                      .data_size_in = run->data_size,
                                      .data_out = run->data,
                                      .data_size_out = sizeof run->data,
                                      .ctx_in = run->context,
                                      .ctx_size_in = run->context_size,
                                      .ctx_out = run->context,
                                      .ctx_size_out = sizeof run->context};
  if (!run->data_size)
    options = (struct bpf_test_run_opts){
        .sz = sizeof options, .ctx_in = run->context, .ctx_size_in = run->context_size};
  int error = bpf_prog_test_run_opts(
      bpf_program__fd(bpf_object__find_program_by_name(object, name)), &options);
  run->result = options.retval;
  run->data_size = options.data_size_out;
  return error;
}

int look_up(const char *map, const void *key, void *value) {
  return bpf_map_lookup_elem(descriptor(map), key, value);
}

int update(const char *map, const void *key, const void *value, unsigned mode) {
  return bpf_map_update_elem(descriptor(map), key, value, mode);
}

int erase(const char *map, const void *key) {
  return bpf_map_delete_elem(descriptor(map), key);
}

int take(const char *map, const void *key, void *value) {
  return bpf_map_lookup_and_delete_elem(descriptor(map), key, value);
}

int next_key(const char *map, const void *key, void *next) {
  return bpf_map_get_next_key(descriptor(map), key, next);
}

void drain(int (*show)(void *context, void *record, size_t size)) {
  struct ring_buffer *ring = ring_buffer__new(descriptor("ring"), show, NULL, NULL);
  ring_buffer__consume(ring);
  ring_buffer__free(ring);
  show_record = show;
  perf_buffer__consume(events);
}
