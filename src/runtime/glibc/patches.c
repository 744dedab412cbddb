#include "runtime/glibc/patches.h"

#include "base/error.h"

#include <fcntl.h>
#include <unistd.h>

bool patches_add(struct patches *patches, const struct loaded *object, const void *place,
                 uint64_t value) {
  struct patch patch = {.address = (uintptr_t)place, .value = value};
  if (load64(place) == value)
    return true;
  patch.pages = loaded_pages_at(object, patch.address);
  return VECTOR_PUSH(patches->arena, &patches->list, patch);
}

/* Older linkers put the symbol table among the code, which must stay executable and not become
 * writable. A debugger's way in needs neither to change. */
static bool swap_in_code(struct patch *patch) {
  int file = open("/proc/self/mem", O_WRONLY | O_CLOEXEC);
  if (file < 0)
    return false;
  uint64_t old = load64(pointer_at(patch->address));
  bool written = pwrite(file, &patch->value, sizeof old, (off_t)patch->address) == sizeof old;
  close(file);
  if (written)
    patch->value = old;
  return written;
}

static bool protect(const struct patch *patch, int protection) {
  return (patch->pages.protection & PROT_WRITE) ||
         mprotect(pointer_at(patch->pages.start), patch->pages.end - patch->pages.start,
                  protection) == 0;
}

/* Swaps the first of the patches, and those after it in the same pages. Returns how many. */
static uint32_t swap_run(struct patch *patches, uint32_t count) {
  if (patches->pages.protection & PROT_EXEC)
    return swap_in_code(patches);
  if (!protect(patches, PROT_READ | PROT_WRITE))
    return 0;
  uint32_t done = 0;
  for (; done < count && patches[done].pages.start == patches->pages.start &&
         patches[done].pages.protection == patches->pages.protection;
       done++) {
    uint64_t old = load64(pointer_at(patches[done].address));
    store64(pointer_at(patches[done].address), patches[done].value);
    patches[done].value = old;
  }
  protect(patches, patches->pages.protection);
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
