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
  uint64_t last[2] = {0};
  hash = hash_mix(hash, size);
  for (; size > STEP; size -= STEP, next += STEP)
    hash += name_mix(load64(next) ^ hash, load64(next + 8));
  if (size)
    memcpy(last, next, size);
  return hash_mix(hash ^ last[0], last[1]);
}

uint64_t hash_text(const char *text) {
  return hash_bytes(0, text, strlen(text));
}
