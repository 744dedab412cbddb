/* How the programs get the driver's choices, and report to it. */
#ifndef GRAFT_TESTS_KERNEL_BEHAVIOUR_NOTES_H
#define GRAFT_TESTS_KERNEL_BEHAVIOUR_NOTES_H

#include <linux/bpf.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

/* clang-format off */
#define MAP(name, kind, entries, ...) \
  struct { __uint(type, BPF_MAP_TYPE_##kind); __uint(max_entries, entries); __VA_ARGS__ } name SEC(".maps")
#define PAIRS(key_type, value_type) __type(key, key_type); __type(value, value_type);

struct choices { __u32 at[16]; };
struct note { __s64 line, value; };

MAP(choices, ARRAY, 1, PAIRS(__u32, struct choices));
MAP(notes, QUEUE, 256, __type(value, struct note););
MAP(ring, RINGBUF, 3000, );
MAP(events, PERF_EVENT_ARRAY, 2, PAIRS(__u32, __u32));

/* Global, so that the verifier knows nothing of their results and looks at each only once. */
__noinline __u32 choice(__u32 index) {
  struct choices *all = bpf_map_lookup_elem(&choices, &(__u32){0});
  return all ? all->at[index & 15] : 0;
}

__noinline int note(long line, long value) {
  return bpf_map_push_elem(&notes, &(struct note){line, value}, 0);
}

#define NOTE(value) note(__LINE__, (long)(value))
#define NOTE_VALUE(pointer) ({ __u64 *at = (pointer); NOTE(at ? (*at)++ : -1); })
/* One of up to eight values; the rest are zero. */
#define PICK(index, ...) ({ static const volatile __s64 all[8] = {__VA_ARGS__}; all[choice(index) >> 8 & 7]; })
#define BELOW(index, limit) ((choice(index) >> 4) % (limit))
/* clang-format on */

char licence[] SEC("license") = "Dual MIT/GPL";

#endif
