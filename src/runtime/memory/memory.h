/* Memory for linked code in this process. Safe from any thread.
 *
 * Small modules share packed regions, and a large one has a region to itself; region.h describes
 * them. No address is ever both writable and executable. */
#ifndef GRAFT_RUNTIME_MEMORY_MEMORY_H
#define GRAFT_RUNTIME_MEMORY_MEMORY_H

#include "base/arena.h"
#include "base/placement.h"
#include "os/lock.h"

#include <graft/graph.h>

enum {
  POOL_COUNT = GRAFT_DATA + 1
}; /* code, constants and data */

/* Packed regions under a lock of their own. Threads that link at the same time spread over several
 * shards, so that they share neither a lock nor the cache lines of the code that they write. */
struct shard {
  char padding[CACHE_LINE_BYTES];
  struct lock lock;
  struct list regions; /* the most recently useful first */
  size_t empty_regions;
  size_t module_bytes;
  char more_padding[CACHE_LINE_BYTES];
};

enum {
  MOST_SHARDS = 16
};

struct memory {
  struct heap *heap;
  bool anonymous_only;
  atomic_bool lacks_memfd;
  struct shard *_Atomic shards[MOST_SHARDS]; /* all but the first are made on demand */
  struct shard first_shard;

  /* Guards the rest. A shard's lock may be taken inside it. */
  struct lock lock;
  struct region **regions; /* all of them, sorted by address */
  size_t region_count, region_capacity;
  struct list warm; /* empty dedicated regions, kept for reuse */
  size_t warm_bytes;
  size_t dedicated_bytes;
  atomic_size_t dedicated_count; /* of those in use */
  atomic_size_t warm_reuses;     /* how often a module has got a warm one */
  atomic_bool has_large_memfd;   /* such a region exists, is being made, or could not be made */
};

/* One module's memory in a region. All zeros means that it has none. */
struct allocation {
  struct region *region;
  uint32_t spans[POOL_COUNT]; /* in a packed region */
  uint32_t packed_bytes;      /* what the spans add to the shard's module_bytes */
  struct view *view;          /* through which it is written, until it is sealed */
};

struct memory_request {
  struct segment *segments; /* POOL_COUNT of them; gets addresses and working memory */
  uint64_t far_size;        /* this much of the end of the data may lie out of bounds */
  uint64_t lowest, highest; /* the addresses that the rest must lie within */
  uint32_t fde_count;
  bool is_sparse;     /* most of the space before the end of the content is padding or zero fill */
  bool is_alone;      /* no other module is expected, so it gets a dedicated region */
  bool is_contiguous; /* the segments must follow each other, for the shortest displacements */
  void *owner;        /* for memory_owner */
  const struct workers *workers;   /* to fault its pages in; may be NULL */
  struct spare_pages *spare_pages; /* may be NULL; those that are used are taken off its start */
};

bool memory_init(struct memory *memory, struct heap *heap, bool anonymous_only,
                 graft_error **error);
/* Every allocation must have been freed. */
void memory_destroy(struct memory *memory);

/* Fails with GRAFT_ERROR_OUT_OF_REACH if no free address lies within the bounds. Free the
 * allocation even then. */
bool memory_allocate(struct memory *memory, const struct memory_request *request,
                     struct allocation *allocation, graft_error **error);

/* Ends writing through the working memory: code can run and constants are read-only. */
bool memory_seal(struct memory *memory, struct allocation *allocation, graft_error **error);

/* Makes the code known to unwinders, until it is freed. `entries` must point into the allocation,
 * and `count` must not exceed the request's fde_count. This sorts `entries`. A failure is reported
 * in scratch->error. */
bool memory_add_unwind(const struct allocation *allocation, struct unwind_entry *entries,
                       uint32_t count, struct arena *scratch);

/* Overwrites code or constants of a sealed allocation, in this process only. Other threads may be
 * using them: a change within one aligned 8-byte word is atomic, and every thread sees the new code
 * once this returns. A range that is in neither part is a GRAFT_ERROR_USAGE. */
bool memory_patch(struct memory *memory, const struct allocation *allocation, uint64_t address,
                  const void *bytes, size_t size, graft_error **error);

enum {
  MEMORY_HINT_COUNT = 13
};

/* Addresses on the pages that the next small allocation is likely to touch, if it follows this one.
 * They are only for prefetching, and may not be mapped by then. */
void memory_hint_at_next(const struct allocation *allocation, const void *hints[MEMORY_HINT_COUNT]);

/* The ELF header and dynamic section of the stub library that holds the allocation. */
struct library_addresses {
  uint64_t header, dynamic;
};

struct library_addresses memory_library(const struct allocation *allocation);

/* Makes that library's program headers list the code, constants and data, for dl_iterate_phdr.
 * Only for an allocation that is_alone and will never be freed. */
bool memory_show_segments(const struct allocation *allocation, graft_error **error);

void memory_free(struct memory *memory, struct allocation *allocation);

/* Returns the owner of the allocation that holds `address`, or NULL if there is none or `accepts`
 * returns false for it. The allocation cannot be freed while `accepts` runs, and `accepts` must
 * take no lock. */
void *memory_owner(struct memory *memory, uint64_t address, bool (*accepts)(const void *owner));

/* The total size of all the allocations, in bytes. */
size_t memory_module_bytes(struct memory *memory);

#endif
