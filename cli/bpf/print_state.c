/* Reading a module's maps, and printing them and its globals as text. */
#include "bpf/state.h"
#include "report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef LIST(struct map_entry) entry_list;

static size_t sorted_key_size;

bool is_zero(const uint8_t *bytes, size_t size) {
  return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static uint8_t *copy_bytes(const uint8_t *bytes, size_t size) {
  return memcpy(allocate(size + 1, 1), bytes, size);
}

/* As little-endian numbers. */
static int compare_keys(const void *left, const void *right) {
  const struct map_entry *a = left, *b = right;
  for (size_t i = sorted_key_size; i-- > 0;)
    if (a->key[i] != b->key[i])
      return a->key[i] - b->key[i];
  return 0;
}

static void read_keyed(graft_bpf_map *map, const graft_bpf_map_info *info, entry_list *entries) {
  bool is_array = info->type == GRAFT_BPF_MAP_ARRAY || info->type == GRAFT_BPF_MAP_PERCPU_ARRAY;
  size_t size = info->cpu_count * info->value_size;
  uint8_t *key = allocate(info->key_size, 1), *previous = NULL, *value = allocate(size + 1, 1);
  uint8_t *spare = allocate(info->key_size, 1);
  while (graft_bpf_map_next_key(map, previous, key) == 0) {
    if (graft_bpf_map_lookup(map, key, value) == 0 && !(is_array && is_zero(value, size)))
      LIST_ADD(entries,
               (struct map_entry){copy_bytes(key, info->key_size), copy_bytes(value, size), size});
    previous = memcpy(spare, key, info->key_size);
  }
  sorted_key_size = info->key_size;
  if (entries->count)
    qsort(entries->items, entries->count, sizeof *entries->items, compare_keys);
}

static void read_pushed(graft_bpf_map *map, const graft_bpf_map_info *info, entry_list *entries) {
  uint8_t *value = allocate(info->value_size, 1);
  while (graft_bpf_map_lookup_and_delete(map, NULL, value) == 0)
    LIST_ADD(entries,
             (struct map_entry){NULL, copy_bytes(value, info->value_size), info->value_size});
  for (size_t i = 0; info->type == GRAFT_BPF_MAP_STACK && i < entries->count / 2; i++) {
    struct map_entry top = entries->items[i];
    entries->items[i] = entries->items[entries->count - 1 - i];
    entries->items[entries->count - 1 - i] = top;
  }
}

static void read_records(graft_bpf_map *map, entry_list *entries) {
  for (;;) {
    uint8_t none = 0;
    size_t size = 0;
    int status = graft_bpf_map_take_record(map, &none, &size);
    uint8_t *record = allocate(size + 1, 1);
    if (size)
      status = graft_bpf_map_take_record(map, record, &size);
    if (status != 0)
      return;
    LIST_ADD(entries, (struct map_entry){NULL, record, size});
  }
}

const struct map_contents *read_map(graft_bpf_map *map) {
  static LIST(struct map_contents) emptied;
  for (size_t i = 0; i < emptied.count; i++)
    if (emptied.items[i].map == map)
      return &emptied.items[i];
  struct map_contents *contents = allocate(1, sizeof *contents);
  graft_bpf_map_info *info = &contents->info;
  entry_list entries = {0};
  info->size = sizeof *info;
  graft_bpf_map_get_info(map, info);
  contents->map = map;
  contents->has_records = info->type == GRAFT_BPF_MAP_RINGBUF ||
                          info->type == GRAFT_BPF_MAP_USER_RINGBUF ||
                          info->type == GRAFT_BPF_MAP_PERF_EVENT_ARRAY;
  if (contents->has_records)
    read_records(map, &entries);
  else if (info->key_size)
    read_keyed(map, info, &entries);
  else
    read_pushed(map, info, &entries);
  contents->entries = entries.items;
  contents->count = entries.count;
  if (contents->has_records || !info->key_size)
    LIST_ADD(&emptied, *contents);
  return contents;
}

static void print_value(const graft_bpf_type *type, const void *bytes, size_t size) {
  static char *text;
  static size_t room;
  size_t length = graft_bpf_format(type, bytes, size, text, room);
  if (length >= room) {
    room = 2 * length + 1;
    text = allocate(room, 1);
    graft_bpf_format(type, bytes, size, text, room);
  }
  fputs(text, stdout);
}

static void print_map_value(const graft_bpf_map_info *map, const uint8_t *value) {
  graft_bpf_map_info inner = {.size = sizeof inner};
  if (map->type == GRAFT_BPF_MAP_PROG_ARRAY) {
    fputs(printable(graft_bpf_program_name(*(const graft_bpf_program *const *)value)), stdout);
  } else if (holds_maps(map)) {
    graft_bpf_map_get_info(*(graft_bpf_map *const *)value, &inner);
    fputs(printable(inner.name), stdout);
  } else {
    print_value(map->value_type, value, map->value_size);
  }
}

static void print_entry(const graft_bpf_map_info *map, const struct map_entry *entry) {
  bool is_per_cpu = map->type == GRAFT_BPF_MAP_PERCPU_ARRAY ||
                    map->type == GRAFT_BPF_MAP_PERCPU_HASH ||
                    map->type == GRAFT_BPF_MAP_LRU_PERCPU_HASH;
  if (!entry->key) {
    printf("  ");
    print_value(map->key_size ? NULL : map->value_type, entry->value, entry->size);
    printf("\n");
    return;
  }
  for (size_t cpu = 0; cpu < map->cpu_count; cpu++) {
    const uint8_t *value = entry->value + cpu * map->value_size;
    if (cpu > 0 && is_zero(value, map->value_size))
      continue;
    printf("  [");
    print_value(map->key_type, entry->key, map->key_size);
    printf("] = ");
    print_map_value(map, value);
    if (is_per_cpu)
      printf(" on cpu %zu", cpu);
    printf("\n");
  }
}

void print_state(const graft_module *module) {
  graft_bpf_map *map = NULL;
  for (size_t i = 0; (map = graft_bpf_map_at(module, i)); i++) {
    const struct map_contents *contents = read_map(map);
    printf("map %s:\n", printable(contents->info.name));
    for (size_t k = 0; k < contents->count; k++)
      print_entry(&contents->info, &contents->entries[k]);
  }
  graft_bpf_variable variable = {.size = sizeof variable};
  for (size_t i = 0; graft_bpf_get_variable(module, i, &variable); i++) {
    if (variable.is_constant)
      continue;
    printf("%s = ", printable(variable.name));
    print_value(variable.type, variable.value, variable.value_size);
    printf("\n");
  }
}
