/* Getting a region's addresses from the dynamic loader, as the zero fill of a stub library. */
#include "runtime/memory/region.h"

#include "os/host.h"
#include "os/steering.h"
#include "runtime/libc.h"

#include <dlfcn.h>
#include <errno.h>

struct region_library {
  struct stub_header header;
  Elf64_Dyn dynamic[6];
  Elf64_Sym null_symbol;
  uint32_t empty_hash[4]; /* one bucket and one chain; musl's dladdr needs a table */
};

/* The loader takes the first segment's address as a hint; zero leaves the choice to the kernel. */
static bool write_library(uint64_t address, size_t size, struct stub_file *saved,
                          graft_error **error) {
  struct region_library file = {.empty_hash = {1, 1}};
  size_t page = page_size();
  uint64_t symbols = address + offsetof(struct region_library, null_symbol);
  uint64_t dynamic = offsetof(struct region_library, dynamic);
  uint64_t table = address + page + offsetof(struct unwind_table, version);
  uint32_t header_flags = libc_traits.writes_dynamic_section ? PF_R | PF_W : PF_R;
  stub_header_init(&file.header, address);
  stub_header_add(&file.header, (Elf64_Phdr){PT_LOAD, header_flags, 0, address, address,
                                             sizeof file, sizeof file, page});
  /* Writable, so that leak checkers and garbage collectors look in it for pointers. */
  stub_header_add(&file.header, (Elf64_Phdr){PT_LOAD, PF_R | PF_W, 0, address + page,
                                             address + page, 0, size, page});
  stub_header_add(&file.header,
                  (Elf64_Phdr){PT_DYNAMIC, PF_R, dynamic, address + dynamic, address + dynamic,
                               sizeof file.dynamic, sizeof file.dynamic, 8});
  stub_header_add(&file.header,
                  (Elf64_Phdr){PT_GNU_EH_FRAME, PF_R, 0, table, table, 0, size - page, 4});
  for (size_t i = 0; i < POOL_COUNT; i++)
    stub_header_add(&file.header, (Elf64_Phdr){.p_type = PT_NULL}); /* for memory_show_segments */
  file.dynamic[0] = (Elf64_Dyn){DT_SYMTAB, {symbols}};
  file.dynamic[1] = (Elf64_Dyn){DT_SYMENT, {sizeof(Elf64_Sym)}};
  file.dynamic[2] = (Elf64_Dyn){DT_STRTAB, {symbols}};
  file.dynamic[3] = (Elf64_Dyn){DT_STRSZ, {1}};
  file.dynamic[4] = (Elf64_Dyn){DT_HASH, {address + offsetof(struct region_library, empty_hash)}};
  return stub_file_write((struct bytes){(const uint8_t *)&file, sizeof file}, saved, error);
}

/* ---- Placing ---- */

struct search {
  size_t size;
  size_t near_size; /* this much of its start must lie within the bounds */
  uint64_t lowest, highest;
  struct stub_range *range;
  int *memfd; /* see region_open */
  graft_error **error;
};

enum outcome {
  PLACED,
  OUT_OF_BOUNDS,
  REFUSED, /* the error is set */
};

static enum outcome try_library(const struct search *search, const struct stub_file *file,
                                uint64_t address) {
  void *library = stub_library_load(file, RTLD_NOW, search->error);
  if (!library)
    return REFUSED;
  uint64_t bias = stub_library_bias(library);
  uint64_t start = bias + address + page_size();
  struct stub_range range = {library, (uint8_t *)(uintptr_t)start, search->size};
  /* LLVM's libunwind passes over a library that landed below the address that it asked for. */
  if (bias > start || start < search->lowest || start + search->near_size > search->highest) {
    libc_release_range(range);
    return OUT_OF_BOUNDS;
  }
  if (libc_traits.writes_dynamic_section)
    pages_protect(range.start - page_size(), page_size(), PAGES_READ);
  *search->range = range;
  return PLACED;
}

static enum outcome try_hint(const struct search *search, uint64_t address) {
  struct stub_file file;
  if (!write_library(address, search->size, &file, search->error))
    return REFUSED;
  enum outcome outcome = try_library(search, &file, address);
  if (outcome == PLACED && search->memfd && !file.is_on_disk)
    *search->memfd = file.descriptor;
  else
    stub_file_close(&file);
  return outcome;
}

static enum outcome try_steering(const struct search *search, uint64_t address) {
  fork_block(); /* a child would keep the filled gaps for good */
  struct steering steering = steering_begin(address, page_size() + search->size);
  enum outcome outcome = try_hint(search, 0);
  steering_end(steering);
  fork_unblock();
  return outcome;
}

/* Looks for a gap from the bottom of the range up. The heap of an executable grows upwards from its
 * end, and a stack downwards, so the bottom is least in their way. */
static bool search_addresses(const struct search *search) {
  enum {
    ALIGNMENT = 2 << 20,
    ABOVE_FIXED_EXECUTABLE = 256 << 20, /* one that is not position-independent, and some heap */
    MOST_MISSES = 32,
  };
  size_t near_size = page_size() + search->near_size;
  uint64_t last_usable = ((uint64_t)1 << host_processor.address_bits) - page_size();
  uint64_t end = min_u64(search->highest, last_usable - (search->size - search->near_size));
  uint64_t last_start = end - min_u64(end, near_size + ALIGNMENT);
  uint64_t first_usable = max_u64(min_u64(ABOVE_FIXED_EXECUTABLE, last_start), ALIGNMENT);
  uint64_t step = align_up(search->size / 2, 1 << 20);
  uint64_t address = align_up(max_u64(min_u64(search->lowest, end), first_usable), ALIGNMENT);
  for (unsigned misses = 0; address + near_size <= end && misses < MOST_MISSES; address += step) {
    if (!pages_are_free(address, page_size() + search->size)) {
      if (errno == ENOMEM)
        return error_from_errno(search->error, "cannot reserve %zu bytes of addresses",
                                search->size);
      continue;
    }
    enum outcome outcome = try_hint(search, address);
    if (outcome == OUT_OF_BOUNDS)
      outcome = try_steering(search, address);
    if (outcome != OUT_OF_BOUNDS)
      return outcome == PLACED;
    misses++;
  }
  return error_set(search->error, GRAFT_ERROR_OUT_OF_REACH, "no free addresses are within reach");
}

/* The loader does not say why a mapping failed, so this finds out whether it was too large. */
static bool explain_failure(size_t size, graft_error **error) {
  if (!error || graft_error_kind_of(*error) != GRAFT_ERROR_SYSTEM)
    return false;
  void *probe = pages_map(size);
  if (probe) {
    pages_unmap(probe, size);
  } else if (errno == ENOMEM) {
    graft_error_free(*error);
    *error = NULL;
    error_set(error, GRAFT_ERROR_NO_MEMORY,
              "the link needs %zu bytes of memory, and the system refuses them", size);
    error_hint(error, "check the inputs' sizes and alignments, and `ulimit -v`");
  }
  return false;
}

static bool place(const struct search *search) {
  /* The kernel's choice is near the shared libraries, so that calls to them need no stub. */
  uint64_t in_libc = (uintptr_t)dlopen;
  bool may_choose = search->lowest <= in_libc && in_libc <= search->highest;
  enum outcome outcome = may_choose ? try_hint(search, 0) : OUT_OF_BOUNDS;
  return outcome == OUT_OF_BOUNDS ? search_addresses(search) : outcome == PLACED;
}

bool region_open(struct region *region, size_t size, size_t far_size, uint64_t lowest,
                 uint64_t highest, int *memfd, graft_error **error) {
  if (!libc_reuse_range(size, lowest, highest, &region->range) &&
      !place(
          &(struct search){size, size - far_size, lowest, highest, &region->range, memfd, error}))
    return explain_failure(size, error);
  region->table = (struct unwind_table *)(void *)region->range.start;
  return true;
}

void region_close(struct region *region) {
  if (region->range.library)
    libc_release_range(region->range);
}

/* ---- The library's headers ---- */

static struct region_library *library_of(const struct region *region) {
  return (struct region_library *)(void *)(region->range.start - page_size());
}

struct library_addresses memory_library(const struct allocation *allocation) {
  const struct region_library *library = library_of(allocation->region);
  return (struct library_addresses){(uintptr_t)library, (uintptr_t)library->dynamic};
}

bool memory_show_segments(const struct allocation *allocation, graft_error **error) {
  static const uint32_t flags[POOL_COUNT] = {PF_R | PF_X, PF_R, PF_R | PF_W};
  const struct region *region = allocation->region;
  struct stub_header *header = &library_of(region)->header;
  Elf64_Phdr *parts = header->segments + header->elf.e_phnum - POOL_COUNT;
  size_t page = page_size();
  if (!pages_protect(header, page, PAGES_READ_WRITE))
    return error_from_errno(error, "cannot describe the program to the loader: mprotect");
  Elf64_Phdr *zero_fill = parts - 1;
  while (zero_fill->p_type != PT_LOAD)
    zero_fill--;
  for (size_t i = 0; i < POOL_COUNT; i++) {
    uint64_t offset = (uint64_t)(region->parts[i] - region->range.start);
    uint64_t address = zero_fill->p_vaddr + offset;
    size_t size = region->part_sizes[i];
    parts[i] = (Elf64_Phdr){PT_LOAD, flags[i], page + offset, address, address, size, size, page};
  }
  /* The zero fill shrinks to what precedes the code, which is the unwind table. */
  zero_fill->p_memsz = parts[GRAFT_CODE].p_vaddr - zero_fill->p_vaddr;
  zero_fill->p_flags = PF_R;
  pages_protect(header, page, PAGES_READ);
  return true;
}
