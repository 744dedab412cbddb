/* Making the kernel put a mapping at a chosen address when whoever maps it passes no hint, as the
 * dynamic loader does in a position-independent executable before glibc 2.36.
 *
 * The kernel takes the first gap that fits, in a fixed order. So every gap that comes before the
 * chosen one is filled for a moment with inaccessible pages, which cost no memory. Other threads'
 * mappings go elsewhere meanwhile and may take the chosen gap, so check where the mapping landed.
 */
#ifndef GRAFT_OS_STEERING_H
#define GRAFT_OS_STEERING_H

#include <stddef.h>
#include <stdint.h>

struct steering {
  struct filled_gap *gaps;
  size_t count, capacity;
};

/* Aims the next mapping of `size` bytes at the free range that starts at `address`. */
struct steering steering_begin(uint64_t address, size_t size);
void steering_end(struct steering steering);

#endif
