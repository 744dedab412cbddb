/* A region is a range of addresses that holds linked code. It is the zero fill of a stub library,
 * so that unwinders and dladdr know it, and it starts with that library's unwind table.
 *
 * A packed region holds many modules, in three pools:
 *
 *   header | unwind table, tags, data | code | constants
 *
 * Usually its code and constants are a memfd that is mapped twice: here, to be used, and elsewhere
 * as a writable view. So a link makes no system call, and no page that holds live code ever changes
 * its protection. Without a view, each module gets whole private pages for its code and for its
 * constants, and mprotect opens and seals them. Data is always private memory.
 *
 * Most large modules get a dedicated region. It holds one module in private memory, which fills
 * several times faster than a new memfd, and mprotect seals it:
 *
 *   header | unwind table | code | constants | data
 *
 * Where the process may not make private memory executable, sealing moves the code to a memfd. */
#ifndef GRAFT_RUNTIME_MEMORY_REGION_H
#define GRAFT_RUNTIME_MEMORY_REGION_H

#include "base/error.h"
#include "os/pages.h"
#include "runtime/memory/pool.h"
#include "runtime/memory/unwind_table.h"
#include "runtime/stub_library.h"

enum {
  LARGEST_SMALL_MODULE = 256 << 10,
  LARGEST_PACKED_MODULE = 16 << 20,
};

enum region_kind {
  REGION_SMALL_MEMFD,   /* packed with small modules, which are written through a view */
  REGION_SMALL_PRIVATE, /* the same where there is no memfd */
  REGION_LARGE_MEMFD,   /* packed with large modules that are often replaced; at most one */
  REGION_LARGE_PRIVATE, /* packed with large modules, when too many have a region each */
  REGION_DEDICATED,
};

/* The writable mapping of a memfd. views.c explains what becomes of it at a fork. */
struct view {
  uint8_t *bytes;
  size_t size;
  uint32_t users; /* the region while this is its view, and each link that writes through it */
  /* An unused copy-on-write mapping of the same file. NULL after a fork. */
  uint8_t *private_copy;
  bool is_replaced; /* a fork has put a private copy where the code runs */
};

struct region {
  struct list in_memory; /* in its shard's list, or among the warm ones */
  struct stub_range range;
  struct unwind_table *table;
  enum region_kind kind;

  uint8_t *parts[POOL_COUNT]; /* code, constants and data; code and constants are adjacent */
  size_t part_sizes[POOL_COUNT];

  /* Only in a dedicated region. */
  void *owner;           /* NULL while it is warm */
  uint8_t *module_start; /* what the parts are laid out from */
  size_t charged;        /* against the session's limit */
  bool is_in_memfd;      /* sealing moved the code there */

  /* Only in a packed region. */
  struct shard *shard;
  uint8_t granule_shift; /* the pools count in granules of 1 << granule_shift bytes */
  uint8_t entries_shift; /* each granule of code owns 1 << entries_shift unwind entries */
  struct view *view;     /* NULL if code and constants are private */
  uint64_t forks_seen;   /* another process shares the memfd if this lags fork_count() */
  uint32_t module_count;
  uint32_t used_granules[POOL_COUNT]; /* the highest that each pool's top has been */
  size_t idle_bytes;                  /* freed, and neither taken again nor trimmed since */
  struct pool pools[];
};

struct pages {
  uint8_t *start;
  size_t size;
};

static inline bool kind_is_small(enum region_kind kind) {
  return kind == REGION_SMALL_MEMFD || kind == REGION_SMALL_PRIVATE;
}

static inline bool kind_has_view(enum region_kind kind) {
  return kind == REGION_SMALL_MEMFD || kind == REGION_LARGE_MEMFD;
}

static inline bool region_lies_within(const struct region *region, uint64_t lowest,
                                      uint64_t highest) {
  uintptr_t start = (uintptr_t)region->range.start;
  return start >= lowest && start + region->range.size <= highest;
}

static inline size_t granule_bytes(const struct region *region, uint32_t granules) {
  return (size_t)granules << region->granule_shift;
}

/* Where the bytes at `address`, in a packed region's code or constants, are written. */
static inline uint8_t *region_writable(const struct region *region, uint8_t *address) {
  return region->view ? region->view->bytes + (address - region->parts[GRAFT_CODE]) : address;
}

/* The allocation's code, constants or data, with their padding. */
static inline struct pages allocation_part(const struct allocation *allocation,
                                           graft_protection part) {
  const struct region *region = allocation->region;
  uint32_t span = allocation->spans[part];
  if (region->kind == REGION_DEDICATED)
    return (struct pages){region->parts[part], region->part_sizes[part]};
  if (span == NO_SPAN)
    return (struct pages){0};
  return (struct pages){region->parts[part] + granule_bytes(region, span),
                        granule_bytes(region, pool_span_length(&region->pools[part], span))};
}

static inline struct lock *region_lock(struct memory *memory, const struct region *region) {
  return region->shard ? &region->shard->lock : &memory->lock;
}

static inline struct region *region_pop(struct list *regions) {
  struct list *first = regions->next;
  list_remove(first);
  return CONTAINER_OF(first, struct region, in_memory);
}

/* ---- range.c ---- */

/* Reserves at least `size` bytes of readable and writable zeros, with the unwind table at their
 * start. All but the last `far_size` lie within the bounds. If `memfd` is not NULL and the stub
 * library is in a new memfd, the caller gets that there, and may use all but its first page. */
bool region_open(struct region *region, size_t size, size_t far_size, uint64_t lowest,
                 uint64_t highest, int *memfd, graft_error **error);
void region_close(struct region *region);

/* ---- index.c: call these with no lock held ---- */

/* Lets memory_owner find a region whose range and kind are set. */
bool index_add(struct memory *memory, struct region *region, graft_error **error);
/* Accepts a region that was never added. */
void index_remove(struct memory *memory, const struct region *region);

/* ---- shards.c ---- */

bool shard_init(struct shard *shard, graft_error **error);
void shard_destroy(struct memory *memory, struct shard *shard);

/* Returns the calling thread's shard, with its lock held. */
struct shard *shard_take(struct memory *memory);

/* ---- packed.c ---- */

enum packing {
  PACKED,
  TOO_LARGE, /* for that kind of region; no error is set */
  PACKING_FAILED,
};

enum packing packed_allocate(struct memory *memory, const struct memory_request *request,
                             enum region_kind kind, struct allocation *allocation,
                             graft_error **error);
void packed_add_unwind(const struct allocation *allocation, const struct unwind_entry *entries,
                       uint32_t count);
void packed_free(struct memory *memory, const struct allocation *allocation);
void packed_destroy(struct memory *memory, struct region *region);

/* ---- trim.c ---- */

/* Gives a packed region's free pages back to the system. Call it with the lock held. */
void packed_trim(struct region *region);

/* ---- dedicated.c ---- */

bool dedicated_allocate(struct memory *memory, const struct memory_request *request,
                        struct allocation *allocation, graft_error **error);
void dedicated_free(struct memory *memory, struct region *region);
void dedicated_destroy(struct memory *memory, struct region *region);

/* ---- seal.c ---- */

/* Makes private pages executable and no longer writable. Sets *is_in_memfd if the code had to move
 * there. */
bool seal_private_code(const struct memory *memory, struct pages code, bool *is_in_memfd,
                       graft_error **error);

/* Replaces private pages with an executable, copy-on-write mapping of the same bytes. */
bool seal_in_memfd(struct pages code);

/* ---- views.c: call these with the lock held, once other threads know the region ---- */

/* Backs code and constants with a memfd that has the same content: `file`, which this closes, or a
 * new one if that is -1. Code that is running there notices nothing. Sets memory->lacks_memfd if
 * the process is not allowed to. */
bool view_map(struct memory *memory, struct region *region, int file, graft_error **error);

static inline bool view_is_shared(const struct region *region) {
  return region->view && UNLIKELY(region->forks_seen != fork_count());
}

/* Gives this process a memfd of its own, if a fork left the present one shared. */
bool view_unshare(struct memory *memory, struct region *region, graft_error **error);

/* Ends a link's use of allocation->view. */
bool view_finish(struct memory *memory, struct allocation *allocation, graft_error **error);

/* Accepts NULL. */
void view_release(struct view *view, struct heap *heap);

void view_at_fork(struct region *region, enum fork_moment moment);

#endif
