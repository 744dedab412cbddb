/* --dump-json, which writes what --preset reads. */
#include "bpf/state.h"
#include "report.h"

#ifndef GRAFT_HAVE_JANSSON

void dump_state(const struct run_setup *setup, uint8_t *context, size_t context_size,
                const char *path) {
  fail("this build of graft cannot write JSON\n  install libjansson-dev, and build graft again");
}

#else

#include "bpf/json.h"

#include <string.h>

/* A map, and the array for its entries. */
struct task {
  graft_bpf_map *map;
  json_t *entries;
};

typedef LIST(struct task) task_list;

/* A map that the object declares is given by its name, and any other by its entries. */
static json_t *inner_map_to_json(const graft_module *module, graft_bpf_map *map, task_list *tasks) {
  graft_bpf_map_info info = {.size = sizeof info};
  graft_bpf_map_get_info(map, &info);
  if (graft_bpf_find_map(module, info.name) == map)
    return json.json_string(printable(info.name));
  LIST_ADD(tasks, (struct task){map, json.json_array()});
  return tasks->items[tasks->count - 1].entries;
}

static json_t *entry_to_json(const graft_module *module, const graft_bpf_map_info *map,
                             const struct map_entry *entry, task_list *tasks) {
  json_t *result = json.json_object();
  struct typed_bytes value = {map->value_type, 0, entry->value, map->value_size};
  if (entry->key)
    json_put(result, "key",
             to_json((struct typed_bytes){map->key_type, 0, entry->key, map->key_size}));
  if (map->type == GRAFT_BPF_MAP_PROG_ARRAY) {
    const char *name = graft_bpf_program_name(*(const graft_bpf_program **)entry->value);
    json_put(result, "value", json.json_string(printable(name)));
  } else if (holds_maps(map)) {
    json_put(result, "value", inner_map_to_json(module, *(graft_bpf_map **)entry->value, tasks));
  } else if (is_zero(entry->value + value.size, entry->size - value.size)) {
    json_put(result, "value", to_json(value));
  } else {
    json_t *values = json.json_array();
    for (size_t cpu = 0; cpu < map->cpu_count; cpu++, value.bytes += value.size)
      json.json_array_append_new(values, to_json(value));
    json_put(result, "values", values);
  }
  return result;
}

static void add_maps(const graft_module *module, json_t *maps, json_t *records) {
  task_list tasks = {0};
  graft_bpf_map *map = NULL;
  for (size_t i = 0; (map = graft_bpf_map_at(module, i)); i++)
    LIST_ADD(&tasks, (struct task){map, json.json_array()});
  for (size_t i = 0, declared = tasks.count; i < tasks.count; i++) {
    struct task task = tasks.items[i];
    const struct map_contents *contents = read_map(task.map);
    const graft_bpf_map_info *info = &contents->info;
    if (i < declared && info->is_supported)
      json_put(contents->has_records ? records : maps, info->name, task.entries);
    for (size_t k = 0; k < contents->count; k++) {
      const struct map_entry *entry = &contents->entries[k];
      /* The values of a perf event array are descriptors, and not its records. */
      struct typed_bytes record = {info->key_size ? NULL : info->value_type, 0, entry->value,
                                   entry->size};
      json.json_array_append_new(task.entries, contents->has_records
                                                   ? to_json(record)
                                                   : entry_to_json(module, info, entry, &tasks));
    }
  }
}

static json_t *globals_to_json(const graft_module *module) {
  json_t *globals = json.json_object();
  graft_bpf_variable variable = {.size = sizeof variable};
  for (size_t i = 0; graft_bpf_get_variable(module, i, &variable); i++)
    json_put(globals, unique_variable_name(module, i),
             to_json((struct typed_bytes){variable.type, 0, variable.value, variable.value_size}));
  return globals;
}

static json_t *numbers_to_json(uint8_t *bytes, size_t size, size_t count) {
  json_t *numbers = json.json_array();
  for (size_t i = 0; i < count; i++)
    json.json_array_append_new(numbers,
                               to_json((struct typed_bytes){NULL, 0, bytes + i * size, size}));
  return numbers;
}

static json_t *context_to_json(const struct run_setup *setup, uint8_t *context, size_t size) {
  graft_bpf_type_info type = {.size = sizeof type};
  if (!setup->info.takes_packet) {
    if (graft_bpf_type_get_info(setup->context_type, setup->context_id, &type) &&
        type.kind >= GRAFT_BPF_TYPE_STRUCT && type.value_size <= size)
      return to_json(
          (struct typed_bytes){setup->context_type, setup->context_id, context, type.value_size});
    return numbers_to_json(context, sizeof(uint64_t), size / sizeof(uint64_t));
  }
  json_t *fields = json.json_object();
  graft_bpf_field field = {.size = sizeof field};
  for (size_t i = 0; graft_bpf_get_context_field(setup->program, i, &field); i++) {
    if (field.offset + field.count * field.element_size > size)
      continue;
    json_t *numbers = numbers_to_json(context + field.offset, field.element_size, field.count);
    json_put(fields, field.name, field.count == 1 ? json.json_array_get(numbers, 0) : numbers);
  }
  return fields;
}

void dump_state(const struct run_setup *setup, uint8_t *context, size_t context_size,
                const char *path) {
  open_json_library();
  json_t *root = json.json_object(), *maps = json.json_object(), *records = json.json_object();
  add_maps(setup->module, maps, records);
  json_put(root, "version", json.json_integer(STATE_VERSION));
  json_put(root, "maps", maps);
  json_put(root, "records", records);
  json_put(root, "globals", globals_to_json(setup->module));
  if (context && context_size)
    json_put(root, "context", context_to_json(setup, context, context_size));
  write_json_file(path, root);
}

#endif
