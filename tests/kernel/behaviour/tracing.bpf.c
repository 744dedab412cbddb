/* The helpers of tracing programs. The first argument is the process's id. */
#include "notes.h"
#include "task.h"

/* clang-format off */
MAP(stacks, STACK_TRACE, 64, __type(key, __u32); __uint(value_size, 16););
MAP(t_no_stacks, STACK_TRACE, 8, __type(key, __u32); __uint(value_size, 16););
MAP(t_cgroups, CGROUP_ARRAY, 8, PAIRS(__u32, __u32));
/* clang-format on */

char buffer[72];

/* The verifier must see that a size fits. */
#define SIZE(index, ...)                                                                           \
  ({                                                                                               \
    __u64 size = PICK(index, __VA_ARGS__);                                                         \
    asm volatile("%0 &= 63" : "+r"(size));                                                         \
    size;                                                                                          \
  })

#define SHOW(call)                                                                                 \
  __builtin_memset(buffer, '.', sizeof buffer);                                                    \
  NOTE(call);                                                                                      \
  bpf_ringbuf_output(&ring, buffer, sizeof buffer, 0)

/* The kernel copies a user string by words, so it may write a few zeros after the end. */
#define SHOW_STRING(call)                                                                          \
  SHOW(({                                                                                          \
    long length = call;                                                                            \
    for (long i = 0; i < 7 && length > 0; i++)                                                     \
      buffer[(length & 63) + i] = '.';                                                             \
    length;                                                                                        \
  }))

SEC("raw_tp") int task(__u64 *arguments) {
  NOTE(bpf_get_current_pid_tgid() == (arguments[0] << 32 | arguments[0]));
  NOTE(bpf_get_current_uid_gid());
  NOTE(bpf_get_smp_processor_id() + bpf_get_numa_node_id());
  NOTE(bpf_get_current_task() != 0);
  NOTE(bpf_current_task_under_cgroup(&t_cgroups, PICK(0, 7, 8, -1)));
  SHOW(bpf_get_current_comm(buffer, 1 + (SIZE(1, 1, 7, 14, 15, 16, 31) & 31)));
  SHOW(bpf_get_ns_current_pid_tgid(0, 0, (void *)buffer, 4 + (SIZE(2, 8) & 8)));
  return 0;
}

SEC("raw_tp") int task_memory(__u64 *arguments) {
  const char *at = (const char *)PICK(0, TASK_MEMORY, TASK_MEMORY + PAGE_BYTES - 20,
                                      TASK_MEMORY + TASK_BYTES - 40, TASK_MEMORY + TASK_BYTES - 24,
                                      TASK_MEMORY + TASK_BYTES - 24, TASK_MEMORY - 10) +
                   BELOW(1, 30);
  SHOW(bpf_probe_read_user(buffer, SIZE(2, 1, 4, 8, 13, 24, 63), at));
  SHOW(bpf_probe_read(buffer, SIZE(3, 1, 4, 8, 13, 24, 63), at));
  SHOW_STRING(bpf_probe_read_user_str(buffer, SIZE(4, 1, 2, 8, 13, 24, 63), at));
  SHOW_STRING(bpf_probe_read_str(buffer, SIZE(5, 1, 2, 8, 13, 24, 63), at));
  static const char text[] = "in the program";
  SHOW(bpf_probe_read_kernel(buffer, SIZE(6, 1, 4, 15), text));
  SHOW(bpf_probe_read_kernel_str(buffer, SIZE(7, 1, 2, 14, 15, 16, 63), text));
  return 0;
}

/* The frames themselves differ. Either machine has a few in the kernel, and one in user space. */
SEC("raw_tp") int stack_traces(__u64 *arguments) {
  __u64 flags = PICK(0, 1, 200, BPF_F_USER_STACK | 200, BPF_F_FAST_STACK_CMP, BPF_F_REUSE_STACKID,
                     BPF_F_USER_BUILD_ID, 1 << 20);
  __builtin_memset(buffer, '.', sizeof buffer);
  NOTE(bpf_get_stack(arguments, buffer, SIZE(1, 4, 8, 12, 16), flags));
  NOTE(*(__u32 *)buffer == 0);
  NOTE(buffer[16]);
  NOTE(bpf_get_stack(arguments, buffer, 8, BPF_F_USER_STACK));
  long id = bpf_get_stackid(arguments, &stacks, flags | BPF_F_REUSE_STACKID);
  NOTE(id < 0 ? id : id < 64);
  return 0;
}

/* The kernel pads a record to 4 bytes less than a multiple of 8, so these need none. */
SEC("raw_tp") int task_events(__u64 *arguments) {
  __u32 record[3] = {choice(0), 2, 3};
  __u64 flags = PICK(1, BPF_F_CURRENT_CPU, BPF_F_CURRENT_CPU, 1, 2, 8ULL << 32, 1ULL << 60);
  NOTE(bpf_perf_event_output(arguments, &events, flags, record, sizeof record));
  return 0;
}
