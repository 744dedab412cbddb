/* Memory for linked code in this process. Safe from any thread.
 *
 * Small modules share packed regions, and a large one has a region to itself; region.h tells how
 * each kind stays free of addresses that are both writable and executable. */
#ifndef GRAFT_RUNTIME_MEMORY_MEMORY_H
#define GRAFT_RUNTIME_MEMORY_MEMORY_H

#include "link/target.h"
#include "os/lock.h"

enum {
  POOL_COUNT = GRAFT_DATA + 1
}; /* code, constants and data */

struct memory {
  struct lock lock;
  struct heap *heap;
  struct list packed;    /* regions, the most recently useful first */
  struct list dedicated; /* regions in use */
  struct list warm;      /* dedicated regions that wait for another module */
  size_t empty_regions;  /* among the packed ones */
  size_t warm_bytes;
  size_t module_bytes;
  bool anonymous_only;
  atomic_bool lacks_memfd;
};

/* One module's share. All zeros is an empty one. */
struct allocation {
  struct region *region;
  uint32_t spans[POOL_COUNT]; /* in a packed region */
  struct view *view;          /* that it is being written through, until it is sealed */
};

struct memory_request {
  struct segment *segments; /* POOL_COUNT of them; gets addresses and working memory */
  uint64_t far_size;        /* see struct layout */
  uint64_t lowest, highest; /* the addresses that the rest must lie within */
  uint32_t fde_count;
  bool is_sparse; /* most of the space before the end of the content is padding or zero fill */
  bool is_alone;  /* no other module is expected, so a packed region would not pay */
  void *owner;    /* for memory_owner */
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

/* Makes the code known to unwinders, until it is freed. `entries` are sorted by function, lie in
 * the allocation, and are no more than were requested. */
void memory_add_unwind(const struct allocation *allocation, const struct unwind_entry *entries,
                       uint32_t count);

/* Overwrites sealed constants. An aligned 8-byte value changes atomically. */
bool memory_patch(struct memory *memory, const struct allocation *allocation, uint64_t address,
                  const void *bytes, size_t size, graft_error **error);

/* In the stub library by which the loader knows the allocation. */
struct library_addresses {
  uint64_t header, dynamic;
};

struct library_addresses memory_library(const struct allocation *allocation);

/* Makes that library's program headers list the code, constants and data, for dl_iterate_phdr.
 * Only for an allocation that is_alone and will never be freed. */
bool memory_show_segments(const struct allocation *allocation, graft_error **error);

void memory_free(struct memory *memory, struct allocation *allocation);

/* The owner of the allocation that holds `address`, or NULL. Call it with memory->lock held: the
 * owner's allocation cannot be freed until that is released. */
void *memory_owner(struct memory *memory, uint64_t address);

#endif
