/* Programs that call each helper with arguments that the driver's choices pick, good and bad, and
 * note what comes of it. All of them pass the verifier. */
#include "notes.h"

/* clang-format off */
struct prefix { __u32 length; __u8 data[4]; };
struct wide_key { __u8 bytes[13]; };

MAP(t_array, ARRAY, 8, PAIRS(__u32, __u64));
MAP(t_cpu_array, PERCPU_ARRAY, 8, PAIRS(__u32, __u64));
MAP(t_hash, HASH, 6, PAIRS(__u32, __u64));
MAP(t_wide_hash, HASH, 6, PAIRS(struct wide_key, __u64));
MAP(t_cpu_hash, PERCPU_HASH, 6, PAIRS(__u16, __u64));
/* Large enough to evict nothing; state.bpf.c has smaller ones. */
MAP(t_lru, LRU_HASH, 1024, PAIRS(__u32, __u64));
MAP(t_cpu_lru, LRU_PERCPU_HASH, 1024, PAIRS(__u32, __u64));
MAP(t_trie, LPM_TRIE, 24, PAIRS(struct prefix, __u64) __uint(map_flags, BPF_F_NO_PREALLOC););
MAP(t_queue, QUEUE, 4, __type(value, __u64););
MAP(t_stack, STACK, 4, __type(value, __u64););
MAP(t_devices, DEVMAP, 8, PAIRS(__u32, __u32));
MAP(t_device_hash, DEVMAP_HASH, 4, PAIRS(__u32, __u32));
MAP(cpus, CPUMAP, 2, PAIRS(__u32, __u32));
MAP(sockets, XSKMAP, 2, PAIRS(__u32, __u32));
struct inner { __uint(type, BPF_MAP_TYPE_ARRAY); __uint(max_entries, 2); PAIRS(__u32, __u64) }
  t_left SEC(".maps"), t_right SEC(".maps");
MAP(outer_array, ARRAY_OF_MAPS, 3, __type(key, __u32); __array(values, struct inner);) =
  {.values = {&t_left, [2] = &t_right}};
MAP(outer_hash, HASH_OF_MAPS, 3, __type(key, __u32); __array(values, struct inner);) =
  {.values = {[1] = &t_right}};
int tail(struct __sk_buff *skb);
MAP(tails, PROG_ARRAY, 2, __type(key, __u32); __array(values, int(struct __sk_buff *));) =
  {.values = {[1] = tail}};
/* clang-format on */

#define USE_MAP(map, key)                                                                          \
  NOTE(bpf_map_update_elem(map, key, &value, BELOW(1, 4)));                                        \
  NOTE_VALUE(bpf_map_lookup_elem(map, key));                                                       \
  if (BELOW(2, 2))                                                                                 \
  NOTE(bpf_map_delete_elem(map, key))

SEC("tc") int keyed_maps(struct __sk_buff *skb) {
  __u32 key = BELOW(0, 12);
  __u16 short_key = key;
  __u64 value = choice(3);
  struct wide_key wide = {{key, [12] = BELOW(4, 2)}};
  struct prefix prefix = {BELOW(5, 35), {BELOW(6, 3) * 0x60, BELOW(7, 3) * 0x60, 0x60, key}};
  USE_MAP(&t_array, &key);
  USE_MAP(&t_cpu_array, &key);
  USE_MAP(&t_hash, &key);
  USE_MAP(&t_wide_hash, &wide);
  USE_MAP(&t_cpu_hash, &short_key);
  USE_MAP(&t_lru, &key);
  USE_MAP(&t_cpu_lru, &key);
  USE_MAP(&t_trie, &prefix);
  NOTE_VALUE(bpf_map_lookup_percpu_elem(&t_cpu_hash, &short_key, BELOW(8, 3)));
  return 0;
}

SEC("tc") int other_maps(struct __sk_buff *skb) {
  __u64 value = choice(0);
  __u32 outer = BELOW(4, 4), key = BELOW(5, 3);
  if (BELOW(1, 2)) {
    NOTE(bpf_map_push_elem(&t_queue, &value, BELOW(2, 4)));
    NOTE(bpf_map_push_elem(&t_stack, &value, BELOW(2, 4)));
  } else {
    NOTE(bpf_map_pop_elem(&t_queue, &value));
    NOTE(value);
    NOTE(BELOW(3, 2) ? bpf_map_pop_elem(&t_stack, &value) : bpf_map_peek_elem(&t_stack, &value));
    NOTE(value);
  }
  void *inner = bpf_map_lookup_elem(&outer_array, &outer);
  if (inner)
    NOTE_VALUE(bpf_map_lookup_elem(inner, &key));
  inner = bpf_map_lookup_elem(&outer_hash, &outer);
  if (inner)
    NOTE(bpf_map_update_elem(inner, &key, &value, BELOW(2, 3)));
  return 0;
}

SEC("tc") int tail(struct __sk_buff *skb) {
  skb->cb[0]++;
  bpf_tail_call(skb, &tails, skb->mark % 3);
  return skb->cb[0];
}

SEC("tc") int records(struct __sk_buff *skb) {
  __u64 value = choice(0);
  struct bpf_dynptr dynptr;
  NOTE(bpf_ringbuf_output(&ring, &value, 5, BELOW(1, 6)));
  NOTE(bpf_ringbuf_reserve_dynptr(&ring, PICK(2, 8, 8, 8, 8, 4000, 4090, 1 << 24), 0, &dynptr));
  NOTE(bpf_dynptr_write(&dynptr, 0, &value, 8, 0));
  NOTE(bpf_dynptr_write(&dynptr, BELOW(3, 8), &value, 4, BELOW(4, 5) / 4));
  NOTE(bpf_dynptr_read(&value, 4, &dynptr, PICK(5, 1, 4, 5000), 0));
  NOTE(value);
  if (BELOW(6, 2) && !bpf_dynptr_data(&dynptr, 8, 1))
    bpf_ringbuf_submit_dynptr(&dynptr, 0);
  else
    bpf_ringbuf_discard_dynptr(&dynptr, 0);
  NOTE(bpf_ringbuf_query(&ring, BELOW(7, 4)));
  return 0;
}

static long add_index(__u64 index, __u64 *sum) {
  *sum += index;
  return index == 6;
}

static long add_element(void *map, __u32 *key, __u64 *value, __u64 *sum) {
  *sum += *key ^ *value;
  return 0;
}

static long stop_at_three(void *map, __u32 *key, __u64 *value, void *unused) {
  return *key == 3;
}

__u64 sum;

static long add_to_global(__u64 index, void *unused) {
  return add_index(index, &sum);
}

static long add_element_to_global(void *map, __u32 *key, __u64 *value, void *unused) {
  return add_element(map, key, value, &sum);
}

SEC("tc") int callbacks(struct __sk_buff *skb) {
  NOTE(bpf_loop(PICK(0, 1, 3, 7, 20, 1 << 23, (1 << 23) + 1), add_to_global, 0, BELOW(1, 5) / 4));
  NOTE(bpf_for_each_map_elem(&t_hash, add_element_to_global, 0, BELOW(2, 5) / 4));
  NOTE(bpf_for_each_map_elem(&t_cpu_array, add_element_to_global, 0, 0));
  NOTE(bpf_for_each_map_elem(&t_array, stop_at_three, 0, 0));
  NOTE(sum);
  return 0;
}

static __always_inline void note_skb(struct __sk_buff *skb) {
  NOTE(skb->len);
  NOTE(skb->protocol);
  NOTE(skb->pkt_type);
  NOTE((__u64)skb->vlan_present << 32 | skb->vlan_proto << 16 | skb->vlan_tci);
}

SEC("tc") int skb_fields(struct __sk_buff *skb) {
  note_skb(skb);
  NOTE(skb->wire_len);
  NOTE(skb->ingress_ifindex);
  NOTE(skb->queue_mapping + skb->gso_size + skb->tc_index + skb->hash);
  NOTE(bpf_set_hash(skb, 77) + bpf_get_hash_recalc(skb));
  NOTE(bpf_skb_change_type(skb, BELOW(0, 6)));
  NOTE(bpf_csum_update(skb, 1));
  NOTE(bpf_csum_level(skb, BELOW(1, 5)));
  NOTE(bpf_get_route_realm(skb));
  note_skb(skb);
  skb->mark += 5;
  skb->priority ^= 1;
  skb->cb[0] = skb->cb[3] + 1;
  __u8 *data = (__u8 *)(long)skb->data;
  if (data + 64 > (__u8 *)(long)skb->data_end)
    return 2;
  return data[63]++;
}

SEC("tc") int skb_bytes(struct __sk_buff *skb) {
  __u64 value = 1;
  NOTE(bpf_skb_load_bytes(skb, PICK(0, 1, 30, 56, 57, 500, -1), &value, 8));
  NOTE(value);
  NOTE(bpf_skb_load_bytes_relative(skb, PICK(1, 1, 42, 43, 57, 70000), &value, 8, BELOW(2, 3)));
  NOTE(value);
  NOTE(bpf_skb_store_bytes(skb, PICK(3, 1, 30, 57, 58, 500, -1), &value, 7, BELOW(4, 6)));
  NOTE(bpf_skb_pull_data(skb, PICK(5, 1, 64, 65, 2000)));
  return 0;
}

SEC("tc") int checksums(struct __sk_buff *skb) {
  __u32 from[2] = {choice(0), PICK(1, -1, 5)}, to[2] = {choice(2), PICK(3, -1, 9)};
  __u32 seed = PICK(4, -1, 0xffff, 0x12345678);
  NOTE(bpf_csum_diff(from, 8, to, 8, seed));
  NOTE(bpf_csum_diff(from, 4, 0, 0, seed));
  NOTE(bpf_csum_diff(0, 0, to, 8, seed));
  NOTE(bpf_csum_diff(&from[1], 4, &to[1], 4, seed));
  NOTE(bpf_csum_diff(&from[1], 4, 0, 0, seed));
  NOTE(bpf_csum_diff(0, 0, 0, 0, seed));
  for (int i = 0; i < 2; i++) {
    __u64 size = PICK(5, 2, 2, 4, 4, 4, 1), old = size ? from[i] : BELOW(6, 9) / 8;
    NOTE(bpf_l3_csum_replace(skb, PICK(7 + i, 2, 4, 24, 25, 62, 64), old, to[i],
                             size | PICK(9, 16)));
    NOTE(bpf_l4_csum_replace(skb, PICK(10 + i, 2, 4, 40, 41, 62, 64), old, to[i],
                             size | PICK(12, 16, 32, 32, 48, 96, 256)));
  }
  return 0;
}

SEC("tc") int skb_resizing(struct __sk_buff *skb) {
  switch (BELOW(0, 3)) {
  case 0:
    NOTE(bpf_skb_change_tail(skb, PICK(1, 13, 14, 60, 70, 3000, 16064, 16065), PICK(2, 1)));
    break;
  case 1:
    NOTE(bpf_skb_change_head(skb, PICK(1, 4, 14, 300, 16000, 16001, -1), PICK(2, 1)));
    break;
  default:
    NOTE(bpf_skb_change_proto(skb, PICK(1, 8, 8, 8, 0xdd86, 0xdd86, 0xdd86), PICK(2, 1)));
  }
  note_skb(skb);
  return 0;
}

SEC("tc") int skb_room(struct __sk_buff *skb) {
  for (int i = 0; i < 8; i += 4) {
    __u64 flags = PICK(i, 2, 4, 6, 128, 256) | PICK(i + 1, 1, 8, 16 | 32, 64 | 14LL << 56, 1 << 20);
    NOTE(bpf_skb_adjust_room(skb, PICK(i + 2, 8, 20, 40, -8, -10, -20, 4096),
                             PICK(i + 3, 1, 1, 1, 2), flags));
    note_skb(skb);
  }
  return 0;
}

SEC("tc") int vlans(struct __sk_buff *skb) {
  for (int i = 0; i < 4; i++) {
    NOTE(BELOW(i, 2) ? bpf_skb_vlan_pop(skb)
                     : bpf_skb_vlan_push(skb, PICK(4 + i, 0x81, 0xa888, 0xa888), choice(8 + i)));
    note_skb(skb);
  }
  return 0;
}

SEC("tc") int skb_redirects(struct __sk_buff *skb) {
  NOTE(bpf_redirect(1, PICK(0, 1, 1 << 16)));
  NOTE(bpf_redirect_peer(1, PICK(1, 4)));
  NOTE(bpf_redirect_neigh(1, 0, 0, PICK(2, 4)));
  NOTE(bpf_clone_redirect(skb, 0, PICK(3, 1, 2)));
  return 0;
}

unsigned long long load_half(void *skb, unsigned long long offset) asm("llvm.bpf.load.half");

SEC("socket") int socket_filter(struct __sk_buff *skb) {
  __u32 value = 0;
  note_skb(skb);
  NOTE(bpf_skb_load_bytes(skb, 0, &value, 4) + value);
  NOTE(bpf_skb_load_bytes_relative(skb, 10, &value, 4, BELOW(1, 2)) + value);
  return 1 + load_half(skb, PICK(0, 3, 48, 49, -0x200000 + 12, -0x100000 + 2, 2000));
}

SEC("cgroup_skb/ingress") int cgroup_filter(struct __sk_buff *skb) {
  note_skb(skb);
  if (skb->protocol == bpf_htons(0x0800))
    NOTE((__u64)skb->local_ip4 << 32 ^ skb->remote_ip4 ^ skb->family);
  return 1;
}

SEC("xdp") int xdp_resizing(struct xdp_md *xdp) {
  NOTE(bpf_xdp_adjust_meta(xdp, PICK(0, -4, -6, -32, -216, -220, 4)));
  NOTE(bpf_xdp_adjust_head(xdp, PICK(1, 14, 50, 51, -20, -200, -216, -217)));
  NOTE(bpf_xdp_adjust_head(xdp, PICK(2, 4, -14)));
  NOTE(bpf_xdp_adjust_tail(xdp, PICK(3, -10, -50, -51, 100, 3456, 3457)));
  NOTE(bpf_xdp_adjust_tail(xdp, PICK(4, 5)));
  NOTE(bpf_xdp_get_buff_len(xdp));
  NOTE(xdp->ingress_ifindex + xdp->rx_queue_index);
  return XDP_PASS;
}

SEC("xdp") int xdp_bytes(struct xdp_md *xdp) {
  __u64 value = 1;
  NOTE(bpf_xdp_load_bytes(xdp, PICK(0, 1, 30, 56, 57, 500, 70000), &value, 8));
  NOTE(value);
  NOTE(bpf_xdp_store_bytes(xdp, PICK(1, 1, 30, 57, 58, 500, 70000), &value, 7));
  return XDP_TX;
}

SEC("xdp") int xdp_redirects(struct xdp_md *xdp) {
  __u32 key = BELOW(0, 10);
  __u64 flags = PICK(1, 1, 2, 3, 4, 8, 24 | 2);
  NOTE(bpf_redirect_map(&t_devices, key, flags));
  NOTE(bpf_redirect_map(&t_device_hash, key, flags));
  NOTE(bpf_redirect_map(&cpus, key, flags));
  NOTE(bpf_redirect_map(&sockets, key, flags));
  NOTE(bpf_redirect(1, flags));
  __u32 *device = bpf_map_lookup_elem(&t_devices, &key);
  return device ? *device : XDP_DROP;
}

char text[128];

#define FORMAT(format, ...)                                                                        \
  __builtin_memset(text, 0, sizeof text);                                                          \
  NOTE(BPF_SNPRINTF(text, sizeof text, format, __VA_ARGS__));                                      \
  bpf_ringbuf_output(&ring, text, sizeof text, 0)

SEC("tc") int formats(struct __sk_buff *skb) {
  static const char word[] = "word";
  __s64 n = PICK(0, 1, -1, 255, -70000, 1LL << 40, 1LL << 63);
  __u32 address[4] = {choice(1), 0, 0, choice(2)};
  FORMAT("%d %i %u %x %X %ld %llu %llx %%", n, n, n, n, n, n, n, n);
  FORMAT("[%6d|%-6d|%06d|%+d|% d|%+u|%-06x|%+08ld]", n, n, n, n, n, n, n, n);
  FORMAT("[%s|%7s|%-7s|%07s|%pks|%s|%c|%3c|%-3c]", word, word, word, word, word, 0, 65, 66, 67);
  FORMAT("%pI4 %pi4 %20pI4 %pI4 %pI6", address, address, address, 0, address);
  FORMAT("%pi6 %px %8px %ps", address, n, n, 0x1234);
  NOTE(BPF_SNPRINTF(text, 4, "%d is cut", n));
  NOTE(*(__u32 *)text);
  NOTE(bpf_printk("%d and %s", n, word));
  NOTE(bpf_printk("%d %d %d %d", n, n, n, n));
  NOTE(bpf_printk("%.2d", n));
  NOTE(bpf_printk("%hd", n));
  NOTE(bpf_printk("%o", n));
  NOTE(bpf_printk("%#x", n));
  NOTE(bpf_printk("%zu", n));
  NOTE(bpf_printk("%sx", word));
  NOTE(bpf_printk("%ls", word));
  NOTE(bpf_printk("%pM", address));
  NOTE(bpf_printk("%"));
  NOTE(bpf_printk("\033"));
  NOTE(bpf_printk("\t\303\251\n"));
  return 0;
}

SEC("tc") int strings(struct __sk_buff *skb) {
  static const char numbers[8][24] = {
      "  42x", "-17", "0x1F", "017", "zz", "18446744073709551615", "-9223372036854775808", "0x"};
  const char *number = numbers[choice(0) >> 8 & 7];
  long value = 5;
  NOTE(bpf_strtol(number, 24, PICK(1, 8, 10, 16, 2), &value));
  NOTE(value);
  NOTE(bpf_strtoul(number, 24, PICK(2, 8, 10, 16, 32), (unsigned long *)&value));
  NOTE(value);
  NOTE(bpf_strncmp(number, 4, "0x1F"));
  NOTE(bpf_probe_read_kernel(&value, 8, 0) < 0);
  NOTE(value);
  NOTE(bpf_probe_read_kernel_str(&value, 4, number));
  NOTE(value);
  return 0;
}
