/* Static, weak, hidden and extern functions, variables and maps. Each object's statics have the
 * same names as the other's, and other types. */
#include "shared.h"

static struct table own SEC(".maps");
__weak struct table both SEC(".maps");
__weak u64 level = 1;
static volatile char counter = 3;

/* The kernel takes a pointer to void only in a static function, which libbpf makes of this. */
__hidden u64 read_hidden(const void *pointer);

__weak __noinline u64 overridden(u64 x) {
  return x;
}

static __noinline u64 local(u64 x) {
  return x * counter;
}

__noinline u64 step(u64 x) {
  int key = 1;
  struct settings value = {defaults.scale, x};
  total = 0;
  bpf_map_update_elem(&shared, &key, &value, 0);
  bpf_map_update_elem(&both, &key, &value, 0);
  bpf_map_update_elem(&own, &key, &value, 0);
  u64 sum = from_library(x) + overridden(x) + local(x) + read_hidden(&value.offset) + "text"[x & 3];
  return sum + total + level;
}

TEST(step)
