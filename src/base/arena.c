#include "base/arena.h"

#include "base/error.h"

#include <stdio.h>

struct arena_chunk {
  struct arena_chunk *next;
  size_t size; /* with this header */
};

enum {
  SMALLEST_CHUNK = 8 << 10,
  LARGEST_SMALL_CHUNK =
      256 << 10, /* above this, one huge page costs less than faulting small ones */
  SMALLEST_HUGE_CHUNK = 8 << 20,
  LARGEST_STEP = 32 << 20,
};

static size_t next_chunk_size(const struct arena *arena, size_t needed) {
  if (IS_FUZZING)
    return needed;
  size_t step = arena->chunks ? min_u64(2 * arena->chunks->size, LARGEST_STEP) : SMALLEST_CHUNK;
  size_t size = max_u64(needed, step);
  /* With a memory limit, take only what is needed: a larger chunk could fail a link that fits. */
  if (arena->heap->limit)
    return align_up(needed, SMALLEST_CHUNK);
  if (size <= LARGEST_SMALL_CHUNK)
    return align_up(size, PAGE_BYTES);
  /* The end of each chunk wastes part of a huge page, and pages that stay untouched cost nothing.
   */
  return align_up(max_u64(size, arena->heap->allocate ? 0 : SMALLEST_HUGE_CHUNK), HUGE_PAGE_BYTES);
}

static struct arena_chunk *take_chunk(struct arena *arena, size_t needed) {
  for (struct arena_chunk **link = &arena->spare; *link; link = &(*link)->next) {
    struct arena_chunk *chunk = *link;
    if (LIKELY(chunk->size >= needed)) {
      *link = chunk->next;
      return chunk;
    }
  }
  size_t size = next_chunk_size(arena, needed);
  struct arena_chunk *chunk = heap_alloc(arena->heap, size, arena->error);
  if (chunk)
    chunk->size = size;
  return chunk;
}

void *arena_alloc_slow(struct arena *arena, size_t size) {
  if (size > SIZE_MAX / 4) {
    error_no_memory(arena->error);
    return NULL;
  }
  size = align_up(size, IS_FUZZING ? 1 : ARENA_ALIGNMENT);
  struct arena_chunk *chunk = take_chunk(arena, sizeof *chunk + size);
  if (!chunk)
    return NULL;
  chunk->next = arena->chunks;
  arena->chunks = chunk;
  uint8_t *memory = (uint8_t *)(chunk + 1);
  size_t room = chunk->size - sizeof *chunk - size;
  if (room >= arena->room) {
    arena->next = memory + size;
    arena->room = room;
  }
  return memory;
}

void *arena_array(struct arena *arena, size_t count, size_t item_size, uint8_t fill) {
  size_t size;
  if (__builtin_mul_overflow(count, item_size, &size))
    size = SIZE_MAX;
  void *memory = arena_alloc(arena, size);
  return memory ? memset(memory, fill, size) : NULL;
}

void *arena_copy(struct arena *arena, const void *bytes, size_t size) {
  void *memory = arena_alloc(arena, size);
  return memory && size ? memcpy(memory, bytes, size) : memory;
}

char *arena_string(struct arena *arena, const char *text, size_t length) {
  char *copy = arena_alloc(arena, length + 1);
  if (!copy)
    return NULL;
  memcpy(copy, text, length);
  copy[length] = '\0';
  return copy;
}

char *arena_format(struct arena *arena, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
  va_end(arguments);
  char *text = arena_alloc(arena, size);
  if (!text)
    return NULL;
  va_start(arguments, format);
  vsnprintf(text, size, format, arguments);
  va_end(arguments);
  return text;
}

void arena_reuse(struct arena *arena, void *memory, size_t size) {
  if (IS_FUZZING)
    return;
  arena->next = memory;
  arena->room = align_down(size, ARENA_ALIGNMENT);
}

bool arena_has_grown(const struct arena *arena) {
  return arena->chunks && arena->chunks->next;
}

size_t arena_reset(struct arena *arena, size_t keep) {
  size_t kept = 0;
  while (arena->chunks) {
    struct arena_chunk *chunk = arena->chunks;
    arena->chunks = chunk->next;
    chunk->next = arena->spare;
    arena->spare = chunk;
  }
  for (struct arena_chunk **link = &arena->spare; *link;) {
    struct arena_chunk *chunk = *link;
    if (LIKELY(chunk->size <= keep - kept)) {
      kept += chunk->size;
      link = &chunk->next;
    } else {
      *link = chunk->next;
      heap_free(arena->heap, chunk, chunk->size);
    }
  }
  arena->next = NULL;
  arena->room = 0;
  return kept;
}

bool vector_grow(struct arena *arena, void *items, uint32_t count, uint32_t *capacity, size_t extra,
                 size_t item_size) {
  enum {
    SMALLEST_CAPACITY = 8
  };
  if (extra > INT32_MAX - count)
    return error_no_memory(arena->error);
  size_t wanted = max_u64(count + extra, max_u64(2 * (size_t)*capacity, SMALLEST_CAPACITY));
  void *old;
  void *grown = arena_alloc(arena, wanted * item_size);
  if (!grown)
    return false;
  memcpy((void *)&old, items, sizeof old);
  if (count)
    memcpy(grown, old, count * item_size);
  memcpy(items, (const void *)&grown, sizeof grown);
  *capacity = (uint32_t)wanted;
  return true;
}
