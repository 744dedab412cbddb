#include "runtime/glibc/patches.h"

#include "base/error.h"
#include "os/code.h"

bool patches_add(struct patches *patches, const struct loaded *object, const void *place,
                 uint64_t value) {
  struct patch patch = {.address = (uintptr_t)place, .value = value};
  if (load64(place) == value)
    return true;
  patch.mapping = loaded_mapping_at(object, patch.address);
  return VECTOR_PUSH(patches->arena, &patches->list, patch);
}

/* Older linkers put the symbol table among the code, which must stay executable and not become
 * writable. code_overwrite leaves the protection alone. */
static bool swap_in_code(struct patch *patch) {
  uint64_t old = load64(pointer_at(patch->address));
  bool written = code_overwrite(pointer_at(patch->address),
                                (struct bytes){(const uint8_t *)&patch->value, sizeof old});
  if (written)
    patch->value = old;
  return written;
}

static bool protect(const struct patch *patch, enum page_access access) {
  return (patch->mapping.access & PAGES_WRITE) ||
         pages_protect(pointer_at(patch->mapping.start), patch->mapping.end - patch->mapping.start,
                       access);
}

/* Swaps the first of the patches, and those after it in the same pages. Returns how many. */
static uint32_t swap_run(struct patch *patches, uint32_t count) {
  if (patches->mapping.access & PAGES_EXECUTE)
    return swap_in_code(patches);
  if (!protect(patches, PAGES_READ_WRITE))
    return 0;
  uint32_t done = 0;
  for (; done < count && patches[done].mapping.start == patches->mapping.start &&
         patches[done].mapping.access == patches->mapping.access;
       done++) {
    uint64_t old = load64(pointer_at(patches[done].address));
    store64(pointer_at(patches[done].address), patches[done].value);
    patches[done].value = old;
  }
  protect(patches, patches->mapping.access);
  return done;
}

static uint32_t swap_all(struct patch *patches, uint32_t count) {
  uint32_t done = 0;
  for (uint32_t step = 1; step && done < count; done += step)
    step = swap_run(patches + done, count - done);
  return done;
}

bool patches_swap(struct patches *patches) {
  uint32_t done = swap_all(patches->list.items, patches->list.count);
  if (done == patches->list.count)
    return true;
  error_from_errno(patches->arena->error, "cannot write to the tables of a loaded library");
  swap_all(patches->list.items, done);
  return false;
}

bool patches_swap_and_keep(struct patches *patches, struct patches *kept) {
  if (!VECTOR_RESERVE(kept->arena, &kept->list, patches->list.count) || !patches_swap(patches))
    return false;
  VECTOR_FOR_EACH (patch, &patches->list)
    kept->list.items[kept->list.count++] = *patch;
  return true;
}
