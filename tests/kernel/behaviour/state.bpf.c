/* What lasts from one run to the next: full LRU maps, timers, perf events and maps of sockets. */
#include "notes.h"

/* clang-format off */
struct timed { struct bpf_timer timer; };

MAP(small_lru, LRU_HASH, 4, PAIRS(__u32, __u64));
MAP(lru, LRU_HASH, 16, PAIRS(__u32, __u64));
MAP(cpu_lru, LRU_PERCPU_HASH, 16, PAIRS(__u32, __u64));
MAP(timers, HASH, 4, PAIRS(__u32, struct timed));
MAP(t_sockets, SOCKMAP, 8, PAIRS(__u32, __u64));
MAP(t_socket_hash, SOCKHASH, 8, PAIRS(__u32, __u64));
MAP(t_port_sockets, REUSEPORT_SOCKARRAY, 8, PAIRS(__u32, __u64));
MAP(t_xdp_sockets, XSKMAP, 8, PAIRS(__u32, __u32));
MAP(t_cpus, CPUMAP, 2, PAIRS(__u32, __u32));
/* clang-format on */

enum {
  USED_KEY,    /* which each run looks up */
  WATCHED_KEY, /* which the driver looks up before each run; that is no use */
};

__u32 newest_key = WATCHED_KEY, key_count, oldest_key;

static long count_key(void *map, __u32 *key, __u64 *value, void *unused) {
  key_count++;
  if (*key != USED_KEY && *key < oldest_key)
    oldest_key = *key;
  return 0;
}

static __always_inline void add_key(void *map, __u32 size) {
  __u64 value = newest_key;
  if (newest_key == WATCHED_KEY + 1) {
    bpf_map_update_elem(map, &(__u32){USED_KEY}, &value, BPF_ANY);
    bpf_map_update_elem(map, &(__u32){WATCHED_KEY}, &value, BPF_ANY);
  }
  NOTE(bpf_map_lookup_elem(map, &(__u32){USED_KEY}) != 0);
  NOTE(bpf_map_update_elem(map, &newest_key, &value, BELOW(0, 2)));
  key_count = 0;
  oldest_key = newest_key;
  bpf_for_each_map_elem(map, count_key, 0, 0);
  /* The kernel evicts up to a quarter of a map at once. */
  NOTE(newest_key < size || (key_count <= size && key_count > size - size / 4));
  /* Keys that nothing uses go in the order in which they came. */
  NOTE(newest_key - oldest_key + 2 == key_count);
}

SEC("tc") int lru_eviction(struct __sk_buff *skb) {
  newest_key++;
  add_key(&small_lru, 4);
  add_key(&lru, 16);
  add_key(&cpu_lru, 16);
  NOTE(bpf_map_update_elem(&lru, &(__u32){-1}, &(__u64){0}, BPF_EXIST));
  return 0;
}

static int never_called(void *map, __u32 *key, struct timed *value) {
  return 0;
}

SEC("tc") int timer_calls(struct __sk_buff *skb) {
  __u32 key = BELOW(0, 2);
  if (!BELOW(1, 8))
    NOTE(bpf_map_delete_elem(&timers, &key));
  bpf_map_update_elem(&timers, &key, &(__u64[2]){0}, BELOW(2, 8) ? BPF_NOEXIST : BPF_ANY);
  struct timed *value = bpf_map_lookup_elem(&timers, &key);
  if (!value)
    return 1;
  switch (BELOW(3, 5)) {
  case 0:
    NOTE(bpf_timer_init(&value->timer, &timers, PICK(4, 1, 1, 7, 7, 2, 16, 17)));
    break;
  case 1:
    NOTE(bpf_timer_set_callback(&value->timer, never_called));
    break;
  case 2:
    NOTE(bpf_timer_cancel(&value->timer));
    break;
  default:
    NOTE(bpf_timer_start(&value->timer, 1ULL << 62, PICK(4, 1, 2, 3, 4)));
  }
  return 0;
}

/* The kernel pads a record to 4 bytes less than a multiple of 8, so these need none. */
static __always_inline int send_packet(void *context) {
  __u32 header = choice(0);
  __u64 flags = PICK(1, BPF_F_CURRENT_CPU, BPF_F_CURRENT_CPU, BPF_F_CURRENT_CPU, 1, 2) |
                PICK(2, 8, 16, 64, 72, 2000, 1 << 20) << 32;
  NOTE(bpf_perf_event_output(context, &events, flags, &header, sizeof header));
  return 2;
}

SEC("tc") int skb_events(struct __sk_buff *skb) {
  return send_packet(skb);
}

SEC("xdp") int xdp_events(struct xdp_md *xdp) {
  return send_packet(xdp);
}
