/* Reading untrusted, unaligned, little-endian bytes. */
#ifndef GRAFT_BASE_BYTES_H
#define GRAFT_BASE_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Some jobs have a fast path for common inputs beside the general code. A build with this set to 0
 * leaves those out, and must link the same bytes: `make test-slow-paths` checks that. */
#ifndef GRAFT_FAST_PATHS
#define GRAFT_FAST_PATHS 1
#endif

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])

struct bytes {
  const uint8_t *data;
  size_t size;
};

static inline bool range_fits(uint64_t offset, uint64_t length, uint64_t size) {
  return offset <= size && length <= size - offset;
}

static inline bool bytes_slice(struct bytes whole, uint64_t offset, uint64_t length,
                               struct bytes *part) {
  if (!range_fits(offset, length, whole.size))
    return false;
  *part = (struct bytes){whole.data + offset, length};
  return true;
}

static inline bool bytes_read(struct bytes whole, uint64_t offset, void *into, size_t length) {
  if (!range_fits(offset, length, whole.size))
    return false;
  memcpy(into, whole.data + offset, length);
  return true;
}

static inline bool bytes_start_with(struct bytes whole, const char *prefix, size_t length) {
  return whole.size >= length && memcmp(whole.data, prefix, length) == 0;
}

/* The length of a string that may fill its `size` bytes without a NUL. */
static inline size_t bounded_length(const char *text, size_t size) {
  const char *end = memchr(text, '\0', size);
  return end ? (size_t)(end - text) : size;
}

/* The loads and stores check nothing: use them inside a range that has been checked. */
static inline uint16_t load16(const void *from) {
  uint16_t value;
  memcpy(&value, from, sizeof value);
  return value;
}

static inline uint32_t load32(const void *from) {
  uint32_t value;
  memcpy(&value, from, sizeof value);
  return value;
}

static inline uint64_t load64(const void *from) {
  uint64_t value;
  memcpy(&value, from, sizeof value);
  return value;
}

static inline void store16(void *to, uint16_t value) {
  memcpy(to, &value, sizeof value);
}

static inline void store32(void *to, uint32_t value) {
  memcpy(to, &value, sizeof value);
}

static inline void store64(void *to, uint64_t value) {
  memcpy(to, &value, sizeof value);
}

/* GCC takes a function that only prefetches to have no effect, and drops the calls to it. */
#define PREFETCHER __attribute__((always_inline)) static inline void

enum {
  CACHE_LINE_BYTES = 64,
  PREFETCH_DISTANCE = 4096 /* about what the fastest loops read while memory answers */
};

PREFETCHER prefetch_at(const void *item, size_t distance) {
  __builtin_prefetch((const void *)((uintptr_t)item + distance));
}

/* For a loop that walks an array. A large link waits mostly for memory, and the processor's own
 * prefetching stops at each page's end. Reaching past the array cannot fault, but see
 * graph_prefetch_ahead. */
PREFETCHER prefetch_ahead(const void *item) {
  prefetch_at(item, PREFETCH_DISTANCE);
}

PREFETCHER prefetch_up_to(struct bytes bytes, size_t most) {
  for (size_t at = 0; at < bytes.size && at < most; at += CACHE_LINE_BYTES)
    __builtin_prefetch(bytes.data + at);
}

/* Fetches the start of an array, which prefetch_ahead skips. Call it some time before the loop. */
PREFETCHER prefetch_start(struct bytes bytes) {
  prefetch_up_to(bytes, PREFETCH_DISTANCE);
}

/* For a table that is about to be read in no particular order. */
PREFETCHER prefetch_all(struct bytes bytes) {
  prefetch_up_to(bytes, 64 << 10);
}

/* Reads one byte in every `stride`. Unlike a prefetch, a read is never dropped, and maps its page.
 */
static inline void touch_bytes(struct bytes bytes, size_t stride) {
  for (size_t at = 0; at < bytes.size; at += stride)
    (void)*(const volatile uint8_t *)(bytes.data + at);
}

static inline bool is_power_of_two(uint64_t value) {
  return value && !(value & (value - 1));
}

static inline uint64_t align_up(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) & ~(alignment - 1);
}

static inline uint64_t align_down(uint64_t value, uint64_t alignment) {
  return value & ~(alignment - 1);
}

static inline uint64_t min_u64(uint64_t a, uint64_t b) {
  return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b) {
  return a > b ? a : b;
}

/* Reads a stream of fields. Past the end it yields zeros and sets `overrun`, so that a parser can
 * check once, after a whole record. */
struct cursor {
  struct bytes bytes;
  size_t offset;
  bool overrun;
};

/* An unsigned field of up to 8 bytes. */
uint64_t cursor_unsigned(struct cursor *cursor, size_t width);
uint64_t cursor_uleb(struct cursor *cursor);
int64_t cursor_sleb(struct cursor *cursor);
/* A NUL-terminated string; "" past the end. */
const char *cursor_string(struct cursor *cursor);

#endif
