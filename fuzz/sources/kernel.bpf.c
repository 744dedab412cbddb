/* What stands in for a kernel: a __sk_buff, the task, callbacks, timers, externs, and the maps that
 * maps.bpf.c lacks. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#define MAP(name, kind, ...)                                                                       \
  struct {                                                                                         \
    __uint(type, BPF_MAP_TYPE_##kind);                                                             \
    __uint(max_entries, 2);                                                                        \
    __VA_ARGS__;                                                                                   \
  } name SEC(".maps")

struct job {
  struct bpf_timer timer;
};

MAP(jobs, LRU_HASH, __type(key, int); __type(value, struct job));
MAP(outer, ARRAY_OF_MAPS, __type(key, int);
    __array(values, __typeof__(jobs))) = {.values = {[1] = &jobs}};
MAP(orders, USER_RINGBUF, __type(value, int));
MAP(routes, LPM_TRIE, __type(key, long); __type(value, long));
MAP(queue, QUEUE, __type(value, long));
MAP(ports, DEVMAP, __type(key, int); __type(value, int));
MAP(stacks, STACK_TRACE, __type(key, int); __uint(value_size, 16));
MAP(events, PERF_EVENT_ARRAY, __type(key, int); __type(value, int));
int legacy[5] SEC("maps") = {BPF_MAP_TYPE_STACK, 0, 8, 2};

extern int CONFIG_HZ __kconfig;
extern char CONFIG_NAME[8] __kconfig __weak;
extern void absent(void) __ksym __weak;

static long count(void *map, int *key, void *value, long *sum) {
  return bpf_map_delete_elem(map, key) + (sum ? ++*sum : 0);
}

static long read_order(struct bpf_dynptr *order, long *sum) {
  return bpf_dynptr_read(sum, 4, order, 0, 0);
}

static long push(long index, long *sum) {
  return bpf_map_push_elem(&queue, sum, BPF_EXIST) + bpf_map_pop_elem(legacy, sum);
}

SEC("tc") int edit(struct __sk_buff *skb) {
  long bytes = 0;
  bpf_skb_vlan_push(skb, 0, 1);
  bpf_skb_vlan_push(skb, 0, 2);
  bpf_skb_vlan_pop(skb);
  bpf_skb_adjust_room(skb, 20, BPF_ADJ_ROOM_MAC, BPF_F_ADJ_ROOM_ENCAP_L3_IPV4);
  bpf_skb_change_proto(skb, 0xdd86, 0);
  bpf_skb_change_head(skb, 4, 0);
  bpf_skb_change_tail(skb, 70, 0);
  bpf_skb_load_bytes_relative(skb, 2, &bytes, 8, BPF_HDR_START_NET);
  bpf_skb_store_bytes(skb, 30, &bytes, 8, 0);
  bpf_l4_csum_replace(skb, 40, 0, bpf_csum_diff(0, 0, (void *)&bytes, 8, 0), 0);
  bpf_perf_event_output(skb, &events, 8L << 32, &bytes, 8);
  return (int)bpf_redirect(bpf_get_hash_recalc(skb), 0);
}

SEC("xdp") int route(struct xdp_md *xdp) {
  long prefix = 0x0a00000008, key = 0;
  bpf_xdp_adjust_meta(xdp, -4);
  bpf_xdp_store_bytes(xdp, 4, &prefix, 8);
  bpf_map_update_elem(&routes, &prefix, &prefix, BPF_ANY);
  bpf_map_update_elem(&routes, &key, bpf_map_lookup_elem(&routes, &prefix), BPF_ANY);
  bpf_map_delete_elem(&routes, &prefix);
  bpf_loop(2, push, &key, 0);
  bpf_user_ringbuf_drain(&orders, read_order, &key, 0);
  return (int)bpf_redirect_map(&ports, 1, XDP_PASS);
}

SEC("kprobe/f") int trace(void *context) {
  char text[16];
  int key = 0;
  bpf_probe_read_kernel_str(text, sizeof text, (void *)bpf_get_current_task());
  BPF_SNPRINTF(text, sizeof text, "%s %pI4 %d", CONFIG_NAME, text, CONFIG_HZ);
  bpf_get_stackid(context, &stacks, 1);
  bpf_map_update_elem(bpf_map_lookup_elem(&outer, &key), &key, &(struct job){}, BPF_ANY);
  bpf_for_each_map_elem(bpf_map_lookup_elem(&outer, &key), count, text, 0);
  bpf_map_update_elem(&jobs, &key, &(struct job){}, BPF_ANY);
  struct job *job = bpf_map_lookup_elem(&jobs, &key);
  bpf_timer_init(&job->timer, &jobs, 1);
  bpf_timer_set_callback(&job->timer, count);
  bpf_timer_start(&job->timer, 5, 0);
  absent();
  return 0;
}
