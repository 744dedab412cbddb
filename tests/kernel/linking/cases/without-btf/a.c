/* FLAGS: -g0 */
#include "common.h"

u64 second(u64 x);
unsigned VERSION SEC("version") = 1;
static volatile u64 offset = 9;

SEC("xdp") int test(struct xdp_md *context) {
  const u64 *packet = (void *)(long)context->data;
  if ((void *)(packet + 1) > (void *)(long)context->data_end)
    return 0;
  return (second(*packet) + offset) & 0xffffff;
}
