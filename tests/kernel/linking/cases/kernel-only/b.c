#include "common.h"

#include <bpf/bpf_core_read.h>

extern unsigned LINUX_KERNEL_VERSION __kconfig;
extern void bpf_rcu_read_lock(void) __ksym;
extern void bpf_rcu_read_unlock(void) __ksym;
extern const void _etext __ksym __weak; /* a name that a native link would define */
extern void no_such_kfunc(void) __ksym __weak;

/* Another struct of the same name as the first object's. */
struct list_head {
  int absent;
  struct list_head *next;
} __attribute__((preserve_access_index));

struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, 1);
  __type(key, int);
  __type(value, int);
} second SEC(".maps");

struct {
  __uint(type, 33); /* BPF_MAP_TYPE_ARENA */
  __uint(map_flags, BPF_F_MMAPABLE);
  __uint(max_entries, 2);
} arena SEC(".maps");
volatile int __attribute__((address_space(1))) in_arena = 55;

static long count(unsigned index, void *sum) {
  *(int *)sum += 2;
  return 0;
}

__hidden __noinline int library_checks(void) {
  int zero = 0, value = 77, sum = 0;
  bpf_map_update_elem(&second, &zero, &value, 0);
  bpf_loop(3, count, &sum, 0);
  if (no_such_kfunc)
    no_such_kfunc();
  u64 end = (u64)&_etext;
  asm volatile("" : "+r"(end));
  return (LINUX_KERNEL_VERSION != 0) | (sum == 6) << 1 | (in_arena == 55) << 2 |
         !bpf_core_field_exists(struct list_head, absent) << 3 |
         (bpf_core_field_offset(struct list_head, next) == 0) << 4 | (end == 0 || end >> 63) << 5;
}

struct tcp_congestion_ops {
  unsigned (*ssthresh)(void *socket);
  unsigned (*undo_cwnd)(void *socket);
  char name[16];
};

SEC("struct_ops") unsigned threshold(void *context) {
  bpf_rcu_read_lock();
  bpf_rcu_read_unlock();
  return 2;
}

SEC("struct_ops") unsigned undo(void *context) {
  return 3;
}

SEC(".struct_ops.link") struct tcp_congestion_ops control = {threshold, undo, "graft"};
