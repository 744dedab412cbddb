/* Large modules, one to a region. */
#include "runtime/memory/region.h"

enum {
  MOST_WARM_BYTES = 16 << 20, /* freed regions beyond this go back to the system */
  LARGER_THAN_CACHE = 32 << 20,
};

/* The offsets of the parts from a start that is aligned to `alignment`. */
struct plan {
  size_t offsets[POOL_COUNT + 1];
  size_t alignment;
  size_t filled; /* up to the end of the content, if most of that will be written */
  bool wants_huge_pages;
};

static struct plan make_plan(const struct memory *memory, const struct memory_request *request) {
  struct plan plan = {.alignment = page_size()};
  size_t end = unwind_table_size(request->fde_count);
  for (size_t i = 0; i < POOL_COUNT; i++) {
    size_t alignment = max_u64(request->segments[i].alignment, page_size());
    plan.alignment = max_u64(plan.alignment, alignment);
    plan.offsets[i] = align_up(end, alignment);
    end = plan.offsets[i] + request->segments[i].size;
  }
  plan.offsets[POOL_COUNT] = align_up(end, page_size());
  if (!request->is_sparse)
    plan.filled = plan.offsets[GRAFT_DATA] + request->segments[GRAFT_DATA].content_size;
  /* Rounding up to huge pages would take memory that a limit does not count. */
  plan.wants_huge_pages = plan.filled >= huge_page_size() / 2 && !memory->heap->limit;
  return plan;
}

void dedicated_destroy(struct memory *memory, struct region *region) {
  index_remove(memory, region);
  region_close(region);
  heap_refund(memory->heap, region->charged);
  heap_free(memory->heap, region, sizeof *region);
}

static uint8_t *aligned_start(const struct region *region, size_t alignment) {
  return region->range.start +
         (align_up((uintptr_t)region->range.start, alignment) - (uintptr_t)region->range.start);
}

static struct region *take_warm_region(struct memory *memory, const struct memory_request *request,
                                       const struct plan *plan) {
  size_t needed = plan->offsets[POOL_COUNT] + plan->alignment - page_size();
  struct region *found = NULL;
  lock_take(&memory->lock);
  for (struct list *item = memory->warm.next; item != &memory->warm && !found; item = item->next) {
    struct region *region = CONTAINER_OF(item, struct region, in_memory);
    if (needed <= region->range.size && region->charged <= 2 * needed &&
        region_lies_within(region, request->lowest, request->highest))
      found = region;
  }
  if (found) {
    list_remove(&found->in_memory);
    memory->warm_bytes -= found->range.size;
    memory->warm_reuses++;
  }
  lock_release(&memory->lock);
  return found;
}

/* Returns how many bytes it moved to `start`. */
static size_t move_spare_pages(struct spare_pages *spare, uint8_t *start, size_t most) {
  size_t size = spare ? min_u64(spare->size, most) : 0;
  if (!size || !pages_move(spare->start, start, size))
    return 0;
  spare->start += size;
  spare->size -= size;
  return size;
}

/* Content is about to be written all over, and one fault for each small page is the slowest way.
 * But if there are more huge pages than the cache holds, each is best cleared just before its turn.
 */
static void prefault(const struct memory_request *request, uint8_t *start,
                     const struct plan *plan) {
  size_t rounded = align_down(plan->filled + huge_page_size() / 2, huge_page_size());
  size_t filled = align_up(plan->filled, page_size());
  size_t moved =
      move_spare_pages(request->spare_pages, start, plan->wants_huge_pages ? rounded : filled);
  if (moved >= filled)
    return;
  size_t rest = filled - moved;
  bool are_huge = plan->wants_huge_pages && pages_try_huge(start + moved, rounded - moved);
  if (rest < LARGER_THAN_CACHE || !are_huge)
    pages_advise_in_parallel(request->workers, start + moved, rest, PAGES_POPULATE);
}

/* Raises plan->alignment if the region is to have huge pages. */
static struct region *open_region(struct memory *memory, const struct memory_request *request,
                                  struct plan *plan, graft_error **error) {
  size_t size = plan->offsets[POOL_COUNT];
  if (plan->wants_huge_pages) {
    plan->alignment = max_u64(plan->alignment, huge_page_size());
    size = align_up(size, huge_page_size());
  }
  struct region *region = heap_alloc_zeroed(memory->heap, sizeof *region, error);
  if (!region)
    return NULL;
  region->kind = REGION_DEDICATED;
  if (heap_charge(memory->heap, plan->offsets[POOL_COUNT], error)) {
    region->charged = plan->offsets[POOL_COUNT];
    if (region_open(region, size + plan->alignment - page_size(), request->far_size,
                    request->lowest, request->highest, NULL, error) &&
        index_add(memory, region, error))
      return region;
  }
  dedicated_destroy(memory, region);
  return NULL;
}

/* What the region's module takes, which is less than was charged if an earlier one took more. */
static size_t module_bytes(const struct region *region) {
  return region->part_sizes[GRAFT_CODE] + region->part_sizes[GRAFT_CONSTANTS] +
         region->part_sizes[GRAFT_DATA];
}

static void divide(struct region *region, const struct plan *plan) {
  /* Starting where the last module did reuses the pages that are resident. */
  uint8_t *start = region->module_start;
  if (!start || (uintptr_t)start % plan->alignment ||
      plan->offsets[POOL_COUNT] > (size_t)(region->range.start + region->range.size - start))
    start = region->module_start = aligned_start(region, plan->alignment);
  for (size_t i = 0; i < POOL_COUNT; i++) {
    region->parts[i] = start + plan->offsets[i];
    region->part_sizes[i] = plan->offsets[i + 1] - plan->offsets[i];
  }
}

bool dedicated_allocate(struct memory *memory, const struct memory_request *request,
                        struct allocation *allocation, graft_error **error) {
  struct plan plan = make_plan(memory, request);
  struct region *region = take_warm_region(memory, request, &plan);
  bool is_new = !region;
  if (is_new)
    region = open_region(memory, request, &plan, error);
  if (!region)
    return false;
  divide(region, &plan);
  lock_take(&memory->lock);
  region->owner = request->owner;
  memory->dedicated_count++;
  memory->dedicated_bytes += module_bytes(region);
  lock_release(&memory->lock);
  allocation->region = region;

  if (is_new && plan.filled > LARGEST_SMALL_MODULE)
    prefault(request, region->module_start, &plan);
  unwind_table_init(region->table); /* only now, since spare pages may have replaced its page */
  for (size_t i = 0; i < POOL_COUNT; i++) {
    struct segment *segment = &request->segments[i];
    segment->address = (uintptr_t)region->parts[i];
    segment->memory = region->parts[i];
    segment->is_zeroed = is_new;
  }
  return true;
}

/* Under a memory limit nothing is kept, since it could crowd out a link that fits. */
static bool make_reusable(const struct memory *memory, struct region *region) {
  size_t sealed = region->part_sizes[GRAFT_CODE] + region->part_sizes[GRAFT_CONSTANTS];
  return region->range.size <= MOST_WARM_BYTES && !region->is_in_memfd && !memory->heap->limit &&
         pages_protect(region->parts[GRAFT_CODE], sealed, PAGES_READ_WRITE);
}

void dedicated_free(struct memory *memory, struct region *region) {
  struct list evicted;
  list_init(&evicted);
  region->table->count = 0;
  bool stays = make_reusable(memory, region);
  lock_take(&memory->lock);
  region->owner = NULL;
  list_insert_before(stays ? memory->warm.next : &evicted, &region->in_memory);
  memory->dedicated_count--;
  memory->dedicated_bytes -= module_bytes(region);
  memory->warm_bytes += stays ? region->range.size : 0;
  while (memory->warm_bytes > MOST_WARM_BYTES) {
    struct list *oldest = memory->warm.previous;
    memory->warm_bytes -= CONTAINER_OF(oldest, struct region, in_memory)->range.size;
    list_remove(oldest);
    list_insert_before(&evicted, oldest);
  }
  lock_release(&memory->lock);
  while (!list_is_empty(&evicted))
    dedicated_destroy(memory, region_pop(&evicted));
}
