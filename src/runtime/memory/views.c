/* The memfd behind a packed region's code and constants. */
#include "os/scratch_file.h"
#include "runtime/memory/region.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

void view_release(struct view *view, struct heap *heap) {
  if (!view || --view->users)
    return;
  if (view->bytes)
    munmap(view->bytes, view->size);
  heap_free(heap, view, sizeof *view);
}

static size_t offset_of(const struct region *region, graft_protection part) {
  return (size_t)(region->parts[part] - region->parts[GRAFT_CODE]);
}

/* Leaves free spans out, so that they stay holes. */
static void copy_part(const struct region *region, graft_protection part, uint8_t *to) {
  const struct pool *pool = &region->pools[part];
  for (uint32_t span = 0; span < pool->top; span += pool_span_length(pool, span)) {
    size_t offset = (size_t)span * GRANULE;
    if (pool_is_taken(pool, span))
      memcpy(to + offset, region->parts[part] + offset,
             (size_t)pool_span_length(pool, span) * GRANULE);
  }
}

static bool replace_part(const struct region *region, graft_protection part, int protection,
                         const struct view *view, int file) {
  size_t offset = offset_of(region, part);
  copy_part(region, part, view->bytes + offset);
  return mmap(region->parts[part], region->part_sizes[part], protection, MAP_SHARED | MAP_FIXED,
              file, (off_t)offset) != MAP_FAILED;
}

static bool move_to(const struct region *region, struct view *view, int file) {
  void *bytes = scratch_file_resize(file, view->size)
                    ? mmap(NULL, view->size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                    : MAP_FAILED;
  if (bytes == MAP_FAILED)
    return false;
  view->bytes = bytes;
  return replace_part(region, GRAFT_CODE, PROT_READ | PROT_EXEC, view, file) &&
         replace_part(region, GRAFT_CONSTANTS, PROT_READ, view, file);
}

/* A sandbox may forbid memfd_create or limit its size, and a system may forbid running code from
 * it. Unlike a shortage, none of that will pass. */
static bool is_forbidden(int cause) {
  return cause == ENOSYS || cause == EPERM || cause == EACCES || cause == EFBIG;
}

bool packed_map_views(struct memory *memory, struct region *region, graft_error **error) {
  struct view *view = heap_alloc(memory->heap, sizeof *view, error);
  if (!view)
    return false;
  *view = (struct view){
      .size = region->part_sizes[GRAFT_CODE] + region->part_sizes[GRAFT_CONSTANTS], .users = 1};
  int file = memfd_create("graft", MFD_CLOEXEC);
  bool is_mapped = file >= 0 && move_to(region, view, file);
  if (!is_mapped) {
    if (is_forbidden(errno))
      memory->lacks_memfd = true;
    error_from_errno(error, "cannot make memory for code: %s",
                     file < 0 ? "memfd_create" : "mapping a memfd");
  }
  view_release(is_mapped ? region->view : view, memory->heap);
  if (is_mapped)
    region->view = view;
  if (file >= 0)
    close(file);
  return is_mapped;
}

bool packed_unshare(struct memory *memory, struct region *region, graft_error **error) {
  if (LIKELY(!packed_is_shared(region)))
    return true;
  if (!packed_map_views(memory, region, error))
    return false;
  region->forks_seen = fork_count();
  return true;
}
