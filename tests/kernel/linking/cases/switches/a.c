/* Two objects with tables in .text, and one in a program that is not first in its section. */
#include "cases.h"
#include "common.h"

u64 second(u64 x);

static __noinline u64 local(u64 x){SWITCH(x, 3)}

__noinline u64 first(u64 x) {
  return local(x) + second(x >> 4);
}

SEC("xdp") int other(struct xdp_md *context) {
  return local(context->ingress_ifindex) & 3;
}
