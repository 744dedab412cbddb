/* A BPF module's addresses are its own, so once clocks and random numbers are replaced, a run
 * depends on the input alone, and both engines must leave the same transcript. */
#include "backend/bpf/vm.h"
#include "support/fuzz.h"

#include <inttypes.h>
#include <linux/bpf.h>

enum {
  MAX_STEPS = 2000,
  MAX_COMPARED_BYTES = 128 << 10, /* at each end of a module's memory */
};

static void print(void *transcript, const char *text) {
  fprintf(transcript, "printed %s\n", text);
}

static uint64_t mix_arguments(graft_bpf_call *call, const uint64_t arguments[5], void *context) {
  (void)call, (void)context;
  uint64_t result = 1;
  for (size_t i = 0; i < 5; i++)
    result = result * 31 + arguments[i];
  return result;
}

void configure_bpf(graft_link *link, uint64_t flags, FILE *transcript) {
  static const uint32_t unrepeatable[] = {BPF_FUNC_ktime_get_ns, BPF_FUNC_ktime_get_boot_ns,
                                          BPF_FUNC_ktime_get_coarse_ns, BPF_FUNC_ktime_get_tai_ns,
                                          BPF_FUNC_get_prandom_u32};
  graft_bpf_options options = {.size = sizeof options,
                               .flags = flags,
                               .max_steps = MAX_STEPS,
                               .cpu_count = 2,
                               .print = print,
                               .print_context = transcript};
  graft_bpf_configure(link, &options);
  for (size_t i = 0; i < COUNT_OF(unrepeatable); i++)
    graft_bpf_add_helper(link, unrepeatable[i], mix_arguments, NULL);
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
      info.type == GRAFT_BPF_MAP_PROG_ARRAY || graft_bpf_map_next_key(map, NULL, key) != 0 ||
      graft_bpf_map_lookup(map, key, value) != 0)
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

static bool run(const graft_bpf_program *program, FILE *transcript) {
  static const uint8_t packet[64] = {[12] = 0x08, [14] = 0x45};
  uint8_t output[sizeof packet];
  size_t output_size = sizeof output;
  graft_bpf_run_options options = {.size = sizeof options,
                                   .data = packet,
                                   .data_size = sizeof packet,
                                   .output = output,
                                   .output_size = &output_size};
  uint64_t result;
  graft_error *error;
  if (graft_bpf_run(program, &options, &result, &error))
    fprintf(transcript, "returned 0x%" PRIx64 " and %zu bytes, with %" PRIu64 " steps left\n",
            result, output_size, program->vm->first_cpu->state.steps_left);
  else
    fprintf(transcript, "%s\n", graft_error_message(error));
  bool has_run = !error || graft_error_kind_of(error) == GRAFT_ERROR_TRAP;
  graft_error_free(error);
  if (has_run) {
    fputc('\0', transcript);
    write_memory(&program->vm->space, transcript);
  }
  return has_run;
}

bool use_bpf_module(graft_module *module, FILE *transcript) {
  const graft_bpf_program *program = graft_bpf_find_program(module, "main", NULL);
  if (!program)
    program = graft_bpf_find_program(module, NULL, NULL);
  bool has_run = program && run(program, transcript);
  graft_bpf_variable variable = {.size = sizeof variable};
  for (size_t i = 0; graft_bpf_get_variable(module, i, &variable); i++)
    show(variable.type, variable.value, variable.value_size);
  for (size_t i = 0; graft_bpf_map_at(module, i); i++)
    show_first_entry(graft_bpf_map_at(module, i));
  return has_run;
}
