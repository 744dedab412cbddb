/* The memfd behind a packed region's code and constants.
 *
 * After a fork both processes map the same memfd, and neither may see the other's changes:
 *
 * - Each copies the region to a new memfd before graft next writes there. A link that is writing at
 *   that moment carries on in the old view, in bytes that the other process has no use for, and
 *   copies them over as it ends.
 * - A host may also write to its code, after an mprotect. So just before a fork the shared mappings
 *   give way to a copy-on-write one. It is made in advance, so that no descriptor stays open. A
 *   region of one page for each pool is simply copied instead, which spares a first link a mapping.
 */
#include "os/code.h"
#include "os/scratch_file.h"
#include "runtime/memory/region.h"

#include <errno.h>

void view_release(struct view *view, struct heap *heap) {
  if (!view || LIKELY(--view->users))
    return;
  if (view->bytes)
    pages_unmap(view->bytes, view->size);
  if (view->private_copy)
    pages_unmap(view->private_copy, view->size);
  heap_free(heap, view, sizeof *view);
}

static size_t offset_of(const struct region *region, graft_protection part) {
  return (size_t)(region->parts[part] - region->parts[GRAFT_CODE]);
}

/* Copies between two mappings of the code and constants. Free spans stay holes. */
static void copy_spans_in_use(const struct region *region, uint8_t *to, const uint8_t *from) {
  for (size_t part = GRAFT_CODE; part <= GRAFT_CONSTANTS; part++) {
    const struct pool *pool = &region->pools[part];
    for (uint32_t span = 0; span < pool->top; span += pool_span_length(pool, span)) {
      size_t offset = offset_of(region, part) + granule_bytes(region, span);
      if (pool_is_taken(pool, span))
        memcpy(to + offset, from + offset, granule_bytes(region, pool_span_length(pool, span)));
    }
  }
}

static bool map_part(const struct region *region, graft_protection part, int file, size_t start) {
  return pages_map_file(region->parts[part], region->part_sizes[part],
                        part == GRAFT_CODE ? PAGES_READ_EXECUTE : PAGES_READ, file,
                        start + offset_of(region, part), true);
}

static bool has_one_page_pools(const struct region *region) {
  return region->part_sizes[GRAFT_CODE] == page_size();
}

/* A first link is about to write to both pages. Once the file has them, one read maps both, which
 * is faster than a fault that allocates each. */
static bool open_smallest_view(struct view *view, int file, size_t start) {
  if (!scratch_file_allocate(file, start, start + view->size))
    return false;
  view->bytes = pages_map_file(NULL, view->size, PAGES_READ_WRITE, file, start, true);
  if (view->bytes)
    touch_bytes((struct bytes){view->bytes, 1}, 1);
  return view->bytes != NULL;
}

static bool open_view(struct view *view, int file, size_t start) {
  if (!scratch_file_resize(file, start + view->size))
    return false;
  view->bytes = pages_map_file(NULL, view->size, PAGES_READ_WRITE, file, start, true);
  if (view->bytes)
    view->private_copy = pages_map_file(NULL, view->size, PAGES_READ_EXECUTE, file, start, false);
  return view->private_copy != NULL;
}

static bool move_to_file(const struct region *region, struct view *view, int file) {
  size_t start = page_size(); /* after the stub library, if this is its file */
  if (has_one_page_pools(region) ? !open_smallest_view(view, file, start)
                                 : !open_view(view, file, start))
    return false;
  copy_spans_in_use(region, view->bytes, region->parts[GRAFT_CODE]);
  /* Other threads may run the copy as soon as it is in place. */
  return code_publish(view->bytes, granule_bytes(region, region->pools[GRAFT_CODE].top), NULL) &&
         map_part(region, GRAFT_CODE, file, start) &&
         map_part(region, GRAFT_CONSTANTS, file, start);
}

/* A sandbox may forbid memfd_create or limit its size, and a system may forbid running code from
 * it. Unlike a shortage, that is for good. But a limit that is too low for large modules may still
 * be enough for small ones. */
static bool fail(struct memory *memory, const struct region *region, const char *step,
                 graft_error **error) {
  if (errno == ENOSYS || errno == EPERM || errno == EACCES ||
      (errno == EFBIG && kind_is_small(region->kind)))
    memory->lacks_memfd = true;
  return error_from_errno(error, "cannot make memory for code: %s", step);
}

static bool map_view(struct memory *memory, struct region *region, int file, graft_error **error) {
  struct view *view = heap_alloc(memory->heap, sizeof *view, error);
  if (!view)
    return false;
  *view = (struct view){
      .size = region->part_sizes[GRAFT_CODE] + region->part_sizes[GRAFT_CONSTANTS], .users = 1};
  bool is_mapped =
      move_to_file(region, view, file) || fail(memory, region, "mapping a memfd", error);
  view_release(is_mapped ? region->view : view, memory->heap);
  if (is_mapped)
    region->view = view;
  return is_mapped;
}

bool view_map(struct memory *memory, struct region *region, int file, graft_error **error) {
  if (file < 0)
    file = scratch_file_create("graft");
  if (file < 0)
    return fail(memory, region, "memfd_create", error);
  bool is_mapped = map_view(memory, region, file, error);
  scratch_file_close(file);
  return is_mapped;
}

bool view_unshare(struct memory *memory, struct region *region, graft_error **error) {
  if (LIKELY(!view_is_shared(region)))
    return true;
  if (!view_map(memory, region, -1, error))
    return false;
  region->forks_seen = fork_count();
  return true;
}

/* The process has forked since the link began to write. */
__attribute__((noinline)) static bool copy_from_old_view(struct memory *memory,
                                                         const struct allocation *allocation,
                                                         graft_error **error) {
  struct region *region = allocation->region;
  if (!view_unshare(memory, region, error))
    return false;
  for (size_t i = GRAFT_CODE; i <= GRAFT_CONSTANTS; i++) {
    struct pages span = allocation_part(allocation, i);
    if (span.size)
      memcpy(region_writable(region, span.start),
             allocation->view->bytes + (span.start - region->parts[GRAFT_CODE]), span.size);
  }
  return true;
}

bool view_finish(struct memory *memory, struct allocation *allocation, graft_error **error) {
  const struct region *region = allocation->region;
  bool is_current = LIKELY(allocation->view == region->view) && !view_is_shared(region);
  bool is_finished = LIKELY(is_current) || copy_from_old_view(memory, allocation, error);
  view_release(allocation->view, memory->heap);
  allocation->view = NULL;
  return is_finished;
}

/* NULL on failure. */
static uint8_t *copy_from(const struct region *region, const uint8_t *mapping) {
  uint8_t *copy = pages_map(region->view->size);
  if (copy)
    copy_spans_in_use(region, copy, mapping);
  return copy;
}

/* A pass has forked, and the child may go on with the link, which the parent is writing too. */
static void detach_view(const struct region *region) {
  const struct view *view = region->view;
  uint8_t *copy = copy_from(region, view->bytes);
  if (copy && !pages_move(copy, view->bytes, view->size))
    pages_unmap(copy, view->size);
}

/* NULL on failure. */
static uint8_t *copy_to_run(const struct region *region) {
  size_t size = region->view->size;
  uint8_t *copy = copy_from(region, region->parts[GRAFT_CODE]);
  if (!copy)
    return NULL;
  if ((pages_protect(copy, size, PAGES_READ_EXECUTE) ||
       seal_in_memfd((struct pages){copy, size})) &&
      code_publish(copy, size, NULL))
    return copy;
  pages_unmap(copy, size);
  return NULL;
}

void view_at_fork(struct region *region, enum fork_moment moment) {
  struct view *view = region->view;
  if (moment == FORK_IN_CHILD) {
    if (view->users > 1)
      detach_view(region);
    return;
  }
  if (has_one_page_pools(region) && !view->is_replaced && !view->private_copy)
    view->private_copy = copy_to_run(region);
  if (view->private_copy && pages_move(view->private_copy, region->parts[GRAFT_CODE], view->size)) {
    view->private_copy = NULL;
    view->is_replaced = true;
    pages_protect(region->parts[GRAFT_CONSTANTS], region->part_sizes[GRAFT_CONSTANTS], PAGES_READ);
  }
}
