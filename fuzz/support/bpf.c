/* A BPF module's addresses are its own, so with a seed and a fixed clock, a run
 * depends on the input alone, and both engines must leave the same transcript. */
#include "backend/bpf/vm.h"
#include "support/fuzz.h"

#include <inttypes.h>

enum {
  MAX_STEPS = 2000,
  MAX_PROGRAMS = 4,
  MOCKED_HELPER = 69,
  MAX_COMPARED_BYTES = 128 << 10, /* at each end of a module's memory */
};

static void print(void *transcript, const char *text) {
  fprintf(transcript, "printed %s\n", text);
}

/* Returns a pointer to a copy of what its first two arguments point at. */
static uint64_t copy_memory(graft_bpf_call *call, const uint64_t arguments[5], void *context) {
  (void)context;
  uint64_t copy = graft_bpf_allocate(call, arguments[1]);
  const void *from = graft_bpf_readable(call, arguments[0], arguments[1]);
  void *to = graft_bpf_writable(call, copy, arguments[1]);
  if (from && to)
    memmove(to, from, arguments[1]);
  return copy;
}

void configure_bpf(graft_link *link, uint64_t flags, FILE *transcript) {
  /* The interpreter also counts, which must change nothing. */
  if (flags & GRAFT_BPF_INTERPRET)
    flags |= GRAFT_BPF_COVERAGE;
  graft_bpf_options options = {.size = sizeof options,
                               .flags = flags | GRAFT_BPF_TRAP_UNSUPPORTED,
                               .max_steps = MAX_STEPS,
                               .cpu_count = 2,
                               .print = print,
                               .print_context = transcript};
  graft_bpf_configure(link, &options);
  graft_bpf_add_helper(link, MOCKED_HELPER, copy_memory, NULL);
  graft_bpf_add_kconfig(link, "CONFIG_HZ=250\nCONFIG_BPF=y\nCONFIG_NAME=\"fuzz\"");
}

static void show(const graft_bpf_type *type, const void *value, size_t size) {
  char text[256];
  graft_bpf_format(type, value, size, text, sizeof text);
}

static void show_first_entry(graft_bpf_map *map) {
  uint8_t key[256];
  uint8_t value[1024];
  graft_bpf_map_info info = {.size = sizeof info};
  graft_bpf_map_get_info(map, &info);
  graft_bpf_map_take_record(map, value, &(size_t){sizeof value});
  if (info.key_size > sizeof key || info.value_size * info.cpu_count > sizeof value ||
      graft_bpf_map_next_key(map, NULL, key) != 0 || graft_bpf_map_lookup(map, key, value) != 0)
    return;
  show(info.key_type, key, info.key_size);
  show(info.value_type, value, info.value_size);
}

/* Globals come first, and the stack and the packet last. Only large maps lie between. */
static void write_memory(const struct space *space, FILE *transcript) {
  size_t head = min_u64(space->used, MAX_COMPARED_BYTES);
  size_t tail = min_u64(space->used - head, MAX_COMPARED_BYTES);
  fwrite(space->memory, 1, head, transcript);
  fwrite(space->memory + space->used - tail, 1, tail, transcript);
}

/* False if the run could not start. */
static bool note_outcome(graft_error *error, FILE *transcript) {
  bool has_run = !error || graft_error_kind_of(error) == GRAFT_ERROR_TRAP;
  if (error)
    fprintf(transcript, "%s\n", graft_error_message(error));
  graft_error_free(error);
  return has_run;
}

static bool run(const graft_bpf_program *program, FILE *transcript) {
  static const uint8_t packet[64] = {[12] = 0x08, [14] = 0x45};
  static const uint64_t frames[] = {1, 2, 3};
  static const graft_bpf_region regions[] = {{1ULL << 32, packet, sizeof packet}, {1, "text", 5}};
  static const graft_bpf_task task = {
      sizeof task,        .comm = "fuzz",    .address = 1ULL << 32,  .kernel_stack = frames,
      .regions = regions, .region_count = 2, .kernel_stack_depth = 3};
  uint8_t output[sizeof packet];
  graft_bpf_redirect redirect;
  /* The second of these takes the short cut for XDP. */
  graft_bpf_packet batch[] = {{packet, sizeof packet, output, sizeof output, &redirect, 0},
                              {packet, sizeof packet - 4, NULL, 0, NULL, 0}};
  graft_bpf_run_options options = {.size = sizeof options, .task = &task};
  graft_error *error;
  size_t done = graft_bpf_run_batch(program, &options, batch, COUNT_OF(batch), &error);
  for (size_t i = 0; i < done; i++)
    fprintf(transcript, "returned 0x%" PRIx64 " and %zu bytes\n", batch[i].result,
            batch[i].output_size);
  if (!error)
    fprintf(transcript, "%" PRId64 " steps left\n", program->vm->first_cpu->state.steps_left);
  return note_outcome(error, transcript);
}

/* Gives each map of maps an inner one, and each ring of the host's a record. */
static void fill_maps(const graft_module *module) {
  static const uint8_t key[512];
  graft_bpf_map *map = NULL;
  for (size_t i = 0; i < MAX_PROGRAMS && (map = graft_bpf_map_at(module, i)); i++) {
    graft_bpf_map *inner = graft_bpf_map_new_inner(map, NULL, 0, NULL);
    if (inner)
      graft_bpf_map_update(map, key, (const void *)&inner, GRAFT_BPF_ANY);
    graft_bpf_map_add_record(map, key, 5);
  }
}

static bool run_programs(graft_module *module, FILE *transcript) {
  const graft_bpf_program *program = graft_bpf_find_program(module, "main", NULL);
  size_t next = 0;
  if (!program && !(program = graft_bpf_program_at(module, next++)))
    return false;
  graft_bpf_set_seed(module, 1);
  graft_bpf_set_clock(module, 1);
  fill_maps(module);
  for (; program && next < MAX_PROGRAMS; program = graft_bpf_program_at(module, next++))
    if (!run(program, transcript))
      return false;
  graft_error *error;
  graft_bpf_set_clock(module, 1000);
  graft_bpf_run_timers(module, &error);
  return note_outcome(error, transcript);
}

bool use_bpf_module(graft_module *module, FILE *transcript) {
  bool has_run = run_programs(module, transcript);
  if (has_run) {
    fputc('\0', transcript);
    write_memory(&vm_of(module)->space, transcript);
  }
  graft_bpf_variable variable = {.size = sizeof variable};
  for (size_t i = 0; graft_bpf_get_variable(module, i, &variable); i++)
    show(variable.type, variable.value, variable.value_size);
  for (size_t i = 0; graft_bpf_map_at(module, i); i++)
    show_first_entry(graft_bpf_map_at(module, i));
  return has_run;
}
