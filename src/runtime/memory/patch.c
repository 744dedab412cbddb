/* Overwriting the code or constants of a sealed module, which other threads may be using. */
#include "os/code.h"
#include "runtime/memory/region.h"

#include <inttypes.h>

/* A change that lies within one aligned word is made by a single store. */
static void write_bytes(uint8_t *to, struct bytes content) {
  size_t offset = (uintptr_t)to % sizeof(uint64_t);
  if (offset + content.size > sizeof(uint64_t)) {
    memcpy(to, content.data, content.size);
    return;
  }
  _Atomic uint64_t *word = (_Atomic uint64_t *)(void *)(to - offset);
  uint64_t value = atomic_load_explicit(word, memory_order_relaxed);
  memcpy((uint8_t *)&value + offset, content.data, content.size);
  atomic_store(word, value);
}

static struct pages pages_around(uint8_t *place, size_t size) {
  size_t before = (uintptr_t)place % page_size();
  return (struct pages){place - before, align_up(before + size, page_size())};
}

static bool patch_private_constants(uint8_t *place, struct bytes content, graft_error **error) {
  struct pages pages = pages_around(place, content.size);
  if (!pages_protect(pages.start, pages.size, PAGES_READ_WRITE))
    return error_from_errno(error, "cannot update the module's constants: mprotect");
  write_bytes(place, content);
  return pages_protect(pages.start, pages.size, PAGES_READ) ||
         error_from_errno(error, "cannot protect the module's constants: mprotect");
}

/* The pages must stay executable for other threads, and must never be writable as well. So a copy
 * is changed and sealed, and then takes their place. */
static bool patch_private_code(const struct memory *memory, struct region *region, uint8_t *place,
                               struct bytes content, graft_error **error) {
  struct pages pages = pages_around(place, content.size);
  struct pages copy = {pages_map(pages.size), pages.size};
  if (!copy.start)
    return error_from_errno(error, "cannot update the module's code: mmap");
  memcpy(copy.start, pages.start, pages.size);
  memcpy(copy.start + (place - pages.start), content.data, content.size);
  if (seal_private_code(memory, copy, &region->is_in_memfd, error) &&
      code_publish(copy.start, copy.size, error)) {
    if (pages_move(copy.start, pages.start, pages.size))
      return true;
    error_from_errno(error, "cannot update the module's code: mremap");
  }
  pages_unmap(copy.start, copy.size);
  return false;
}

static bool patch(struct memory *memory, struct region *region, uint8_t *place,
                  struct bytes content, bool is_code, graft_error **error) {
  if (!region->view)
    return is_code ? patch_private_code(memory, region, place, content, error)
                   : patch_private_constants(place, content, error);
  if (!view_unshare(memory, region, error))
    return false;
  write_bytes(region_writable(region, place), content);
  return true;
}

static bool lies_in(const struct allocation *allocation, graft_protection part, uint64_t address,
                    size_t size) {
  struct pages pages = allocation->region ? allocation_part(allocation, part) : (struct pages){0};
  return range_fits(address - (uintptr_t)pages.start, size, pages.size);
}

bool memory_patch(struct memory *memory, const struct allocation *allocation, uint64_t address,
                  const void *bytes, size_t size, graft_error **error) {
  if (!size)
    return true;
  bool is_code = lies_in(allocation, GRAFT_CODE, address, size);
  if (!is_code && !lies_in(allocation, GRAFT_CONSTANTS, address, size))
    return error_set(error, GRAFT_ERROR_USAGE,
                     "the %zu bytes at %#" PRIx64 " are not in the module's code or constants",
                     size, address);
  uint8_t *place = (uint8_t *)(uintptr_t)address;
  lock_take(region_lock(memory, allocation->region));
  bool is_done =
      patch(memory, allocation->region, place, (struct bytes){bytes, size}, is_code, error);
  lock_release(region_lock(memory, allocation->region));
  return is_done && (!is_code || code_publish(place, size, error));
}
