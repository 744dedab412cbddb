/* Longest-prefix matching, in a binary trie with compressed paths. A key is a prefix length in bits
 * and then the data, most significant bit first. A node with no entry exists only to hold two
 * children, so there are fewer of those than entries. A node's number is its value's slot plus one;
 * zero is no node. */
#include "backend/bpf/maps/maps.h"

#include <errno.h>

struct node {
  uint32_t children[2];
  uint32_t parent; /* or the next free node */
  uint16_t length;
  bool has_entry;
  uint8_t data[];
};

/* A copy, since another thread can change a key that lies in the program's memory. */
struct prefix {
  uint32_t length;
  uint8_t data[256];
};

static uint32_t data_bytes(const graft_bpf_map *map) {
  return map->shape.key_size - sizeof(uint32_t);
}

static uint32_t node_bytes(const graft_bpf_map *map) {
  return align_up(sizeof(struct node) + data_bytes(map), _Alignof(struct node));
}

uint64_t trie_table_bytes(const graft_bpf_map *map) {
  return 2 * (uint64_t)map->shape.max_entries * node_bytes(map);
}

void trie_init(graft_bpf_map *map, void *memory) {
  map->trie = (struct trie){.nodes = memory, .node_bytes = node_bytes(map)};
}

static struct node *node_at(const struct trie *trie, uint32_t number) {
  return (struct node *)(void *)(trie->nodes + (size_t)(number - 1) * trie->node_bytes);
}

/* False if the prefix is longer than its data. */
static bool read_prefix(const graft_bpf_map *map, const void *key, struct prefix *prefix) {
  memcpy(prefix, key, map->shape.key_size);
  return prefix->length <= 8 * data_bytes(map);
}

static unsigned bit_at(const uint8_t *data, uint32_t index) {
  return data[index / 8] >> (7 - index % 8) & 1;
}

static uint32_t common_length(const struct node *node, const struct prefix *prefix) {
  uint32_t limit = min_u64(node->length, prefix->length);
  for (uint32_t at = 0; at < limit; at += 8) {
    unsigned difference = node->data[at / 8] ^ prefix->data[at / 8];
    if (difference)
      return min_u64(limit, at + __builtin_clz(difference) - 24);
  }
  return limit;
}

/* Where a descent for a prefix ends: at no node, at the prefix's own, or at one that it does not
 * continue. */
struct place {
  uint32_t *link;
  uint32_t parent;
  uint32_t common_length; /* with the node at *link */
  bool is_exact;          /* that node has this very prefix */
  uint32_t longest_match; /* the last node on the way that has an entry and covers the prefix */
};

static struct place descend(struct trie *trie, const struct prefix *prefix) {
  struct place place = {.link = &trie->root};
  while (*place.link) {
    struct node *node = node_at(trie, *place.link);
    place.common_length = common_length(node, prefix);
    if (place.common_length < node->length)
      break;
    if (node->has_entry)
      place.longest_match = *place.link;
    place.is_exact = node->length == prefix->length;
    if (place.is_exact)
      break;
    place.parent = *place.link;
    place.link = &node->children[bit_at(prefix->data, node->length)];
  }
  return place;
}

static bool is_entry(const struct trie *trie, struct place place) {
  return place.is_exact && node_at(trie, *place.link)->has_entry;
}

uint64_t trie_lookup(graft_bpf_map *map, const void *key) {
  struct prefix prefix;
  if (!read_prefix(map, key, &prefix))
    return 0;
  lock_take(&map->lock);
  uint32_t found = descend(&map->trie, &prefix).longest_match;
  lock_release(&map->lock);
  return found ? map_value_address(map, found - 1, 0) : 0;
}

/* Puts a node with the first `length` bits of the prefix at the place, above whatever is there, and
 * moves the place to its child on the prefix's side. Returns the node. */
static uint32_t add_node(graft_bpf_map *map, struct place *place, const struct prefix *prefix,
                         uint32_t length) {
  struct trie *trie = &map->trie;
  uint32_t number = trie->free_list ? trie->free_list : ++trie->fresh, below = *place->link;
  struct node *node = node_at(trie, number);
  if (trie->free_list)
    trie->free_list = node->parent;
  *node = (struct node){.parent = place->parent, .length = length};
  memcpy(node->data, prefix->data, data_bytes(map));
  if (below) {
    node->children[bit_at(node_at(trie, below)->data, length)] = below;
    node_at(trie, below)->parent = number;
  }
  *place->link = place->parent = number;
  if (length < prefix->length)
    place->link = &node->children[bit_at(prefix->data, length)];
  return number;
}

static int update(graft_bpf_map *map, const struct prefix *prefix, const void *value,
                  uint64_t mode) {
  struct trie *trie = &map->trie;
  struct place place = descend(trie, prefix);
  bool is_new = !is_entry(trie, place);
  if (mode == (is_new ? GRAFT_BPF_EXIST : GRAFT_BPF_NOEXIST))
    return is_new ? -ENOENT : -EEXIST;
  if (is_new && trie->count == map->shape.max_entries)
    return -ENOSPC;
  trie->count += is_new;
  uint32_t number = *place.link;
  if (!place.is_exact) {
    if (number && place.common_length < prefix->length)
      add_node(map, &place, prefix, place.common_length);
    number = add_node(map, &place, prefix, prefix->length);
  }
  struct node *node = node_at(trie, number);
  node->has_entry = true;
  memcpy(node->data, prefix->data, data_bytes(map));
  map_write_value(map, number - 1, value, 0, is_new);
  return 0;
}

int trie_update(graft_bpf_map *map, const void *key, const void *value, uint64_t mode) {
  struct prefix prefix;
  if (!read_prefix(map, key, &prefix))
    return -EINVAL;
  lock_take(&map->lock);
  int result = update(map, &prefix, value, mode);
  lock_release(&map->lock);
  return result;
}

/* Frees the node, and then those above it, while they have neither an entry nor two children. */
static void prune(struct trie *trie, uint32_t number) {
  while (number) {
    struct node *node = node_at(trie, number);
    if (node->has_entry || (node->children[0] && node->children[1]))
      return;
    uint32_t child = node->children[0] | node->children[1], parent = node->parent;
    uint32_t *siblings = parent ? node_at(trie, parent)->children : &trie->root;
    siblings[siblings[0] != number] = child;
    if (child)
      node_at(trie, child)->parent = parent;
    node->parent = trie->free_list;
    trie->free_list = number;
    number = parent;
  }
}

int trie_delete(graft_bpf_map *map, const void *key) {
  struct trie *trie = &map->trie;
  struct prefix prefix;
  if (!read_prefix(map, key, &prefix))
    return -EINVAL;
  lock_take(&map->lock);
  struct place place = descend(trie, &prefix);
  bool is_there = is_entry(trie, place);
  if (is_there) {
    node_at(trie, *place.link)->has_entry = false;
    trie->count--;
    prune(trie, *place.link);
  }
  lock_release(&map->lock);
  return is_there ? 0 : -ENOENT;
}

/* A leaf always has an entry. */
static uint32_t first_leaf(const struct trie *trie, uint32_t number) {
  while (number) {
    const uint32_t *children = node_at(trie, number)->children;
    if (!children[0] && !children[1])
      break;
    number = children[0] ? children[0] : children[1];
  }
  return number;
}

/* In the kernel's order: children before their parent, so longer prefixes come first. */
static uint32_t entry_after(const struct trie *trie, uint32_t number) {
  for (uint32_t parent; (parent = node_at(trie, number)->parent); number = parent) {
    const struct node *node = node_at(trie, parent);
    if (node->children[0] == number && node->children[1])
      return first_leaf(trie, node->children[1]);
    if (node->has_entry)
      return parent;
  }
  return 0;
}

int trie_next_key(graft_bpf_map *map, const void *key, void *next_key) {
  struct trie *trie = &map->trie;
  struct prefix prefix;
  struct place place = {0};
  lock_take(&map->lock);
  if (key && read_prefix(map, key, &prefix))
    place = descend(trie, &prefix);
  uint32_t next =
      is_entry(trie, place) ? entry_after(trie, *place.link) : first_leaf(trie, trie->root);
  if (next) {
    store32(next_key, node_at(trie, next)->length);
    memcpy((uint8_t *)next_key + sizeof(uint32_t), node_at(trie, next)->data, data_bytes(map));
  }
  lock_release(&map->lock);
  return next ? 0 : -ENOENT;
}
