#include "cases.h"
#include "common.h"

u64 first(u64 x);

static __noinline u64 local(u64 x){SWITCH(x, 5)}

__noinline u64 second(u64 x) {
  x += local(x >> 8);
  SWITCH(x, 7)
}

static __always_inline u64 in_program(u64 x){SWITCH(x, 11)}

SEC("xdp") int test(struct xdp_md *context) {
  const u64 *packet = (void *)(long)context->data;
  if ((void *)(packet + 1) > (void *)(long)context->data_end)
    return 0;
  u64 state = *packet;
#pragma nounroll
  for (int i = 0; i < 100; i++)
    state = mix(state, first(state));
  return in_program(state) >> 8 & 0xffffff;
}
