/* A universal file is a big-endian table of slices, one object or archive for each processor. */
#include "format/macho/reader.h"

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

bool macho_is_universal(struct bytes bytes) {
  uint32_t magic = bytes.size >= sizeof magic ? __builtin_bswap32(load32(bytes.data)) : 0;
  return magic == FAT_MAGIC || magic == FAT_MAGIC_64;
}

/* Leaves *best alone if the processor has no slice. False if the table is truncated. */
static bool find_slice(struct bytes bytes, const struct macho_machine *machine,
                       struct slice *best) {
  struct cursor table = {.bytes = bytes};
  size_t word = read_big_endian(&table, 4) == FAT_MAGIC_64 ? 8 : 4;
  for (uint64_t left = read_big_endian(&table, 4); left && !table.overrun; left--) {
    struct slice slice = read_slice(&table, word);
    /* Other subtypes need a newer processor, or another ABI. */
    if (slice.cputype == machine->cpu_type &&
        (!best->cputype || slice.cpusubtype == machine->generic_subtype))
      *best = slice;
  }
  return !table.overrun;
}

__attribute__((cold)) bool macho_select_slice(graft_graph *graph, const char *name,
                                              const struct arch *arch, struct bytes *bytes) {
  const struct macho_machine *wanted = arch ? NULL : macho_preferred_machine();
  const struct macho_machine *chosen = NULL;
  struct slice best = {0};
  for (const struct macho_machine *const *machine = macho_machines; *machine; machine++) {
    struct slice slice = {0};
    if (arch && (*machine)->arch != arch)
      continue;
    wanted = wanted ? wanted : *machine;
    if (!find_slice(*bytes, *machine, &slice))
      return error_set(&graph->error, GRAFT_ERROR_MALFORMED,
                       "%s: the universal file's table of slices is truncated", name);
    if (slice.cputype && (!chosen || *machine == wanted)) {
      chosen = *machine;
      best = slice;
    }
  }
  if (chosen)
    return bytes_slice(*bytes, best.offset, best.size, bytes) ||
           error_set(&graph->error, GRAFT_ERROR_MALFORMED,
                     "%s: the %s slice lies outside the universal file", name, chosen->arch->name);
  error_set(&graph->error, GRAFT_ERROR_UNSUPPORTED, "%s: the universal file has no %s slice", name,
            (arch ? arch : wanted->arch)->name);
  return wanted && error_hint(&graph->error, "build it with -arch %s", wanted->name);
}
