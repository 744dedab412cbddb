#include "feature/reload/hash.h"

#include "base/name.h"

uint64_t hash_mix(uint64_t hash, uint64_t value) {
  return name_mix(hash, value) + hash;
}

uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size) {
  enum {
    STEP = 16
  };
  const uint8_t *next = bytes;
  hash = hash_mix(hash, size);
  for (; size > STEP; size -= STEP, next += STEP)
    hash += name_mix(load64(next) ^ hash, load64(next + 8));
  if (size >= 8) /* the two words may overlap */
    return hash_mix(hash ^ load64(next), load64(next + size - 8));
  uint64_t last = 0;
  while (size)
    last = last << 8 | next[--size];
  return hash_mix(hash ^ last, 0);
}

uint64_t hash_text(const char *text) {
  return hash_bytes(0, text, strlen(text));
}
