/* driver OBJECT ROUNDS: runs each program of the object on seeded packets, contexts and choices,
 * and uses each map as a host would. It prints all that comes of it, the same on any right machine.
 */
#include "machine.h"

#include <linux/bpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
  CHOICES = 16,
  LONGEST_ITEM = 64, /* of the keys and values in programs.bpf.c, for all CPUs */
  MOST_ENTRIES = 256,
};

static uint64_t seed;

static uint32_t below(uint32_t limit) {
  seed = seed * 6364136223846793005 + 1442695040888963407;
  return (uint32_t)(seed >> 33) % limit;
}

static void start_sequence(const char *name) {
  for (seed = 1; *name; name++)
    seed = seed * 131 + (uint8_t)*name;
}

static void to_hex(char *text, const void *bytes, size_t size) {
  for (size_t i = 0; i < size; i++)
    sprintf(text + 2 * i, "%02x", ((const uint8_t *)bytes)[i]);
  text[2 * size] = '\0';
}

/* A long packet shows as its start and a sum. */
static int show_bytes(void *context, void *bytes, size_t size) {
  enum {
    SHOWN = 100
  };
  char text[2 * SHOWN + 1];
  uint32_t sum = 0;
  (void)context;
  to_hex(text, bytes, size < SHOWN ? size : SHOWN);
  for (size_t i = 0; i < size; i++)
    sum = sum * 31 + ((uint8_t *)bytes)[i];
  printf(" <%zu %s %x>", size, text, sum);
  return 0;
}

static void make_packet(struct test_run *run) {
  static const uint16_t types[] = {0x0800, 0x0800, 0x86dd, 0x86dd, 0x8100, 0x88a8, 0x0806, 0x0040};
  static const uint16_t sizes[] = {64, 64, 64, 80, 61, 99, 400, 1514};
  run->data_size = sizes[below(8)];
  for (size_t i = 0; i < run->data_size; i++)
    run->data[i] = below(4) ? below(256) : below(2) * 0xff;
  if (below(2))
    memset(run->data, (int)below(2) * 0xff, 6);
  for (size_t at = 12; at <= 20; at += 4) {
    uint16_t type = types[below(8)];
    run->data[at] = type >> 8;
    run->data[at + 1] = (uint8_t)type;
  }
}

static void make_context(struct test_run *run, bool is_xdp) {
  struct xdp_md xdp = {.data = below(4) ? 0 : 4 * below(5), .data_end = run->data_size};
  struct __sk_buff skb = {.mark = below(100), .priority = below(8), .cb = {[3] = below(1000)}};
  run->context_size = is_xdp ? sizeof xdp : sizeof skb;
  memcpy(run->context, is_xdp ? (void *)&xdp : (void *)&skb, run->context_size);
}

/* The fields that the kernel gives back. */
static void show_context(const struct test_run *run, bool is_xdp) {
  struct xdp_md xdp;
  struct __sk_buff skb;
  memcpy(&xdp, run->context, sizeof xdp);
  memcpy(&skb, run->context, sizeof skb);
  if (is_xdp)
    printf(" data %u to %u", xdp.data, xdp.data_end);
  else
    printf(" mark %u priority %u cb %u %u ifindex %u", skb.mark, skb.priority, skb.cb[0], skb.cb[3],
           skb.ifindex);
}

static void run_round(const char *name, enum program_kind kind, unsigned round) {
  static struct test_run run;
  uint32_t choices[CHOICES];
  for (size_t i = 0; i < CHOICES; i++)
    choices[i] = below(INT32_MAX) * 3;
  update("choices", &(uint32_t){0}, choices, BPF_ANY);
  if (kind == TRACES) {
    run.data_size = 0;
    run.context_size = sizeof(uint64_t);
    memcpy(run.context, &(uint64_t){getpid()}, sizeof(uint64_t));
  } else {
    make_packet(&run);
    make_context(&run, kind == TAKES_XDP);
  }
  if (strcmp(name, "lru_eviction") == 0)
    look_up("lru", &(uint32_t){1}, &(uint64_t){0});
  int error = run_program(name, &run);
  printf("%s %u: error %d result %u", name, round, error, run.result);
  if (kind != TRACES)
    show_context(&run, kind == TAKES_XDP);
  for (int64_t note[2]; take("notes", NULL, note) == 0;)
    printf(" %d:%lld", (int)note[0], (long long)note[1]);
  show_bytes(NULL, run.data, run.data_size);
  drain(show_bytes);
  putchar('\n');
}

static size_t value_bytes(const struct map_shape *map) {
  bool is_per_cpu = map->type == BPF_MAP_TYPE_PERCPU_HASH ||
                    map->type == BPF_MAP_TYPE_PERCPU_ARRAY ||
                    map->type == BPF_MAP_TYPE_LRU_PERCPU_HASH;
  return (size_t)map->value_size * (is_per_cpu ? CPUS : 1);
}

static int compare_lines(const void *left, const void *right) {
  return strcmp(left, right);
}

/* Only a trie promises an order. */
static void show_map(const struct map_shape *map) {
  static char lines[MOST_ENTRIES][4 * LONGEST_ITEM + 2];
  uint8_t key[LONGEST_ITEM], value[LONGEST_ITEM];
  size_t count = 0;
  for (; count < MOST_ENTRIES && next_key(map->name, count ? key : NULL, key) == 0; count++) {
    to_hex(lines[count], key, map->key_size);
    if (look_up(map->name, key, value) == 0)
      to_hex(lines[count] + 2 * (size_t)map->key_size, value, value_bytes(map));
  }
  if (map->type != BPF_MAP_TYPE_LPM_TRIE)
    qsort(lines, count, sizeof *lines, compare_lines);
  for (size_t i = 0; i < count; i++)
    printf("%s holds %s\n", map->name, lines[i]);
}

/* A kernel takes only descriptors as the values of these, so they stay empty. */
static bool holds_sockets(const struct map_shape *map) {
  return map->type == BPF_MAP_TYPE_SOCKMAP || map->type == BPF_MAP_TYPE_SOCKHASH ||
         map->type == BPF_MAP_TYPE_REUSEPORT_SOCKARRAY;
}

/* Nor does it let a host read these. */
static bool is_write_only(const struct map_shape *map) {
  return map->type == BPF_MAP_TYPE_XSKMAP || map->type == BPF_MAP_TYPE_CGROUP_ARRAY;
}

static void use_map(const struct map_shape *map, unsigned round) {
  uint8_t bytes[LONGEST_ITEM] = {0}, value[LONGEST_ITEM] = {0};
  const uint8_t *key = map->key_size ? bytes : NULL;
  bool is_trie = map->type == BPF_MAP_TYPE_LPM_TRIE;
  bool has_devices = map->type == BPF_MAP_TYPE_DEVMAP || map->type == BPF_MAP_TYPE_DEVMAP_HASH;
  bytes[0] = is_trie ? below(12) * 3 : below(12);
  for (size_t i = 4; is_trie && i < map->key_size; i++)
    bytes[i] = below(3) * 0x60;
  /* The guest's only interface is number 1. */
  for (size_t i = 0; i < (has_devices ? 1 : value_bytes(map)); i++)
    value[i] = below(has_devices ? 2 : 256);
  if (map->type == BPF_MAP_TYPE_CPUMAP)
    memcpy(value, &(uint32_t){below(3) * 8192 + below(2)}, sizeof(uint32_t));
  unsigned operation = below(6), mode = below(2) ? BPF_ANY : below(4);
  int result = 0;
  if (holds_sockets(map) || is_write_only(map))
    operation = is_write_only(map) ? 4 : 3 + operation % 2;
  if (operation < 3)
    result = update(map->name, key, value, mode);
  else if (operation == 3)
    result = look_up(map->name, key, value);
  else if (key && (operation == 4 || map->type != BPF_MAP_TYPE_HASH))
    result = erase(map->name, key);
  else
    result = take(map->name, key, value);
  printf("%s %u: operation %u mode %u key %u: %d", map->name, round, operation, mode, bytes[0],
         result);
  show_bytes(NULL, value, result ? 0 : value_bytes(map));
  putchar('\n');
}

/* The maps that this test is about have names that start with "t_". */
static bool next_tested_map(size_t *index, struct map_shape *map) {
  while (map_shape((*index)++, map))
    if (strncmp(map->name, "t_", 2) == 0)
      return true;
  return false;
}

int main(int argc, char **argv) {
  if (argc != 3)
    return 2;
  /* Strings, the last of which has no end. */
  static uint8_t memory[TASK_BYTES];
  for (size_t i = 0; i < TASK_BYTES; i++)
    memory[i] = i % 19 == 10 && i < TASK_BYTES - 10 ? 0 : 'a' + i % 26;
  load_object(argv[1], memory);
  unsigned rounds = strtoul(argv[2], NULL, 10);
  struct map_shape map;
  for (size_t i = 0; next_tested_map(&i, &map);) {
    start_sequence(map.name);
    for (unsigned round = 0; round < rounds; round++)
      use_map(&map, round);
    show_map(&map);
  }
  enum program_kind kind = TRACES;
  const char *name = NULL;
  for (size_t i = 0; (name = program_name(i, &kind)); i++) {
    start_sequence(name);
    for (unsigned round = 0; round < rounds; round++)
      run_round(name, kind, round);
  }
  for (size_t i = 0; next_tested_map(&i, &map);)
    show_map(&map);
  return 0;
}
