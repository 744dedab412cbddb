/* --preset: setting maps, globals, the context and a traced task from JSON. */
#include "bpf/state.h"
#include "report.h"

#ifndef GRAFT_HAVE_JANSSON

void apply_preset(struct run_setup *setup, const char *path) {
  fail("this build of graft cannot read JSON\n  install libjansson-dev, and build graft again");
}

#else

#include "bpf/json.h"

#include <errno.h>
#include <string.h>

/* A map that is still to be filled. */
struct task {
  graft_bpf_map *map;
  struct json_place entries;
};

typedef LIST(struct task) task_list;

static const char *add_name(const char *names, const char *name) {
  enum {
    LONGEST_LIST = 600
  };
  if (strlen(names) > LONGEST_LIST)
    return ends_with(names, "...") ? names : format_text("%s, ...", names);
  return format_text("%s%s%s", names, *names ? ", " : "", name);
}

static void check_object(struct json_place place, const char *what) {
  if (place.value && !json_is_object(place.value))
    fail_expecting(place, format_text("an object that has %s by name", what));
}

/* ---- Maps ---- */

static graft_bpf_map *find_map(const graft_module *module, struct json_place place,
                               const char *name) {
  graft_bpf_map *map = graft_bpf_find_map(module, name);
  if (map)
    return map;
  const char *names = "";
  graft_bpf_map_info info = {.size = sizeof info};
  for (size_t i = 0; (map = graft_bpf_map_at(module, i)); i++) {
    graft_bpf_map_get_info(map, &info);
    names = add_name(names, info.name);
  }
  fail_at(place, "there is no map '%s'; the program has %s", name, *names ? names : "none");
}

static graft_bpf_map *inner_map(const graft_module *module, graft_bpf_map *outer,
                                struct json_place place, task_list *tasks) {
  if (json_is_string(place.value))
    return find_map(module, place, json.json_string_value(place.value));
  if (!json_is_array(place.value) && !json_is_object(place.value))
    fail_expecting(place, "a map's name, or the entries of a new map");
  graft_error *error = NULL;
  graft_bpf_map *map = graft_bpf_map_new_inner(outer, place.path, 0, &error);
  if (!map)
    fail_at(place, "%s", graft_error_message(error));
  LIST_ADD(tasks, (struct task){map, place});
  return map;
}

static void fill_value(const graft_module *module, graft_bpf_map *map,
                       const graft_bpf_map_info *info, struct json_place place, uint8_t *value,
                       task_list *tasks) {
  if (info->type == GRAFT_BPF_MAP_PROG_ARRAY) {
    const char *name = json.json_string_value(place.value);
    const graft_bpf_program *program = name ? graft_bpf_find_program(module, name, NULL) : NULL;
    if (!program)
      fail_expecting(place, "the name of one of the programs");
    *(const graft_bpf_program **)value = program;
  } else if (holds_maps(info)) {
    *(graft_bpf_map **)value = inner_map(module, map, place, tasks);
  } else {
    from_json(place, (struct typed_bytes){info->value_type, 0, value, info->value_size});
  }
}

/* `per_cpu` may have no value. Then `value` is for CPU 0, on which the command runs programs. */
static void add_entry(const graft_module *module, graft_bpf_map *map, struct json_place key,
                      struct json_place value, struct json_place per_cpu, task_list *tasks) {
  graft_bpf_map_info info = {.size = sizeof info};
  graft_bpf_map_get_info(map, &info);
  uint8_t *key_bytes = info.key_size ? allocate(info.key_size, 1) : NULL;
  uint8_t *values = allocate(info.cpu_count, info.value_size + sizeof(void *));
  if (key_bytes)
    from_json(key, (struct typed_bytes){info.key_type, 0, key_bytes, info.key_size});
  else if (key.value)
    fail_at(key, "a %s has no keys", info.type_name);
  size_t count = json.json_array_size(per_cpu.value);
  if (per_cpu.value && (!count || count > info.cpu_count || value.value))
    fail_expecting(per_cpu, format_text("an array with a value for each of up to %zu CPUs, in "
                                        "place of \"value\"",
                                        info.cpu_count));
  for (size_t cpu = 0; cpu < (count ? count : 1); cpu++)
    fill_value(module, map, &info, count ? json_element(per_cpu, cpu) : value,
               values + cpu * info.value_size, tasks);
  int status = graft_bpf_map_update(map, key_bytes, values, GRAFT_BPF_ANY);
  if (status == -E2BIG || status == -ENOSPC)
    fail_at(key_bytes ? key : value, "does not fit in a %s of %zu entries", info.type_name,
            info.max_entries);
  if (status != 0)
    fail_at(value, "a %s refuses this entry: %s", info.type_name, strerror(-status));
}

static void fill_map(const graft_module *module, struct task task, task_list *tasks) {
  struct json_place entries = task.entries;
  graft_bpf_map_info info = {.size = sizeof info};
  graft_bpf_map_get_info(task.map, &info);
  /* Only a program can add a stack, so those of a dump are not put back. */
  if (info.type == GRAFT_BPF_MAP_STACK_TRACE)
    return;
  if (!info.is_supported || !info.value_size || info.type == GRAFT_BPF_MAP_PERF_EVENT_ARRAY)
    fail_at(entries, "a %s has no entries that can be set", info.type_name);
  if (!json_is_array(entries.value) && !json_is_object(entries.value))
    fail_expecting(entries, "an array of {\"key\": ..., \"value\": ...}, or an object of values");
  for (size_t i = 0; i < json.json_array_size(entries.value); i++) {
    struct json_place entry = json_element(entries, i);
    check_keys(entry, "key, value, values");
    add_entry(module, task.map, json_member(entry, "key"), json_member(entry, "value"),
              json_member(entry, "values"), tasks);
  }
  FOR_EACH_MEMBER(member, entries.value) {
    struct json_place value = json_member(entries, json.json_object_iter_key(member));
    struct json_place key = {value.file, format_text("the key of %s", value.path),
                             json.json_string(json.json_object_iter_key(member))};
    add_entry(module, task.map, key, value, (struct json_place){0}, tasks);
  }
}

static void set_maps(const graft_module *module, struct json_place maps) {
  task_list tasks = {0};
  check_object(maps, "maps");
  FOR_EACH_MEMBER(member, maps.value) {
    const char *name = json.json_object_iter_key(member);
    struct json_place entries = json_member(maps, name);
    LIST_ADD(&tasks, (struct task){find_map(module, entries, name), entries});
  }
  for (size_t i = 0; i < tasks.count; i++)
    fill_map(module, tasks.items[i], &tasks);
}

/* ---- Globals ---- */

static graft_bpf_variable find_variable(const graft_module *module, struct json_place place,
                                        const char *name) {
  graft_bpf_variable variable = {.size = sizeof variable};
  for (size_t i = 0; graft_bpf_get_variable(module, i, &variable); i++)
    if (starts_with(name, variable.name) && !strcmp(unique_variable_name(module, i), name))
      return variable;
  const char *names = "";
  for (size_t i = 0; graft_bpf_get_variable(module, i, &variable); i++)
    names = add_name(names, variable.name);
  fail_at(place, "there is no global '%s'; the program has %s", name, *names ? names : "none");
}

static void set_globals(const graft_module *module, struct json_place globals) {
  check_object(globals, "globals");
  FOR_EACH_MEMBER(member, globals.value) {
    const char *name = json.json_object_iter_key(member);
    struct json_place place = json_member(globals, name);
    graft_bpf_variable variable = find_variable(module, place, name);
    from_json(place, (struct typed_bytes){variable.type, 0, variable.value, variable.value_size});
  }
}

/* ---- The context ---- */

static void fill_numbers(struct json_place array, uint8_t *bytes, size_t size, size_t most) {
  if (!json_is_array(array.value) || json.json_array_size(array.value) > most)
    fail_expecting(array, format_text("an array of up to %zu integers of %zu bytes", most, size));
  for (size_t i = 0; i < json.json_array_size(array.value); i++)
    from_json(json_element(array, i), (struct typed_bytes){NULL, 0, bytes + i * size, size});
}

/* What an earlier file set stays. */
static void grow_context(struct run_setup *setup, size_t size) {
  if (setup->context && size <= setup->context_size)
    return;
  uint8_t *context = allocate(size + 1, 1);
  setup->context = setup->context ? memcpy(context, setup->context, setup->context_size) : context;
  setup->context_size = size;
}

static void set_packet_context(struct run_setup *setup, struct json_place context) {
  const char *names = "";
  graft_bpf_field field = {.size = sizeof field};
  grow_context(setup, setup->info.context_size);
  for (size_t i = 0; graft_bpf_get_context_field(setup->program, i, &field); i++) {
    struct json_place place = json_member(context, field.name);
    uint8_t *bytes = setup->context + field.offset;
    names = format_text("%s%s%s", names, i ? ", " : "", field.name);
    if (json_is_array(place.value) && field.count > 1)
      fill_numbers(place, bytes, field.element_size, field.count);
    else if (place.value)
      from_json(place, (struct typed_bytes){NULL, 0, bytes, field.element_size * field.count});
  }
  check_keys(context, names);
}

/* A C string, or "hex:" and any number of bytes. */
static graft_bpf_region bytes_of_text(struct json_place place) {
  const char *text = json.json_string_value(place.value);
  if (!starts_with(text, "hex:"))
    return (graft_bpf_region){0, text, strlen(text) + 1};
  size_t digits = 0;
  for (const char *digit = text + strlen("hex:"); *digit; digit++)
    digits += !strchr(" :", *digit);
  struct typed_bytes bytes = {NULL, 0, allocate(digits / 2 + 1, 1), digits / 2};
  from_json(place, bytes);
  return (graft_bpf_region){0, bytes.bytes, bytes.size};
}

/* Fills an array of no length that starts at `offset`. */
static void extend_context(struct run_setup *setup, struct json_place tail, size_t offset,
                           uint64_t element_id) {
  graft_bpf_type_info element = {.size = sizeof element};
  if (json_is_string(tail.value)) {
    graft_bpf_region text = bytes_of_text(tail);
    grow_context(setup, offset + text.size);
    memcpy(setup->context + offset, text.bytes, text.size);
    return;
  }
  if (!json_is_array(tail.value) ||
      !graft_bpf_type_get_info(setup->context_type, element_id, &element))
    fail_expecting(tail, "an array or a string");
  size_t count = json.json_array_size(tail.value), size = element.value_size;
  grow_context(setup, offset + count * size);
  for (size_t i = 0; i < count; i++)
    from_json(json_element(tail, i),
              (struct typed_bytes){setup->context_type, element_id,
                                   setup->context + offset + i * size, size});
}

/* A tracepoint keeps its strings, or a system call's arguments, in a last member of no length. */
static void set_struct_context(struct run_setup *setup, struct json_place context,
                               const graft_bpf_type_info *type) {
  graft_bpf_member last = {.size = sizeof last, .name = ""};
  graft_bpf_type_info tail = {.size = sizeof tail};
  grow_context(setup, type->value_size);
  if (graft_bpf_type_get_member(setup->context_type, setup->context_id, type->count - 1, &last) &&
      graft_bpf_type_get_info(setup->context_type, last.id, &tail) &&
      tail.kind == GRAFT_BPF_TYPE_ARRAY && !tail.count && last.bit_offset / 8 <= type->value_size &&
      json_member(context, last.name).value) {
    extend_context(setup, json_member(context, last.name), last.bit_offset / 8, tail.element_id);
    json.json_object_set_new_nocheck(context.value, last.name, json.json_array());
  }
  from_json(context, (struct typed_bytes){setup->context_type, setup->context_id, setup->context,
                                          type->value_size});
}

/* Raw tracepoints, fentry and their kin take an array of 64-bit arguments. */
static void set_context(struct run_setup *setup, struct json_place context) {
  graft_bpf_type_info type = {.size = sizeof type};
  size_t count = json.json_array_size(context.value);
  if (setup->info.takes_packet) {
    set_packet_context(setup, context);
  } else if (json_is_array(context.value)) {
    grow_context(setup, count * sizeof(uint64_t));
    fill_numbers(context, setup->context, sizeof(uint64_t), count);
  } else if (graft_bpf_type_get_info(setup->context_type, setup->context_id, &type) &&
             type.kind >= GRAFT_BPF_TYPE_STRUCT) {
    set_struct_context(setup, context, &type);
  } else {
    fail_expecting(context, "an array of 64-bit integers, since no BTF says what struct the "
                            "program's parameter points at");
  }
}

/* ---- Tracing ---- */

static void set_stack(struct json_place place, const uint64_t **stack, size_t *depth) {
  if (!place.value)
    return;
  *depth = json.json_array_size(place.value);
  uint64_t *addresses = allocate(*depth + 1, sizeof *addresses);
  fill_numbers(place, (uint8_t *)addresses, sizeof *addresses, 1024);
  *stack = addresses;
}

static void set_task(graft_bpf_task *task, struct json_place place) {
  check_keys(place, "pid, tgid, uid, gid, comm, cgroup_id, address, function, attach_cookie, "
                    "kernel_stack, user_stack");
#define NUMBER(name)                                                                               \
  {                                                                                                \
    #name, {                                                                                       \
      NULL, 0, (uint8_t *)&task->name, sizeof task->name                                           \
    }                                                                                              \
  }
  const struct {
    const char *name;
    struct typed_bytes value;
  } numbers[] = {NUMBER(pid),       NUMBER(tgid),    NUMBER(uid),      NUMBER(gid),
                 NUMBER(cgroup_id), NUMBER(address), NUMBER(function), NUMBER(attach_cookie)};
  for (size_t i = 0; i < COUNT_OF(numbers); i++)
    if (json_member(place, numbers[i].name).value)
      from_json(json_member(place, numbers[i].name), numbers[i].value);
  struct json_place comm = json_member(place, "comm");
  if (comm.value && !(task->comm = json.json_string_value(comm.value)))
    fail_expecting(comm, "a string");
  set_stack(json_member(place, "kernel_stack"), &task->kernel_stack, &task->kernel_stack_depth);
  set_stack(json_member(place, "user_stack"), &task->user_stack, &task->user_stack_depth);
}

/* The program reads memory in the layout of --btf. Its own types are looked up through one that the
 * module shows. */
static struct typed_bytes find_type(const struct run_setup *setup, struct json_place name) {
  const char *text = json.json_string_value(name.value);
  const graft_bpf_type *type = graft_bpf_target_types(setup->module);
  uint64_t id = find_target_type(setup->module, text);
  graft_bpf_variable variable = {.size = sizeof variable, .type = setup->info.context_type};
  for (size_t next = 0; !id; next++) {
    id = graft_bpf_type_find(type = variable.type, text);
    if (!id && !graft_bpf_get_variable(setup->module, next, &variable))
      break;
  }
  graft_bpf_type_info info = {.size = sizeof info};
  if (!id || !graft_bpf_type_get_info(type, id, &info))
    fail_expecting(name, "the name of a type in the program's BTF, such as \"struct task_struct\"");
  return (struct typed_bytes){type, id, allocate(info.value_size + 1, 1), info.value_size};
}

static void add_region(struct run_setup *setup, struct json_place place) {
  check_keys(place, "address, type, value");
  struct json_place type = json_member(place, "type"), value = json_member(place, "value");
  graft_bpf_region region = {0};
  if (type.value) {
    struct typed_bytes bytes = find_type(setup, type);
    from_json(value, bytes);
    region = (graft_bpf_region){0, bytes.bytes, bytes.size};
  } else if (json_is_string(value.value)) {
    region = bytes_of_text(value);
  } else {
    fail_expecting(value, "a string, unless there is a \"type\"");
  }
  region.address = unsigned_from_json(json_member(place, "address"), sizeof(uint64_t));
  LIST_ADD(&setup->regions, region);
}

void apply_preset(struct run_setup *setup, const char *path) {
  open_json_library();
  struct json_place root = {path, "", read_json_file(path)};
  struct json_place version = json_member(root, "version"), memory = json_member(root, "memory");
  if (version.value && json.json_integer_value(version.value) != STATE_VERSION)
    fail_expecting(version, "1, the only version that this graft reads");
  /* A dump's records are what the program sent out, and are not put back. */
  check_keys(root, "version, maps, records, globals, context, task, memory");
  set_maps(setup->module, json_member(root, "maps"));
  set_globals(setup->module, json_member(root, "globals"));
  if (json_member(root, "context").value)
    set_context(setup, json_member(root, "context"));
  if (json_member(root, "task").value)
    set_task(&setup->task, json_member(root, "task"));
  if (memory.value && !json_is_array(memory.value))
    fail_expecting(memory, "an array of {\"address\": ..., \"value\": ...}");
  for (size_t i = 0; i < json.json_array_size(memory.value); i++)
    add_region(setup, json_element(memory, i));
}

#endif
