#include "common.h"

struct settings {
  int scale;
  u64 offset;
};

struct table {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, 2);
  __type(key, int);
  __type(value, struct settings);
};

extern struct table shared SEC(".maps");
extern const volatile struct settings defaults;
extern u64 total;
u64 from_library(u64 x), overridden(u64 x);
