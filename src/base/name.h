/* A name, measured and hashed once for every table that it will meet. */
#ifndef GRAFT_BASE_NAME_H
#define GRAFT_BASE_NAME_H

#include "base/bytes.h"

struct name {
  const char *text; /* borrowed; NUL-terminated, unless it is a literal's bytes */
  uint32_t length;
  uint32_t hash;
};

static inline uint64_t name_mix(uint64_t a, uint64_t b) {
  __extension__ unsigned __int128 product =
      (unsigned __int128)(a ^ 0x9e3779b97f4a7c15) * (b ^ 0xc2b2ae3d27d4eb4f);
  return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Takes 16 bytes a step. The last two steps are always taken, so that a name of 8 to 32 bytes meets
 * no branch that depends on its length. Their loads overlap, so none passes the end. */
static inline uint32_t name_hash(const char *text, size_t length, uint64_t key) {
  uint64_t hash = length ^ key;
  if (length >= 8) {
    size_t at = 0, last = length - 8;
    for (; UNLIKELY(at + 32 < length); at += 16)
      hash = name_mix(load64(text + at) ^ hash, load64(text + at + 8) ^ key);
    hash = name_mix(load64(text + at) ^ hash, load64(text + min_u64(at + 8, last)) ^ key);
    hash = name_mix(load64(text + min_u64(at + 16, last)) ^ hash, load64(text + last) ^ key);
  } else if (length >= 4) {
    hash = name_mix((uint64_t)load32(text) << 8 | length, load32(text + length - 4) ^ key);
  } else if (length > 0) {
    const uint8_t *byte = (const uint8_t *)text;
    hash = name_mix(byte[0] | byte[length / 2] << 8, (uint64_t)byte[length - 1] ^ key) ^ length;
  }
  return (uint32_t)name_mix(hash, length);
}

/* The key is an address, which differs from one process to the next. With a known key, an input
 * could hold names that all collide. Nothing that a link makes depends on a hash. */
static inline struct name name_sized(const char *text, size_t length) {
  return (struct name){text, (uint32_t)length, name_hash(text, length, (uintptr_t)cursor_string)};
}

struct name name_of(const char *text);

/* name_of, for a hot path. Each use adds about 300 bytes of code. */
static inline struct name name_of_inline(const char *text) {
  return name_sized(text, strlen(text));
}

static inline bool name_equals(struct name a, struct name b) {
  return a.hash == b.hash && a.length == b.length && memcmp(a.text, b.text, a.length) == 0;
}

/* What follows `prefix` in `text`, or NULL if it does not start so. */
static inline const char *after_prefix(const char *text, const char *prefix) {
  for (; *prefix; prefix++, text++)
    if (*text != *prefix)
      return NULL;
  return text;
}

#endif
