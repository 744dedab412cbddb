/* Small modules, many to a region. */
#include "runtime/memory/region.h"

#include <sys/mman.h>

enum {
  ENTRIES_PER_GRANULE = 2,
  UNWIND_STEP = GRANULE / ENTRIES_PER_GRANULE,
  SMALLEST_POOL = 1 << 20,
  LARGEST_POOL = 16 << 20,
  FORGET_STEP = 512 << 10,
  MOST_IDLE_BYTES = 2 << 20, /* in a region; then its free pages go back to the system */
  SHORTEST_TRIMMED = 32 << 10,
  MOST_EMPTY_REGIONS = 3, /* one for each place that modules may have to be near */
};

static const size_t region_bytes = sizeof(struct region) + POOL_COUNT * sizeof(struct pool);

/* The span must have an unwind entry for each function and one for what precedes them, and room to
 * align the segment in. */
static uint64_t span_bytes(const struct memory_request *request, graft_protection part,
                           bool is_private) {
  const struct segment *segment = &request->segments[part];
  uint64_t bytes = segment->size;
  if (part == GRAFT_CODE)
    bytes = max_u64(bytes, ((uint64_t)request->fde_count + 1) * UNWIND_STEP);
  uint64_t unit = is_private && part != GRAFT_DATA ? PAGE_BYTES : GRANULE;
  return align_up(bytes, unit) + (segment->alignment > unit ? segment->alignment : 0);
}

bool packed_can_hold(const struct memory_request *request, bool is_private) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < POOL_COUNT; i++)
    bytes += span_bytes(request, i, is_private);
  return bytes <= LARGEST_PACKED;
}

static bool open_packed(struct region *region, size_t pool_bytes,
                        const struct memory_request *request, graft_error **error) {
  size_t granules = pool_bytes / GRANULE;
  size_t table_bytes = align_up(unwind_table_size(granules * ENTRIES_PER_GRANULE), PAGE_BYTES);
  size_t tag_bytes = POOL_COUNT * granules * sizeof(struct span_tag);
  if (!region_open(region, table_bytes + tag_bytes + POOL_COUNT * pool_bytes, 0, request->lowest,
                   request->highest, error))
    return false;
  /* One small module must not make a whole huge page resident. */
  madvise(region->start, region->size, MADV_NOHUGEPAGE);
  unwind_table_init(region->table);
  struct span_tag *tags = (struct span_tag *)(void *)(region->start + table_bytes);
  region->parts[GRAFT_DATA] = region->start + table_bytes + tag_bytes;
  region->parts[GRAFT_CODE] = region->parts[GRAFT_DATA] + pool_bytes;
  region->parts[GRAFT_CONSTANTS] = region->parts[GRAFT_CODE] + pool_bytes;
  for (size_t i = 0; i < POOL_COUNT; i++) {
    region->part_sizes[i] = pool_bytes;
    region->pools[i] = (struct pool){.tags = tags + i * granules, .capacity = (uint32_t)granules};
  }
  return true;
}

void packed_destroy(struct memory *memory, struct region *region) {
  view_release(region->view, memory->heap);
  region_close(region);
  heap_free(memory->heap, region, region_bytes);
}

/* Called with the lock held, which it lets go of while it calls the dynamic loader. */
static struct region *add_region(struct memory *memory, const struct memory_request *request,
                                 bool is_private, graft_error **error) {
  size_t pool_bytes = SMALLEST_POOL;
  while (pool_bytes < LARGEST_POOL && pool_bytes < memory->module_bytes)
    pool_bytes *= 2;
  uint64_t forks_seen = fork_count();
  lock_release(&memory->lock);
  struct region *region = heap_alloc_zeroed(memory->heap, region_bytes, error);
  if (region && !(open_packed(region, pool_bytes, request, error) &&
                  (is_private || packed_map_views(memory, region, error)))) {
    packed_destroy(memory, region);
    region = NULL;
  }
  lock_take(&memory->lock);
  if (region) {
    region->forks_seen = forks_seen;
    memory->empty_regions++;
    list_insert_before(memory->packed.next, &region->in_memory);
  }
  return region;
}

static size_t give_back_spans(struct region *region, const uint32_t spans[POOL_COUNT],
                              size_t count) {
  size_t bytes = 0;
  for (size_t i = 0; i < count; i++) {
    if (spans[i] == NO_SPAN)
      continue;
    bytes += (size_t)pool_span_length(&region->pools[i], spans[i]) * GRANULE;
    pool_give_back(&region->pools[i], spans[i]);
  }
  return bytes;
}

static bool take_spans(struct region *region, const struct memory_request *request,
                       const uint32_t lengths[POOL_COUNT], uint32_t spans[POOL_COUNT]) {
  if (!region_lies_within(region, request->lowest, request->highest))
    return false;
  for (size_t i = 0; i < POOL_COUNT; i++) {
    spans[i] = lengths[i] ? pool_take(&region->pools[i], lengths[i], request->owner) : NO_SPAN;
    if (lengths[i] && spans[i] == NO_SPAN) {
      give_back_spans(region, spans, i);
      return false;
    }
  }
  return true;
}

static struct region *find_room(struct memory *memory, const struct memory_request *request,
                                bool is_private, const uint32_t lengths[POOL_COUNT],
                                uint32_t spans[POOL_COUNT], graft_error **error) {
  for (struct list *item = memory->packed.next; item != &memory->packed; item = item->next) {
    struct region *region = CONTAINER_OF(item, struct region, in_memory);
    if (is_private != !region->view || !take_spans(region, request, lengths, spans))
      continue;
    if (item != memory->packed.next) {
      list_remove(item);
      list_insert_before(memory->packed.next, item);
    }
    return region;
  }
  struct region *region = add_region(memory, request, is_private, error);
  return region && take_spans(region, request, lengths, spans) ? region : NULL;
}

static void blank_entries(struct region *region, uint32_t first_granule, uint32_t end_granule) {
  unwind_table_blank(
      region->table, first_granule * ENTRIES_PER_GRANULE, end_granule * ENTRIES_PER_GRANULE,
      (uintptr_t)region->parts[GRAFT_CODE] + (size_t)first_granule * GRANULE, UNWIND_STEP);
}

/* Does what is needed when a pool reaches granules that were never used. */
static void note_growth(struct region *region, graft_protection part) {
  uint32_t before = region->used_granules[part];
  uint32_t now = region->used_granules[part] = region->pools[part].top;
  if (part == GRAFT_CODE) {
    blank_entries(region, before, now);
    region->table->count = now * ENTRIES_PER_GRANULE;
  }
  /* Pages that were written long ago would count twice as resident, once for each view. */
  size_t behind = align_down((size_t)now * GRANULE, FORGET_STEP);
  if (part != GRAFT_DATA && region->view && behind > (size_t)before * GRANULE)
    madvise(region_writable(region, region->parts[part]), behind, MADV_DONTNEED);
}

static void describe_spans(struct region *region, const uint32_t spans[POOL_COUNT],
                           struct segment *segments) {
  for (size_t i = 0; i < POOL_COUNT; i++) {
    size_t part = spans[i] == NO_SPAN ? GRAFT_CODE : i;
    uint8_t *start = region->parts[part] + (size_t)spans[part] * GRANULE;
    start += align_up((uintptr_t)start, max_u64(segments[i].alignment, 1)) - (uintptr_t)start;
    segments[i].address = (uintptr_t)start;
    segments[i].memory = part == GRAFT_DATA ? start : region_writable(region, start);
    if (region->pools[i].top > region->used_granules[i])
      note_growth(region, i);
  }
}

static struct pages pages_of(const struct allocation *allocation, graft_protection part) {
  const struct region *region = allocation->region;
  uint32_t span = allocation->spans[part];
  if (span == NO_SPAN)
    return (struct pages){0};
  return (struct pages){region->parts[part] + (size_t)span * GRANULE,
                        (size_t)pool_span_length(&region->pools[part], span) * GRANULE};
}

/* Free pages stay sealed until now, so that they share a mapping with their neighbours. */
static bool open_private(const struct allocation *allocation, graft_error **error) {
  struct pages code = pages_of(allocation, GRAFT_CODE);
  struct pages constants = pages_of(allocation, GRAFT_CONSTANTS);
  return (pages_protect(code.start, code.size, PAGES_READ_WRITE) &&
          pages_protect(constants.start, constants.size, PAGES_READ_WRITE)) ||
         error_from_errno(error, "cannot make memory for code: mprotect");
}

bool packed_allocate(struct memory *memory, const struct memory_request *request, bool is_private,
                     struct allocation *allocation, graft_error **error) {
  uint32_t lengths[POOL_COUNT];
  size_t bytes = 0;
  for (size_t i = 0; i < POOL_COUNT; i++) {
    lengths[i] = (uint32_t)(span_bytes(request, i, is_private) / GRANULE);
    bytes += (size_t)lengths[i] * GRANULE;
  }
  if (!heap_charge(memory->heap, bytes, error))
    return false;
  lock_take(&memory->lock);
  struct region *region = find_room(memory, request, is_private, lengths, allocation->spans, error);
  if (region && !packed_unshare(memory, region, error)) {
    give_back_spans(region, allocation->spans, POOL_COUNT);
    region = NULL;
  }
  if (region) {
    describe_spans(region, allocation->spans, request->segments);
    memory->empty_regions -= region->module_count++ == 0;
    region->idle_bytes -= min_u64(region->idle_bytes, bytes);
    allocation->view = region->view;
    if (region->view)
      region->view->users++;
    memory->module_bytes += bytes;
  }
  lock_release(&memory->lock);
  if (!region)
    heap_refund(memory->heap, bytes);
  allocation->region = region;
  return region && (!is_private || open_private(allocation, error));
}

/* The process has forked since the link began to write. */
static bool carry_over(struct memory *memory, const struct allocation *allocation,
                       graft_error **error) {
  struct region *region = allocation->region;
  if (!packed_unshare(memory, region, error))
    return false;
  for (size_t i = GRAFT_CODE; i <= GRAFT_CONSTANTS; i++) {
    struct pages span = pages_of(allocation, i);
    if (span.size)
      memcpy(region_writable(region, span.start),
             allocation->view->bytes + (span.start - region->parts[GRAFT_CODE]), span.size);
  }
  return true;
}

bool packed_seal(struct memory *memory, struct allocation *allocation, graft_error **error) {
  if (!allocation->view)
    return pages_seal(memory, pages_of(allocation, GRAFT_CODE),
                      pages_of(allocation, GRAFT_CONSTANTS), &(bool){false}, error);
  lock_take(&memory->lock);
  const struct region *region = allocation->region;
  bool is_sealed = (allocation->view == region->view && !packed_is_shared(region)) ||
                   carry_over(memory, allocation, error);
  view_release(allocation->view, memory->heap);
  allocation->view = NULL;
  lock_release(&memory->lock);
  return is_sealed;
}

void packed_add_unwind(const struct allocation *allocation, const struct unwind_entry *entries,
                       uint32_t count) {
  const struct region *region = allocation->region;
  uint32_t span = allocation->spans[GRAFT_CODE];
  uint32_t end = span + pool_span_length(&region->pools[GRAFT_CODE], span);
  /* The span's first entry stays blank, unless a function starts there. Otherwise a search for code
   * that has no record would end at a neighbour's, which may be going away. */
  uint32_t first = span * ENTRIES_PER_GRANULE;
  first += entries[0].function != (uintptr_t)region->parts[GRAFT_CODE] + (size_t)span * GRANULE;
  unwind_table_fill(region->table, first, end * ENTRIES_PER_GRANULE, entries, count);
}

static void discard_pages(void *start, void *end, int advice) {
  uintptr_t first = align_up((uintptr_t)start, PAGE_BYTES);
  uintptr_t last = align_down((uintptr_t)end, PAGE_BYTES);
  if (first < last)
    madvise((void *)first, last - first, advice);
}

struct trimming {
  const struct region *region;
  graft_protection part;
};

static void trim_span(void *context, uint32_t first, uint32_t end) {
  const struct trimming *trimming = context;
  const struct region *region = trimming->region;
  uint8_t *start = region->parts[trimming->part] + (size_t)first * GRANULE;
  size_t size = (size_t)(end - first) * GRANULE;
  struct span_tag *tags = region->pools[trimming->part].tags;
  discard_pages(&tags[first + 1], &tags[end - 1], MADV_DONTNEED);
  if (trimming->part == GRAFT_DATA || !region->view) {
    discard_pages(start, start + size, MADV_DONTNEED);
  } else if (!packed_is_shared(region)) { /* or the other process may still run what was here */
    start = region_writable(region, start);
    discard_pages(start, start + size, MADV_REMOVE);
  }
}

/* Gives the region's free pages back to the system. */
static void trim(struct region *region) {
  for (size_t i = 0; i < POOL_COUNT; i++) {
    struct trimming trimming = {region, i};
    pool_visit_free(&region->pools[i], SHORTEST_TRIMMED / GRANULE, trim_span, &trimming);
    if (region->pools[i].top < region->used_granules[i])
      trim_span(&trimming, region->pools[i].top, region->used_granules[i]);
  }
  region->idle_bytes = 0;
}

/* A few empty regions stay, so that loading and unloading in turn makes no system calls. Not those
 * with a long unwind table, which trimming cannot shorten. */
static bool keep_empty(struct memory *memory, const struct region *region) {
  bool stays = memory->empty_regions < MOST_EMPTY_REGIONS &&
               region->used_granules[GRAFT_CODE] <= MOST_IDLE_BYTES / GRANULE;
  memory->empty_regions += stays;
  return stays;
}

void packed_free(struct memory *memory, const struct allocation *allocation) {
  struct region *region = allocation->region;
  uint32_t span = allocation->spans[GRAFT_CODE];
  lock_take(&memory->lock);
  blank_entries(region, span, span + pool_span_length(&region->pools[GRAFT_CODE], span));
  size_t bytes = give_back_spans(region, allocation->spans, POOL_COUNT);
  memory->module_bytes -= bytes;
  view_release(allocation->view, memory->heap);
  region->idle_bytes += bytes;
  bool stays = --region->module_count || keep_empty(memory, region);
  if (!stays)
    list_remove(&region->in_memory);
  else if (region->idle_bytes > MOST_IDLE_BYTES)
    trim(region);
  lock_release(&memory->lock);
  heap_refund(memory->heap, bytes);
  if (!stays)
    packed_destroy(memory, region);
}
