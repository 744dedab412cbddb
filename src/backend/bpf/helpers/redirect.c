/* Redirection. Nothing is sent anywhere: the run notes where its packet should go, for the host. */
#include "backend/bpf/helpers/helpers.h"

enum {
  XDP_ABORTED = 0,
  XDP_REDIRECT = 4,
  TC_ACT_SHOT = 2,
  TC_ACT_REDIRECT = 7,
  SK_DROP = 0,
  SK_PASS = 1,

  INGRESS = 1 << 0,
  FALLBACK_VERDICT_MASK = 3,
  BROADCAST = 1 << 3,
  EXCLUDE_INGRESS = 1 << 4,
  KERNELS_OWN_FLAGS = 7 << 16,
  NEXT_HOP_BYTES = 20,
};

static void note(graft_bpf_call *run, uint32_t kind, uint64_t target, uint64_t flags) {
  graft_bpf_redirect *redirect = &run->redirect;
  *redirect = (graft_bpf_redirect){.kind = kind,
                                   .target = target,
                                   .flags = flags,
                                   .clone_count = redirect->clone_count,
                                   .clone_target = redirect->clone_target};
  run->state.needs_cleanup = true;
}

static HELPER(redirect_to_device) {
  bool is_xdp = run->program && run->program->type == GRAFT_BPF_PROGRAM_XDP;
  if (is_xdp ? arguments[1] : arguments[1] & KERNELS_OWN_FLAGS)
    return is_xdp ? XDP_ABORTED : TC_ACT_SHOT;
  note(run, GRAFT_BPF_REDIRECT_DEVICE, (uint32_t)arguments[0], arguments[1]);
  return is_xdp ? XDP_REDIRECT : TC_ACT_REDIRECT;
}

static HELPER(redirect_to_peer) {
  if (arguments[1])
    return TC_ACT_SHOT;
  note(run, GRAFT_BPF_REDIRECT_PEER, (uint32_t)arguments[0], 0);
  return TC_ACT_REDIRECT;
}

static HELPER(redirect_to_neighbour) {
  uint32_t size = arguments[2];
  if (!graft_bpf_readable(run, arguments[1], size) || (size && size < NEXT_HOP_BYTES) ||
      arguments[3])
    return TC_ACT_SHOT;
  note(run, GRAFT_BPF_REDIRECT_NEIGHBOUR, (uint32_t)arguments[0], 0);
  return TC_ACT_REDIRECT;
}

static HELPER(redirect_a_clone) {
  if (!is_skb_argument(run, arguments[0]) || (arguments[2] & ~(uint64_t)INGRESS))
    return -EINVAL;
  if (!(uint32_t)arguments[1])
    return -EINVAL;
  run->redirect.clone_count++;
  run->redirect.clone_target = arguments[1];
  run->state.needs_cleanup = true;
  return 0;
}

static void note_entry(graft_bpf_call *run, graft_bpf_map *map, const void *key, uint64_t target,
                       uint64_t flags) {
  note(run, GRAFT_BPF_REDIRECT_MAP, target, flags);
  run->redirect.map = map;
  run->redirect.key = map->shape.key_size == 4 ? load32(key) : 0;
}

static HELPER(redirect_by_map) {
  uint64_t devices = MAP_BIT(DEVMAP) | MAP_BIT(DEVMAP_HASH), flags = arguments[2];
  graft_bpf_map *map =
      typed_map_argument(run, arguments[0], devices | MAP_BIT(CPUMAP) | MAP_BIT(XSKMAP));
  if (!map)
    return XDP_ABORTED;
  uint64_t allowed = devices >> map->shape.type & 1 ? BROADCAST | EXCLUDE_INGRESS : 0;
  if (flags & ~(allowed | FALLBACK_VERDICT_MASK))
    return XDP_ABORTED;
  uint32_t key = arguments[1], target = 0;
  if (!map_lookup_number(map, &key, &target) && !(flags & BROADCAST)) {
    note(run, GRAFT_BPF_REDIRECT_NONE, 0, 0);
    return flags & FALLBACK_VERDICT_MASK;
  }
  note_entry(run, map, &key, map->shape.type == GRAFT_BPF_MAP_CPUMAP ? key : target, flags);
  return XDP_REDIRECT;
}

/* False if the map has no such socket. */
static bool pick_socket(graft_bpf_call *run, graft_bpf_map *map, const void *key, uint64_t flags) {
  uint64_t address = key ? map_lookup(map, key, false) : 0, socket = 0;
  if (!address)
    return false;
  memcpy(&socket, run_memory(run, address), map->shape.value_size);
  note_entry(run, map, key, socket, flags);
  return true;
}

static const void *key_at(graft_bpf_call *run, const graft_bpf_map *map, uint64_t address) {
  return map ? run_access(run, address, map->shape.key_size, false) : NULL;
}

static HELPER(redirect_by_socket_map) {
  graft_bpf_map *map = typed_map_argument(run, arguments[1], MAP_BIT(SOCKMAP));
  uint32_t key = arguments[2];
  return map && arguments[3] <= INGRESS && pick_socket(run, map, &key, arguments[3]) ? SK_PASS
                                                                                     : SK_DROP;
}

static HELPER(redirect_by_socket_hash) {
  graft_bpf_map *map = typed_map_argument(run, arguments[1], MAP_BIT(SOCKHASH));
  const void *key = key_at(run, map, arguments[2]);
  return arguments[3] <= INGRESS && pick_socket(run, map, key, arguments[3]) ? SK_PASS : SK_DROP;
}

static HELPER(select_socket) {
  graft_bpf_map *map = typed_map_argument(
      run, arguments[1], MAP_BIT(SOCKMAP) | MAP_BIT(SOCKHASH) | MAP_BIT(REUSEPORT_SOCKARRAY));
  return pick_socket(run, map, key_at(run, map, arguments[2]), arguments[3]) ? 0 : -ENOENT;
}

/* The run's own socket has the number zero. */
static HELPER(add_own_socket) {
  bool is_hash = run->helper->number == NUMBER_sock_hash_update;
  graft_bpf_map *map =
      typed_map_argument(run, arguments[1], is_hash ? MAP_BIT(SOCKHASH) : MAP_BIT(SOCKMAP));
  const void *key = key_at(run, map, arguments[2]);
  return key ? map_update(map, key, &(uint64_t){0}, arguments[3], 0) : 0;
}

const struct builtin redirect_helpers[] = {
    {NUMBER_redirect, redirect_to_device},
    {NUMBER_redirect_peer, redirect_to_peer},
    {NUMBER_redirect_neigh, redirect_to_neighbour},
    {NUMBER_clone_redirect, redirect_a_clone},
    {NUMBER_redirect_map, redirect_by_map},
    {NUMBER_sk_redirect_map, redirect_by_socket_map},
    {NUMBER_msg_redirect_map, redirect_by_socket_map},
    {NUMBER_sk_redirect_hash, redirect_by_socket_hash},
    {NUMBER_msg_redirect_hash, redirect_by_socket_hash},
    {NUMBER_sk_select_reuseport, select_socket},
    {NUMBER_sock_map_update, add_own_socket},
    {NUMBER_sock_hash_update, add_own_socket},
    {0},
};
