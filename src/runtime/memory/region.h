/* A range of addresses that holds linked code. It is the zero fill of a stub library, so that
 * unwinders and dladdr know it, and it starts with that library's header and its unwind table.
 *
 * A packed region holds many small modules. Its code and constants are a memfd, mapped once to be
 * used and once more, elsewhere, to be written; so a link makes no system call, and no page that
 * holds live code ever changes its protection. Data is private memory.
 *
 *   header | unwind table, tags, data | code | constants           code and constants, writable
 *
 * Without a memfd, a packed region has no view. Each module then gets whole private pages for its
 * code and for its constants, and mprotect opens and seals them.
 *
 * A dedicated region holds one module in private memory, which fills several times faster, and
 * mprotect seals it. Where the process may not make memory executable, the code moves to a memfd.
 *
 *   header | unwind table | code | constants | data */
#ifndef GRAFT_RUNTIME_MEMORY_REGION_H
#define GRAFT_RUNTIME_MEMORY_REGION_H

#include "os/pages.h"
#include "runtime/memory/pool.h"
#include "runtime/memory/unwind_table.h"

/* The writable mapping of a memfd. After a fork both processes can see that memfd, so each moves
 * the region to a copy before it next writes there. A link that is writing at that moment carries
 * on in the old view, in bytes that the other process has no use for, and copies them over as it
 * ends. */
struct view {
  uint8_t *bytes;
  size_t size;
  uint32_t users; /* the region while this is its view, and each link that writes through it */
};

struct region {
  struct list in_memory;
  void *library;
  uint8_t *start; /* after the library's header */
  size_t size;
  struct unwind_table *table;

  uint8_t *parts[POOL_COUNT]; /* code, constants and data; code and constants are adjacent */
  size_t part_sizes[POOL_COUNT];

  /* A dedicated region's. */
  void *owner;
  uint8_t *module_start; /* what the parts are laid out from */
  size_t charged;        /* against the session's limit */
  bool is_in_memfd;      /* its code is */

  /* A packed region's. */
  struct view *view;   /* of code and constants, or NULL if they are private */
  uint64_t forks_seen; /* another process shares the memfd if this lags fork_count() */
  uint32_t module_count;
  uint32_t used_granules[POOL_COUNT]; /* the highest that each pool's top has been */
  size_t idle_bytes;                  /* freed, and neither taken again nor trimmed since */
  struct pool pools[];
};

/* Reserves `size` bytes of readable and writable zeros, with the unwind table at their start. All
 * but the last `far_size` lie within the bounds. */
bool region_open(struct region *region, size_t size, size_t far_size, uint64_t lowest,
                 uint64_t highest, graft_error **error);
void region_close(struct region *region);

static inline bool region_lies_within(const struct region *region, uint64_t lowest,
                                      uint64_t highest) {
  return (uintptr_t)region->start >= lowest && (uintptr_t)region->start + region->size <= highest;
}

/* Where the bytes at `address`, in a packed region's code or constants, are written. */
static inline uint8_t *region_writable(const struct region *region, uint8_t *address) {
  return region->view ? region->view->bytes + (address - region->parts[GRAFT_CODE]) : address;
}

static inline struct region *region_pop(struct list *regions) {
  struct list *first = regions->next;
  list_remove(first);
  return CONTAINER_OF(first, struct region, in_memory);
}

/* packed.c and dedicated.c, for memory.c. */
enum {
  LARGEST_PACKED = 256 << 10
};
bool packed_can_hold(const struct memory_request *request, bool is_private);
bool packed_allocate(struct memory *memory, const struct memory_request *request, bool is_private,
                     struct allocation *allocation, graft_error **error);
bool packed_seal(struct memory *memory, struct allocation *allocation, graft_error **error);
void packed_add_unwind(const struct allocation *allocation, const struct unwind_entry *entries,
                       uint32_t count);
void packed_free(struct memory *memory, const struct allocation *allocation);
void packed_destroy(struct memory *memory, struct region *region);

bool dedicated_allocate(struct memory *memory, const struct memory_request *request,
                        struct allocation *allocation, graft_error **error);
bool dedicated_seal(const struct memory *memory, struct region *region, graft_error **error);
void dedicated_free(struct memory *memory, struct region *region);
void dedicated_destroy(struct memory *memory, struct region *region);

/* pages.c, for private memory. */
struct pages {
  uint8_t *start;
  size_t size;
};

/* Sets *is_in_memfd if the code had to move there. */
bool pages_seal(const struct memory *memory, struct pages code, struct pages constants,
                bool *is_in_memfd, graft_error **error);

/* views.c, for packed regions. Call these with the lock held, once other threads know the region.
 */

/* Backs code and constants with a new memfd that has the same content. Code that is running there
 * notices nothing. Sets memory->lacks_memfd if the process is not allowed to. */
bool packed_map_views(struct memory *memory, struct region *region, graft_error **error);

static inline bool packed_is_shared(const struct region *region) {
  return region->view && region->forks_seen != fork_count();
}

/* Gives this process a memfd of its own, if a fork left it shared. */
bool packed_unshare(struct memory *memory, struct region *region, graft_error **error);

/* Accepts NULL. */
void view_release(struct view *view, struct heap *heap);

#endif
