/* Parses a capture of Ethernet frames, each after its 16-bit length, down to TCP and UDP ports. */
#include "types.h"

static u64 packets_by_class[16];

static u16 big16(const u8 *at) {
  return __builtin_bswap16(*(const u16 *)at);
}

static u64 parse_transport(const u8 *at, const u8 *end, u8 protocol, u64 flow) {
  if ((protocol != 6 && protocol != 17) || at + (protocol == 6 ? 20 : 8) > end)
    return 0;
  u16 source = big16(at), destination = big16(at + 2);
  if (protocol == 6 && (at[13] & 0x12) == 0x02)
    packets_by_class[8]++;
  packets_by_class[(destination < 1024) + 2 * (protocol == 6)]++;
  return flow ^ ((u64)source << 16 | destination);
}

static u64 parse_frame(const u8 *at, const u8 *end) {
  if (at + 18 > end)
    return 0;
  u16 type = big16(at + 12);
  at += 14;
  if (type == 0x8100) {
    type = big16(at + 2);
    at += 4;
  }
  if (type == 0x0800 && at + 20 <= end && at[0] >> 4 == 4) {
    if (at[8] == 0 || (big16(at + 6) & 0x1fff))
      return 0;
    u64 flow = (u64) * (const u32 *)(at + 12) << 32 | *(const u32 *)(at + 16);
    return parse_transport(at + (at[0] & 15) * 4, end, at[9], flow);
  }
  if (type == 0x86dd && at + 40 <= end)
    return parse_transport(at + 40, end, at[6], *(const u64 *)(at + 16) ^ *(const u64 *)(at + 32));
  return 0;
}

u64 run(const u8 *data, u64 size) {
  u64 digest = 0, before = packets_by_class[3];
  for (int round = 0; round < 200; round++) {
    for (const u8 *at = data, *end = data + size; at + 2 <= end;) {
      const u8 *frame_end = at + 2 + *(const u16 *)at;
      if (frame_end > end)
        break;
      digest = digest * 31 + parse_frame(at + 2, frame_end);
      at = frame_end;
    }
  }
  return digest + packets_by_class[3] - before;
}
