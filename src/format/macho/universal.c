/* A universal file is a big-endian table of slices, one object or archive for each processor. */
#include "format/macho/layout.h"
#include "format/macho/macho.h"

#define FAT_MAGIC 0xcafebabeU
#define FAT_MAGIC_64 0xcafebabfU

struct slice {
  uint32_t cputype, cpusubtype;
  uint64_t offset, size;
};

static uint64_t read_big_endian(struct cursor *cursor, size_t width) {
  return __builtin_bswap64(cursor_unsigned(cursor, width)) >> (64 - 8 * width);
}

static struct slice read_slice(struct cursor *table, size_t word) {
  struct slice slice;
  slice.cputype = (uint32_t)read_big_endian(table, 4);
  slice.cpusubtype = (uint32_t)read_big_endian(table, 4) & CPU_SUBTYPE_BITS;
  slice.offset = read_big_endian(table, word);
  slice.size = read_big_endian(table, word);
  cursor_unsigned(table, word); /* its alignment in the file */
  return slice;
}

bool macho_select_slice(graft_graph *graph, const char *name, struct bytes *bytes) {
  uint32_t magic = bytes->size >= sizeof magic ? __builtin_bswap32(load32(bytes->data)) : 0;
  if (magic != FAT_MAGIC && magic != FAT_MAGIC_64)
    return true;

  struct cursor table = {.bytes = *bytes, .offset = sizeof magic};
  struct slice best = {0};
  for (uint64_t left = read_big_endian(&table, 4); left && !table.overrun; left--) {
    struct slice slice = read_slice(&table, magic == FAT_MAGIC_64 ? 8 : 4);
    /* The generic slice runs everywhere; x86_64h needs a newer processor. */
    if (slice.cputype == CPU_TYPE_X86_64 &&
        (!best.cputype || slice.cpusubtype == CPU_SUBTYPE_X86_64_ALL))
      best = slice;
  }
  if (table.overrun)
    return error_set(&graph->error, GRAFT_ERROR_MALFORMED,
                     "%s: the universal file's table of slices is truncated", name);
  if (!best.cputype) {
    error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED, "%s: the universal file has no x86-64 slice",
              name);
    return error_hint(&graph->error, "build it with -arch x86_64");
  }
  return bytes_slice(*bytes, best.offset, best.size, bytes) ||
         error_set(&graph->error, GRAFT_ERROR_MALFORMED,
                   "%s: the x86-64 slice lies outside the universal file", name);
}
