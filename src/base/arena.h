/* Scratch memory that is freed all at once, and growable arrays in it. A failed allocation sets the
 * arena's error, so its caller only has to return. */
#ifndef GRAFT_BASE_ARENA_H
#define GRAFT_BASE_ARENA_H

#include "base/bytes.h"
#include "base/heap.h"

struct arena {
  uint8_t *next;
  size_t room;
  struct arena_chunk *chunks; /* newest first */
  struct arena_chunk *spare;  /* from before the last reset, oldest first */
  struct heap *heap;
  graft_error **error;
};

enum {
  ARENA_ALIGNMENT = 16
};

/* A fuzzer gets a chunk of the exact size for each allocation, so that it sees any overrun. */
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
#define IS_FUZZING true
#else
#define IS_FUZZING false
#endif

void *arena_alloc_slow(struct arena *arena, size_t size);

static inline void *arena_alloc(struct arena *arena, size_t size) {
  if (UNLIKELY(size >= arena->room))
    return arena_alloc_slow(arena, size);
  void *memory = arena->next;
  size = align_up(size, ARENA_ALIGNMENT);
  arena->next += size;
  arena->room -= size;
  return memory;
}

/* `count` items whose every byte is `fill`. */
void *arena_array(struct arena *arena, size_t count, size_t item_size, uint8_t fill);
void *arena_copy(struct arena *arena, const void *bytes, size_t size);
/* Copies `length` characters and adds a NUL. */
char *arena_string(struct arena *arena, const char *text, size_t length);
__attribute__((format(printf, 2, 3))) char *arena_format(struct arena *arena, const char *format,
                                                         ...);

/* Makes the next allocations come from an earlier one, whose content is no longer needed. */
void arena_reuse(struct arena *arena, void *memory, size_t size);

/* Whether it has needed more than one chunk since it was reset. */
bool arena_has_grown(const struct arena *arena);

/* Forgets every allocation, and keeps up to `keep` bytes of warm memory for the next use, in
 * `spare`. Returns how many it kept. */
size_t arena_reset(struct arena *arena, size_t keep);

static inline void arena_free(struct arena *arena) {
  arena_reset(arena, 0);
}

/* An array that grows in an arena. All zeros is an empty one. Growing moves the items. */
#define VECTOR(type)                                                                               \
  struct {                                                                                         \
    type *items;                                                                                   \
    uint32_t count, capacity;                                                                      \
  }

bool vector_grow(struct arena *arena, void *items, uint32_t count, uint32_t *capacity, size_t extra,
                 size_t item_size);

/* Gives an empty vector an array to fill before it first grows. A fuzzer gets none, so that it sees
 * any overrun. */
#define VECTOR_START_IN(vector, array)                                                             \
  ((vector)->items = (array), (vector)->capacity = IS_FUZZING ? 0 : COUNT_OF(array))

/* Makes room for `extra` more items. */
#define VECTOR_RESERVE(arena, vector, extra)                                                       \
  (LIKELY((vector)->capacity - (vector)->count >= (extra)) ||                                      \
   vector_grow(arena, (void *)&(vector)->items, (vector)->count, &(vector)->capacity, extra,       \
               sizeof *(vector)->items))

/* Appends a value, which is evaluated after any growing. False on failure. */
#define VECTOR_PUSH(arena, vector, ...)                                                            \
  (VECTOR_RESERVE(arena, vector, 1) &&                                                             \
   ((vector)->items[(vector)->count] = (__VA_ARGS__), (vector)->count++, true))

/* The body must not grow the vector. */
#define VECTOR_FOR_EACH(item, vector)                                                              \
  for (__typeof__(*(vector)->items) *item = (vector)->items,                                       \
                                    *item##_end = item ? item + (vector)->count : item;            \
       item != item##_end; item++)

#endif
