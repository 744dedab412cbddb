/* Each kind of map, most helpers, and most kinds of BTF type. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

struct record {
  enum {
    LOW,
    HIGH
  } level : 2;
  char name[4];
  union {
    const volatile long *pointer;
    float ratio;
  };
};

#define MAP(name, kind)                                                                            \
  struct {                                                                                         \
    __uint(type, BPF_MAP_TYPE_##kind);                                                             \
    __uint(max_entries, 2);                                                                        \
    __type(key, int);                                                                              \
    __type(value, struct record);                                                                  \
  } name SEC(".maps")

MAP(table, HASH);
MAP(each, PERCPU_ARRAY);

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 4096);
} ring SEC(".maps");

struct record last = {HIGH, "abc"};

SEC("xdp") int next(struct xdp_md *context) {
  return *(char *)(long)context->data_end;
}

struct {
  __uint(type, BPF_MAP_TYPE_PROG_ARRAY);
  __uint(max_entries, 2);
  __uint(key_size, 4);
  __array(values, int(void *));
} programs SEC(".maps") = {.values = {(void *)next}};

SEC("xdp") int start(struct xdp_md *context) __asm__("main");

int start(struct xdp_md *context) {
  int key = 1;
  bpf_map_update_elem(&table, &key, bpf_map_lookup_elem(&each, &key), BPF_ANY);
  bpf_ringbuf_output(&ring, &last, sizeof last, 0);
  bpf_ringbuf_submit(bpf_ringbuf_reserve(&ring, 8, 0), 0);
  bpf_xdp_adjust_head(context, 2);
  bpf_printk("%d %s", key, last.name);
  bpf_tail_call(context, &programs, 0);
  return (int)bpf_map_delete_elem(&table, &key);
}
