/* --dump-maps */
#include "dump_maps.h"

#include "report.h"

#include <graft/bpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_zero(const uint8_t *bytes, size_t size) {
  return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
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

static void print_entry(const graft_bpf_map_info *map, const uint8_t *key, const uint8_t *values) {
  for (size_t cpu = 0; cpu < map->cpu_count; cpu++) {
    const uint8_t *value = values + cpu * map->value_size;
    if (cpu > 0 && is_zero(value, map->value_size))
      continue;
    printf("  [");
    print_value(map->key_type, key, map->key_size);
    printf("] = ");
    if (map->type == GRAFT_BPF_MAP_PROG_ARRAY)
      fputs(printable(graft_bpf_program_name(*(const graft_bpf_program *const *)values)), stdout);
    else
      print_value(map->value_type, value, map->value_size);
    if (map->type == GRAFT_BPF_MAP_PERCPU_ARRAY || map->type == GRAFT_BPF_MAP_PERCPU_HASH)
      printf(" on cpu %zu", cpu);
    printf("\n");
  }
}

/* As little-endian numbers. */
static int compare_keys(const void *left, const void *right, void *key_size) {
  const uint8_t *a = left, *b = right;
  for (size_t i = *(size_t *)key_size; i-- > 0;)
    if (a[i] != b[i])
      return a[i] - b[i];
  return 0;
}

/* An array has every key, so only the entries that are not zero are worth a line. */
static void print_entries(graft_bpf_map *map, graft_bpf_map_info *info) {
  bool is_hash = info->type == GRAFT_BPF_MAP_HASH || info->type == GRAFT_BPF_MAP_PERCPU_HASH;
  size_t key_size = info->key_size, count = 0;
  uint8_t *keys = allocate(info->max_entries + 1, key_size);
  uint8_t *values = allocate(info->cpu_count, info->value_size);
  for (uint8_t *key = keys; graft_bpf_map_next_key(map, count ? key - key_size : NULL, key) == 0;
       key += key_size)
    count++;
  if (is_hash)
    qsort_r(keys, count, key_size, compare_keys, &key_size);
  for (uint8_t *key = keys; count > 0; count--, key += key_size)
    if (graft_bpf_map_lookup(map, key, values) == 0 &&
        (is_hash || !is_zero(values, info->cpu_count * info->value_size)))
      print_entry(info, key, values);
}

static void print_records(graft_bpf_map *map, const graft_bpf_map_info *info) {
  uint8_t *record = allocate(info->max_entries, 1);
  for (size_t size = info->max_entries; graft_bpf_map_take_record(map, record, &size) == 0;
       size = info->max_entries) {
    printf("  ");
    print_value(NULL, record, size);
    printf("\n");
  }
}

void dump_bpf_state(const graft_module *module) {
  graft_bpf_map *map = NULL;
  for (size_t i = 0; (map = graft_bpf_map_at(module, i)); i++) {
    graft_bpf_map_info info = {.size = sizeof info};
    graft_bpf_map_get_info(map, &info);
    printf("map %s:\n", printable(info.name));
    if (info.type == GRAFT_BPF_MAP_RINGBUF)
      print_records(map, &info);
    else
      print_entries(map, &info);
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
