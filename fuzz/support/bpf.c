#include "support/fuzz.h"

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

static void run(const graft_bpf_program *program) {
  static const uint8_t packet[64] = {[12] = 0x08, [14] = 0x45};
  uint8_t output[sizeof packet];
  graft_bpf_run_options options = {.size = sizeof options,
                                   .data = packet,
                                   .data_size = sizeof packet,
                                   .output = output,
                                   .output_size = &(size_t){sizeof output}};
  uint64_t result;
  graft_error *error; /* asked for, since a trap's message reads the line tables */
  graft_bpf_run(program, &options, &result, &error);
  graft_error_free(error);
}

void use_bpf_module(graft_module *module, bool may_run) {
  const graft_bpf_program *program = graft_bpf_find_program(module, "main", NULL);
  if (!program)
    program = graft_bpf_find_program(module, NULL, NULL);
  if (program && may_run)
    run(program);
  graft_bpf_variable variable = {.size = sizeof variable};
  for (size_t i = 0; graft_bpf_get_variable(module, i, &variable); i++)
    show(variable.type, variable.value, variable.value_size);
  for (size_t i = 0; graft_bpf_map_at(module, i); i++)
    show_first_entry(graft_bpf_map_at(module, i));
}
