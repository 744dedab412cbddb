#include "runtime/memory/region.h"

#include "runtime/libraries.h"
#include "runtime/stub_library.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/mman.h>

struct region_library {
  struct stub_header header;
  Elf64_Dyn dynamic[5];
  Elf64_Sym null_symbol;
};

/* The loader takes the first segment's address as a hint; zero leaves the choice to the kernel. */
static void *open_library(uint64_t address, size_t size, graft_error **error) {
  struct region_library file = {0};
  uint64_t symbols = address + offsetof(struct region_library, null_symbol);
  uint64_t dynamic = offsetof(struct region_library, dynamic);
  uint64_t table = address + PAGE_BYTES + offsetof(struct unwind_table, version);
  stub_header_init(&file.header);
  stub_header_add(&file.header, (Elf64_Phdr){PT_LOAD, PF_R, 0, address, address, sizeof file,
                                             sizeof file, PAGE_BYTES});
  /* Writable, so that leak checkers and garbage collectors look in it for pointers. */
  stub_header_add(&file.header, (Elf64_Phdr){PT_LOAD, PF_R | PF_W, 0, address + PAGE_BYTES,
                                             address + PAGE_BYTES, 0, size, PAGE_BYTES});
  stub_header_add(&file.header,
                  (Elf64_Phdr){PT_DYNAMIC, PF_R, dynamic, address + dynamic, address + dynamic,
                               sizeof file.dynamic, sizeof file.dynamic, 8});
  stub_header_add(&file.header,
                  (Elf64_Phdr){PT_GNU_EH_FRAME, PF_R, 0, table, table, 0, size - PAGE_BYTES, 4});
  for (size_t i = 0; i < POOL_COUNT; i++)
    stub_header_add(&file.header, (Elf64_Phdr){.p_type = PT_NULL}); /* for memory_show_segments */
  file.dynamic[0] = (Elf64_Dyn){DT_SYMTAB, {symbols}};
  file.dynamic[1] = (Elf64_Dyn){DT_SYMENT, {sizeof(Elf64_Sym)}};
  file.dynamic[2] = (Elf64_Dyn){DT_STRTAB, {symbols}};
  file.dynamic[3] = (Elf64_Dyn){DT_STRSZ, {1}};
  return stub_library_open((struct bytes){(const uint8_t *)&file, sizeof file}, RTLD_NOW, error);
}

/* Also false, with errno set, if the system refuses the mapping. */
static bool is_free(uint64_t address, size_t size) {
  void *probe = mmap((void *)(uintptr_t)address, size, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
  if (probe == MAP_FAILED)
    return false;
  munmap(probe, size);
  errno = EEXIST;
  return (uintptr_t)probe == address;
}

/* True if the library landed within the bounds, or failed to load. */
static bool try_address(struct region *region, uint64_t address, size_t near_size, uint64_t lowest,
                        uint64_t highest, graft_error **error) {
  region->library = open_library(address, region->size, error);
  if (!region->library)
    return true;
  uint64_t bias = stub_library_bias(region->library);
  uint64_t start = bias + address + PAGE_BYTES;
  region->start = (uint8_t *)(uintptr_t)start;
  /* LLVM's libunwind passes over a library that landed below the address that it asked for. */
  if (bias <= start && start >= lowest && start + near_size <= highest)
    return true;
  library_close(region->library);
  region->library = NULL;
  return false;
}

/* Looks for a gap from the bottom of the range up. The heap of an executable grows upwards from its
 * end, and a stack downwards, so the bottom is least in their way. */
static void search_addresses(struct region *region, size_t near_size, uint64_t lowest,
                             uint64_t highest, graft_error **error) {
  const uint64_t first_polite = 256 << 20; /* above a non-PIE executable and some heap */
  const uint64_t last_usable = ((uint64_t)1 << 47) - PAGE_BYTES;
  uint64_t end = min_u64(highest, last_usable - (region->size - near_size));
  uint64_t last_start = end - min_u64(end, near_size + PAGE_BYTES + HUGE_PAGE_BYTES);
  uint64_t first_usable = max_u64(min_u64(first_polite, last_start), HUGE_PAGE_BYTES);
  uint64_t step = align_up(region->size / 2, 1 << 20);
  uint64_t start = align_up(max_u64(min_u64(lowest, end), first_usable), HUGE_PAGE_BYTES);
  for (uint64_t address = start; address + PAGE_BYTES + near_size <= end; address += step) {
    if (!is_free(address, PAGE_BYTES + region->size)) {
      if (errno == ENOMEM) {
        error_from_errno(error, "cannot reserve %zu bytes of addresses", region->size);
        return;
      }
    } else if (try_address(region, address, near_size, lowest, highest, error)) {
      return;
    }
  }
  error_set(error, GRAFT_ERROR_OUT_OF_REACH, "no free addresses are within reach");
}

/* The loader does not say why a mapping failed. */
static bool explain_failure(size_t size, graft_error **error) {
  if (!error || graft_error_kind_of(*error) != GRAFT_ERROR_SYSTEM)
    return false;
  void *probe = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (probe != MAP_FAILED) {
    munmap(probe, size);
  } else if (errno == ENOMEM) {
    graft_error_free(*error);
    *error = NULL;
    error_set(error, GRAFT_ERROR_NO_MEMORY,
              "the link needs %zu bytes of memory, and the system refuses them", size);
    error_hint(error, "check the inputs' sizes and alignments, and `ulimit -v`");
  }
  return false;
}

bool region_open(struct region *region, size_t size, size_t far_size, uint64_t lowest,
                 uint64_t highest, graft_error **error) {
  /* The kernel's choice is near the shared libraries, so that calls to them need no stub. */
  uint64_t library = (uintptr_t)mmap;
  bool may_choose = lowest <= library && library <= highest;
  region->size = size;
  if (!may_choose || !try_address(region, 0, size - far_size, lowest, highest, error))
    search_addresses(region, size - far_size, lowest, highest, error);
  if (!region->library)
    return explain_failure(size, error);
  region->table = (struct unwind_table *)(void *)region->start;
  return true;
}

void region_close(struct region *region) {
  if (region->library)
    library_close(region->library);
}

static struct region_library *library_of(const struct region *region) {
  return (struct region_library *)(void *)(region->start - PAGE_BYTES);
}

struct library_addresses memory_library(const struct allocation *allocation) {
  const struct region_library *library = library_of(allocation->region);
  return (struct library_addresses){(uintptr_t)library, (uintptr_t)library->dynamic};
}

bool memory_show_segments(const struct allocation *allocation, graft_error **error) {
  static const uint32_t flags[POOL_COUNT] = {PF_R | PF_X, PF_R, PF_R | PF_W};
  const struct region *region = allocation->region;
  struct stub_header *header = &library_of(region)->header;
  if (mprotect(header, PAGE_BYTES, PROT_READ | PROT_WRITE) != 0)
    return error_from_errno(error, "cannot describe the program to the loader: mprotect");
  Elf64_Phdr *parts = header->segments + header->elf.e_phnum - POOL_COUNT;
  Elf64_Phdr *whole = parts;
  while (whole->p_type != PT_LOAD)
    whole--;
  for (size_t i = 0; i < POOL_COUNT; i++) {
    uint64_t offset = (uint64_t)(region->parts[i] - region->start);
    uint64_t address = whole->p_vaddr + offset;
    parts[i] = (Elf64_Phdr){PT_LOAD,
                            flags[i],
                            PAGE_BYTES + offset,
                            address,
                            address,
                            region->part_sizes[i],
                            region->part_sizes[i],
                            PAGE_BYTES};
  }
  /* What is left of it is the unwind table. */
  whole->p_memsz = parts[GRAFT_CODE].p_vaddr - whole->p_vaddr;
  whole->p_flags = PF_R;
  mprotect(header, PAGE_BYTES, PROT_READ);
  return true;
}
