/* What libbpf and the kernel resolve: CO-RE, __kconfig, __ksym, callbacks, the initial values of
 * maps, struct_ops and arenas. Each check that holds sets one bit of the result. */
#include "common.h"

#include <bpf/bpf_core_read.h>

extern unsigned LINUX_KERNEL_VERSION __kconfig;
extern void bpf_rcu_read_lock(void) __ksym;
extern void bpf_rcu_read_unlock(void) __ksym;
int library_checks(void);

/* In the kernel, prev comes second. */
struct list_head {
  struct list_head *prev;
} __attribute__((preserve_access_index));

struct inner {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, 1);
  __type(key, int);
  __type(value, int);
};
extern struct inner second SEC(".maps");
static struct inner first SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
  __uint(max_entries, 3);
  __type(key, int);
  __array(values, struct inner);
} outer SEC(".maps") = {.values = {&first, [2] = &second}};

static long add_index(unsigned index, void *sum) {
  *(int *)sum += (int)index;
  return 0;
}

SEC("xdp") int test(struct xdp_md *context) {
  int key = 2, zero = 0, sum = 0;
  bpf_rcu_read_lock();
  int result = library_checks() << 4;
  bpf_rcu_read_unlock();
  void *inner = bpf_map_lookup_elem(&outer, &key);
  const int *value = inner ? bpf_map_lookup_elem(inner, &zero) : 0;
  bpf_loop(5, add_index, &sum, 0);
  return result | (LINUX_KERNEL_VERSION >> 16 >= 6) | (value && *value == 77) << 1 |
         (sum == 10) << 2 | (bpf_core_field_offset(struct list_head, prev) == 8) << 3;
}
