/* Giving a packed region's free pages back to the system. */
#include "runtime/memory/region.h"

enum {
  SHORTEST_TRIMMED = 32 << 10
};

struct trimming {
  const struct region *region;
  graft_protection part;
};

static void trim_span(void *context, uint32_t first, uint32_t end) {
  const struct trimming *trimming = context;
  const struct region *region = trimming->region;
  uint8_t *start = region->parts[trimming->part] + granule_bytes(region, first);
  size_t size = granule_bytes(region, end - first);
  /* A free span is described by its first and last tags. */
  struct span_tag *tags = region->pools[trimming->part].tags;
  if (end - first > 2)
    pages_advise(&tags[first + 1], (end - first - 2) * sizeof *tags, PAGES_DISCARD);
  if (trimming->part == GRAFT_DATA || !region->view)
    pages_advise(start, size, PAGES_DISCARD);
  else if (!view_is_shared(region)) /* if it is, the other process may still run what was here */
    pages_advise(region_writable(region, start), size, PAGES_DISCARD_FILE);
}

void packed_trim(struct region *region) {
  uint32_t shortest = (uint32_t)max_u64(SHORTEST_TRIMMED >> region->granule_shift, 1);
  for (size_t i = 0; i < POOL_COUNT; i++) {
    struct trimming trimming = {region, i};
    pool_visit_free(&region->pools[i], shortest, trim_span, &trimming);
    if (region->pools[i].top < region->used_granules[i])
      trim_span(&trimming, region->pools[i].top, region->used_granules[i]);
  }
  region->idle_bytes = 0;
}
