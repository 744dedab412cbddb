#include "shared.h"

struct table shared SEC(".maps");
__weak struct table both SEC(".maps");
static struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 1);
  __type(key, u64);
  __type(value, short);
} own SEC(".maps");

const volatile struct settings defaults = {7, 9};
u64 total;
u64 level = 200;
u64 custom SEC(".data.custom") = 31;
static volatile u64 counter = 1000;

__hidden __noinline u64 read_hidden(const void *pointer) {
  return *(const u64 *)pointer >> 1;
}

__noinline u64 overridden(u64 x) {
  return x + custom;
}

static __noinline u64 local(u64 x) {
  return x ^ counter;
}

__noinline u64 from_library(u64 x) {
  int key = 1;
  u64 wide_key = 1;
  const struct settings *first = bpf_map_lookup_elem(&shared, &key);
  const struct settings *second = bpf_map_lookup_elem(&both, &key);
  if (!first || !second || bpf_map_lookup_elem(&own, &wide_key))
    return 0;
  total += first->scale * second->offset;
  return local(x) + "other"[x & 3];
}
