/* What each case includes. A case is a folder of sources, one of which defines the XDP program
 * `test`. A comment that starts with FLAGS adds to the compiler's. The kernel keeps globals from
 * one packet to the next and `graft run` does not, so no result may depend on an earlier run. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

typedef unsigned long long u64;

char LICENSE[] SEC("license") = "GPL";

static __always_inline u64 mix(u64 state, u64 value) {
  state = (state ^ value) * 0x9e3779b97f4a7c15 + 1;
  return state ^ state >> 31;
}

/* Calls a global function on 100 numbers that follow from the packet, and hashes the results. */
#define TEST(function)                                                                             \
  SEC("xdp") int test(struct xdp_md *context) {                                                    \
    const u64 *packet = (void *)(long)context->data;                                               \
    if ((void *)(packet + 1) > (void *)(long)context->data_end)                                    \
      return 0;                                                                                    \
    u64 state = *packet;                                                                           \
    _Pragma("nounroll") for (int i = 0; i < 100; i++) state = mix(state, function(state));         \
    return state >> 33;                                                                            \
  }
