/* Every kind of CO-RE relocation. graft resolves them against the kernel's BTF, and must get what
 * libbpf gets in that kernel. */
#include "common.h"

#include <bpf/bpf_core_read.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct task_struct {
  char comm[4];
  struct {
    int pid;
  };
  unsigned in_execve : 1;
  int absent;
};
struct task_struct___old {
  long state;
};
struct sk_buff {
  unsigned char cloned : 1, pkt_type : 3;
  unsigned mark; /* inside anonymous unions and structs there */
};
struct list_head {
  struct list_head *next, *prev;
};
struct list_head___wrong {
  int next;
};
#pragma clang attribute pop

typedef unsigned gfp_t;
struct no_such_type {
  int member;
};
enum pid_type {
  PIDTYPE_SID,
  PIDTYPE_ABSENT
};

#define FIELD(type, field)                                                                         \
  for (int once = 0; !once; once++) {                                                              \
    x = mix(x, __builtin_preserve_field_info(((type *)0)->field, BPF_FIELD_BYTE_OFFSET));          \
    x = mix(x, __builtin_preserve_field_info(((type *)0)->field, BPF_FIELD_BYTE_SIZE));            \
    x = mix(x, __builtin_preserve_field_info(((type *)0)->field, BPF_FIELD_SIGNED));               \
    x = mix(x, __builtin_preserve_field_info(((type *)0)->field, BPF_FIELD_LSHIFT_U64));           \
    x = mix(x, __builtin_preserve_field_info(((type *)0)->field, BPF_FIELD_RSHIFT_U64));           \
  }

__noinline u64 step(u64 x) {
  FIELD(struct task_struct, pid)
  FIELD(struct task_struct, in_execve)
  FIELD(struct sk_buff, pkt_type)
  FIELD(struct sk_buff, mark)
  if (bpf_core_field_exists(struct task_struct, absent))
    x = mix(x, bpf_core_field_offset(struct task_struct, absent));
  x = mix(x, bpf_core_field_exists(struct task_struct___old, state));
  x = mix(x, bpf_core_field_offset(struct task_struct, comm[3]));
  x = mix(x, bpf_core_field_size(struct task_struct, comm));
  x = mix(x, bpf_core_type_size(struct task_struct___old));
  x = mix(x, bpf_core_type_id_kernel(struct sk_buff));
  x = mix(x, bpf_core_type_exists(gfp_t));
  x = mix(x, bpf_core_type_exists(struct no_such_type));
  x = mix(x, bpf_core_type_matches(struct list_head));
  x = mix(x, bpf_core_type_matches(struct list_head___wrong));
  x = mix(x, bpf_core_enum_value(enum pid_type, PIDTYPE_SID));
  return mix(x, bpf_core_enum_value_exists(enum pid_type, PIDTYPE_ABSENT));
}

TEST(step)
