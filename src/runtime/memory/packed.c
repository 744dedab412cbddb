/* Many modules in one region. */
#include "runtime/memory/region.h"

enum {
  VIEW_RELEASE_STEP = 512 << 10,
  MOST_EMPTY_REGIONS = 3, /* one for each place that modules may have to be near */
};

/* The dimensions of one kind of region. */
struct geometry {
  uint8_t granule_shift; /* zero stands for a page */
  uint8_t entry_shift;   /* each 1 << entry_shift bytes of code own an unwind entry */
  uint32_t largest_module;
  uint32_t smallest_pool, largest_pool;
  uint32_t most_idle_bytes; /* beyond which its free pages go back to the system */
};

static const struct geometry *geometry_of(enum region_kind kind) {
  static const struct geometry small = {
      6, 5, LARGEST_SMALL_MODULE, LARGEST_SMALL_MODULE, 16 << 20, 2 << 20};
  static const struct geometry large = {0, 7, LARGEST_PACKED_MODULE, 32 << 20, 256 << 20, 16 << 20};
  static const struct geometry replaced = {0, 8, 8 << 20, 8 << 20, 8 << 20, 8 << 20};
  if (LIKELY(kind_is_small(kind)))
    return &small;
  return kind == REGION_LARGE_MEMFD ? &replaced : &large;
}

static unsigned granule_shift_of(const struct geometry *geometry) {
  return geometry->granule_shift ? geometry->granule_shift : (unsigned)__builtin_ctzl(page_size());
}

static const size_t region_bytes = sizeof(struct region) + POOL_COUNT * sizeof(struct pool);

/* What one module needs of a region. */
struct need {
  enum region_kind kind;
  uint32_t lengths[POOL_COUNT]; /* in granules */
  size_t bytes;                 /* that count as the module's memory */
};

/* ---- Regions ---- */

static bool open_packed(struct memory *memory, struct region *region, enum region_kind kind,
                        size_t pool_bytes, const struct memory_request *request,
                        graft_error **error) {
  const struct geometry *geometry = geometry_of(kind);
  region->kind = kind;
  region->granule_shift = (uint8_t)granule_shift_of(geometry);
  region->entries_shift = region->granule_shift - geometry->entry_shift;
  size_t granules = pool_bytes >> region->granule_shift;
  size_t table_bytes =
      align_up(unwind_table_size(granules << region->entries_shift), sizeof(struct span_tag));
  size_t before_pools =
      align_up(table_bytes + POOL_COUNT * granules * sizeof(struct span_tag), page_size());
  /* Sharing the stub library's memfd saves making one. But the library keeps all of that file in
   * memory after a fork has moved the code to another, so only the smallest region does it. */
  int memfd = -1;
  if (!region_open(region, before_pools + POOL_COUNT * pool_bytes, 0, request->lowest,
                   request->highest, pool_bytes == page_size() ? &memfd : NULL, error))
    return false;
  /* One small module must not make a whole huge page resident. */
  if (region->range.size >= huge_page_size())
    pages_advise(region->range.start, region->range.size, PAGES_AVOID_HUGE);
  unwind_table_init(region->table);
  struct span_tag *tags = (struct span_tag *)(void *)(region->range.start + table_bytes);
  region->parts[GRAFT_DATA] = region->range.start + before_pools;
  region->parts[GRAFT_CODE] = region->parts[GRAFT_DATA] + pool_bytes;
  region->parts[GRAFT_CONSTANTS] = region->parts[GRAFT_CODE] + pool_bytes;
  for (size_t i = 0; i < POOL_COUNT; i++) {
    region->part_sizes[i] = pool_bytes;
    region->pools[i] = (struct pool){.tags = tags + i * granules, .capacity = (uint32_t)granules};
  }
  return !kind_has_view(kind) || view_map(memory, region, memfd, error);
}

void packed_destroy(struct memory *memory, struct region *region) {
  index_remove(memory, region);
  view_release(region->view, memory->heap);
  region_close(region);
  heap_free(memory->heap, region, region_bytes);
}

/* A first link spends most of its time on page faults and new mappings. So if its module allows,
 * a session starts with pools of one page, whose tags share a page with the unwind table. Any other
 * first region is its kind's smallest. Later ones grow fast, so that there are few. */
static size_t choose_pool_bytes(const struct memory *memory, const struct shard *shard,
                                const struct need *need) {
  enum {
    SMALLEST_LATER_POOL = 1 << 20
  };
  const struct geometry *geometry = geometry_of(need->kind);
  if (shard == &memory->first_shard && list_is_empty(&shard->regions) &&
      need->bytes <= page_size() && need->kind == REGION_SMALL_MEMFD)
    return page_size();
  size_t pool_bytes = geometry->smallest_pool;
  size_t wanted =
      list_is_empty(&shard->regions) ? 0 : max_u64(4 * shard->module_bytes, SMALLEST_LATER_POOL);
  while (pool_bytes < geometry->largest_pool && pool_bytes < wanted)
    pool_bytes *= 2;
  return pool_bytes;
}

/* Called with the lock held, which it lets go of while it calls the dynamic loader. */
__attribute__((noinline)) static struct region *
add_region(struct memory *memory, struct shard *shard, const struct memory_request *request,
           const struct need *need, graft_error **error) {
  size_t pool_bytes = choose_pool_bytes(memory, shard, need);
  uint64_t forks_seen = fork_count();
  lock_release(&shard->lock);
  struct region *region = heap_alloc_zeroed(memory->heap, region_bytes, error);
  if (region)
    region->shard = shard;
  if (region && !(open_packed(memory, region, need->kind, pool_bytes, request, error) &&
                  index_add(memory, region, error))) {
    packed_destroy(memory, region);
    region = NULL;
  }
  lock_take(&shard->lock);
  if (region) {
    region->forks_seen = forks_seen;
    shard->empty_regions++;
    list_insert_before(shard->regions.next, &region->in_memory);
  }
  return region;
}

/* ---- Spans ---- */

/* A span has room to align its segment in. The code's also owns an unwind entry for each function
 * and one for what precedes them, and so may be longer than the code. */
static bool measure(const struct memory_request *request, struct need *need) {
  const struct geometry *geometry = geometry_of(need->kind);
  unsigned shift = granule_shift_of(geometry);
  uint64_t granule = (uint64_t)1 << shift;
  uint64_t protected_unit = need->kind == REGION_SMALL_MEMFD ? granule : page_size();
  uint64_t total = 0;
  for (size_t i = 0; i < POOL_COUNT; i++) {
    const struct segment *segment = &request->segments[i];
    uint64_t unit = i == GRAFT_DATA ? granule : protected_unit;
    uint64_t bytes = segment->size;
    if (i == GRAFT_CODE)
      bytes = max_u64(bytes, ((uint64_t)request->fde_count + 1) << geometry->entry_shift);
    bytes = align_up(bytes, unit) + (segment->alignment > unit ? segment->alignment : 0);
    total += bytes;
    need->lengths[i] = (uint32_t)(bytes >> shift);
    /* The pages that a large module never touches take no memory. */
    need->bytes += LIKELY(kind_is_small(need->kind)) ? bytes : align_up(segment->size, unit);
  }
  return total <= geometry->largest_module;
}

static void give_back_spans(struct region *region, const uint32_t spans[POOL_COUNT], size_t count) {
  for (size_t i = 0; i < count; i++)
    if (spans[i] != NO_SPAN)
      pool_give_back(&region->pools[i], spans[i]);
}

static bool take_spans(struct region *region, const struct memory_request *request,
                       const struct need *need, uint32_t spans[POOL_COUNT]) {
  if (!region_lies_within(region, request->lowest, request->highest))
    return false;
  for (size_t i = 0; i < POOL_COUNT; i++) {
    uint32_t length = need->lengths[i];
    spans[i] = length ? pool_take(&region->pools[i], length, request->owner) : NO_SPAN;
    if (length && UNLIKELY(spans[i] == NO_SPAN)) {
      give_back_spans(region, spans, i);
      return false;
    }
  }
  return true;
}

static struct region *find_room(struct memory *memory, struct shard *shard,
                                const struct memory_request *request, const struct need *need,
                                uint32_t spans[POOL_COUNT], graft_error **error) {
  for (struct list *item = shard->regions.next; item != &shard->regions; item = item->next) {
    struct region *region = CONTAINER_OF(item, struct region, in_memory);
    if (UNLIKELY(region->kind != need->kind) || !take_spans(region, request, need, spans))
      continue;
    if (UNLIKELY(item != shard->regions.next)) {
      list_remove(item);
      list_insert_before(shard->regions.next, item);
    }
    return region;
  }
  if (need->kind == REGION_LARGE_MEMFD && atomic_exchange(&memory->has_large_memfd, true))
    return NULL;
  struct region *region = add_region(memory, shard, request, need, error);
  return region && take_spans(region, request, need, spans) ? region : NULL;
}

static void blank_entries(struct region *region, uint32_t first_granule, uint32_t end_granule) {
  unwind_table_blank(region->table, first_granule << region->entries_shift,
                     end_granule << region->entries_shift,
                     (uintptr_t)region->parts[GRAFT_CODE] + granule_bytes(region, first_granule),
                     1U << (region->granule_shift - region->entries_shift));
}

/* Does what is needed when a pool reaches granules that were never used. */
__attribute__((noinline)) static void note_growth(struct region *region, graft_protection part) {
  uint32_t before = region->used_granules[part];
  uint32_t now = region->used_granules[part] = region->pools[part].top;
  if (part == GRAFT_CODE) {
    blank_entries(region, before, now);
    region->table->count = now << region->entries_shift;
  }
  /* A page counts as resident once for each mapping, so the view drops those that it has passed. */
  size_t behind = align_down(granule_bytes(region, now), VIEW_RELEASE_STEP);
  if (part != GRAFT_DATA && region->view && behind > granule_bytes(region, before))
    pages_advise(region_writable(region, region->parts[part]), behind, PAGES_DISCARD);
}

static void describe_spans(struct region *region, const uint32_t spans[POOL_COUNT],
                           struct segment *segments) {
  for (size_t i = 0; i < POOL_COUNT; i++) {
    size_t part = spans[i] == NO_SPAN ? GRAFT_CODE : i;
    uint8_t *start = region->parts[part] + granule_bytes(region, spans[part]);
    start += align_up((uintptr_t)start, max_u64(segments[i].alignment, 1)) - (uintptr_t)start;
    segments[i].address = (uintptr_t)start;
    segments[i].memory = part == GRAFT_DATA ? start : region_writable(region, start);
    if (region->pools[i].top > region->used_granules[i])
      note_growth(region, i);
  }
}

/* Free pages stay sealed until now, so that they share a mapping with their neighbours. */
__attribute__((noinline)) static bool open_private(const struct allocation *allocation,
                                                   struct segment *segments, graft_error **error) {
  for (size_t i = GRAFT_CODE; i <= GRAFT_CONSTANTS; i++) {
    struct pages pages = allocation_part(allocation, i);
    if (!pages_protect(pages.start, pages.size, PAGES_READ_WRITE))
      return error_from_errno(error, "cannot make memory for code: mprotect");
  }
  if (allocation->region->kind == REGION_LARGE_PRIVATE) {
    segments[GRAFT_DATA].is_zeroed = true; /* packed_free sees to that */
    for (size_t i = 0; i < POOL_COUNT; i++)
      pages_advise(segments[i].memory, segments[i].content_size, PAGES_POPULATE);
  }
  return true;
}

enum packing packed_allocate(struct memory *memory, const struct memory_request *request,
                             enum region_kind kind, struct allocation *allocation,
                             graft_error **error) {
  struct need need = {.kind = kind};
  if (UNLIKELY(!measure(request, &need)))
    return TOO_LARGE;
  if (!heap_charge(memory->heap, need.bytes, error))
    return PACKING_FAILED;
  struct shard *shard = shard_take(memory);
  struct region *region = find_room(memory, shard, request, &need, allocation->spans, error);
  if (region && !view_unshare(memory, region, error)) {
    give_back_spans(region, allocation->spans, POOL_COUNT);
    region = NULL;
  }
  if (region) {
    describe_spans(region, allocation->spans, request->segments);
    shard->empty_regions -= region->module_count++ == 0;
    region->idle_bytes -= min_u64(region->idle_bytes, need.bytes);
    allocation->view = region->view;
    if (region->view)
      region->view->users++;
    shard->module_bytes += need.bytes;
  }
  lock_release(&shard->lock);
  if (!region) {
    heap_refund(memory->heap, need.bytes);
    return PACKING_FAILED;
  }
  allocation->region = region;
  allocation->packed_bytes = (uint32_t)need.bytes;
  return LIKELY(kind_has_view(kind)) || open_private(allocation, request->segments, error)
             ? PACKED
             : PACKING_FAILED;
}

void packed_add_unwind(const struct allocation *allocation, const struct unwind_entry *entries,
                       uint32_t count) {
  const struct region *region = allocation->region;
  uint32_t span = allocation->spans[GRAFT_CODE];
  uint32_t end = span + pool_span_length(&region->pools[GRAFT_CODE], span);
  /* The span's first entry stays blank, unless a function starts there. Otherwise a search for code
   * that has no record would end at a neighbour's, which may be going away. */
  uint32_t first = span << region->entries_shift;
  first +=
      entries[0].function != (uintptr_t)region->parts[GRAFT_CODE] + granule_bytes(region, span);
  unwind_table_fill(region->table, first, end << region->entries_shift, entries, count);
}

void memory_hint_at_next(const struct allocation *allocation,
                         const void *hints[MEMORY_HINT_COUNT]) {
  const struct region *region = allocation->region;
  if (!region || region->kind == REGION_DEDICATED)
    return;
  lock_take(&region->shard->lock);
  *hints++ = region;
  *hints++ = &region->shard;
  *hints++ = region->parts[GRAFT_CODE] + granule_bytes(region, allocation->spans[GRAFT_CODE]);
  *hints++ = &region->table->entries[allocation->spans[GRAFT_CODE] << region->entries_shift];
  for (size_t i = 0; i < POOL_COUNT; i++) {
    uint32_t span = allocation->spans[i];
    if (span == NO_SPAN)
      continue;
    uint8_t *start = region->parts[i] + granule_bytes(region, span);
    *hints++ = &region->pools[i];
    *hints++ = &region->pools[i].tags[span];
    *hints++ = i == GRAFT_DATA ? start : region_writable(region, start);
  }
  lock_release(&region->shard->lock);
}

/* ---- Freeing ---- */

/* A few empty regions stay, so that loading and unloading in turn makes no system calls. Not those
 * with a long unwind table, which trimming cannot shorten. */
static bool keep_empty(struct shard *shard, const struct region *region) {
  bool stays = shard->empty_regions < MOST_EMPTY_REGIONS &&
               granule_bytes(region, region->used_granules[GRAFT_CODE]) <=
                   geometry_of(region->kind)->most_idle_bytes;
  shard->empty_regions += stays;
  return stays;
}

/* A shard lists its most recently used region first, and links try that one first. So an empty
 * region further down the list will probably stay unused, and is trimmed sooner. */
static bool should_trim(const struct shard *shard, const struct region *region) {
  bool is_outgrown = !region->module_count && kind_is_small(region->kind) &&
                     shard->regions.next != &region->in_memory;
  return region->idle_bytes >
         (is_outgrown ? LARGEST_SMALL_MODULE : geometry_of(region->kind)->most_idle_bytes);
}

void packed_free(struct memory *memory, const struct allocation *allocation) {
  struct region *region = allocation->region;
  struct shard *shard = region->shard;
  uint32_t span = allocation->spans[GRAFT_CODE];
  if (region->kind == REGION_LARGE_PRIVATE) {
    struct pages data = allocation_part(allocation, GRAFT_DATA);
    pages_clear(data.start, data.size);
  }
  lock_take(&shard->lock);
  blank_entries(region, span, span + pool_span_length(&region->pools[GRAFT_CODE], span));
  give_back_spans(region, allocation->spans, POOL_COUNT);
  shard->module_bytes -= allocation->packed_bytes;
  view_release(allocation->view, memory->heap);
  region->idle_bytes += allocation->packed_bytes;
  bool stays = --region->module_count || keep_empty(shard, region);
  if (!stays)
    list_remove(&region->in_memory);
  else if (should_trim(shard, region))
    packed_trim(region);
  lock_release(&shard->lock);
  heap_refund(memory->heap, allocation->packed_bytes);
  if (LIKELY(stays))
    return;
  if (region->kind == REGION_LARGE_MEMFD)
    memory->has_large_memfd = false;
  packed_destroy(memory, region);
}
