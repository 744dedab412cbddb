/* A multiply-and-rotate hash of the whole input, in the style of MurmurHash3. */
#include "types.h"

static u32 rotate(u32 value, int count) {
  return value << count | value >> (32 - count);
}

u64 run(const u8 *data, u64 size) {
  u32 hash = 1;
  for (int round = 0; round < 40; round++) {
    for (u64 at = 0; at + 4 <= size; at += 4) {
      u32 word = rotate(*(const u32 *)(data + at) * 0xcc9e2d51, 15) * 0x1b873593;
      hash = rotate(hash ^ word, 13) * 5 + 0xe6546b64;
    }
    hash = (hash ^ hash >> 16) * 0x85ebca6b;
  }
  return hash;
}
