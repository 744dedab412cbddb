/* From an input's bytes to the graph, whatever its format. */
#ifndef GRAFT_FORMAT_FORMAT_H
#define GRAFT_FORMAT_FORMAT_H

#include "base/parallel.h"
#include "graph/graph.h"

/* What the linker needs from a format of object files. The calls from `global_name` on may be NULL.
 */
struct object_format {
  bool (*has_magic)(struct bytes bytes);
  /* Reads graph->objects.items[object], and sets its `format` and its `abi`. */
  bool (*read)(graft_graph *graph, graft_object object);
  /* The processor that the object is for, or NULL if this build does not link it. */
  const struct arch *(*processor_of)(struct bytes bytes);

  /* The graph's name for a global, where the format spells it otherwise. NULL on failure. */
  const char *(*global_name)(struct arena *arena, const char *name);
  /* Adds to `names` the globals that the object defines as data, each of which would override a
   * common symbol. */
  bool (*list_data)(struct bytes bytes, struct arena *arena, struct name_table *names);
  /* Looks the object's globals up in `table`, for struct object's `names`. It is the body of a
   * parallel loop, and returns NULL for an object that is in any way unusual. A format that has
   * this has no `global_name`. */
  const struct found_name *(*find_names)(struct bytes bytes, const struct name_table *table,
                                         struct shared_buffer *buffer, uint32_t *count);

  /* A universal file holds a slice, which is an object or an archive, for each of several
   * processors. This narrows `bytes` to the slice for `arch`. If that is NULL, the host's slice is
   * preferred, and then any that this build links. */
  bool (*is_universal)(struct bytes bytes);
  bool (*select_slice)(graft_graph *graph, const char *name, const struct arch *arch,
                       struct bytes *bytes);

  /* For each ABI, the hint that ends the error for an undefined import of that ABI. */
  const char *abi_hints[ABI_COUNT];
};

/* The formats of this build, ending with NULL. The registry defines it. */
extern const struct object_format *const object_formats[];
extern const struct object_format format_elf, format_macho;

/* Values of object.format, after FORMAT_ELF. */
enum {
  FORMAT_MACHO = FORMAT_ELF + 1
};

/* Values of object.abi, after ABI_HOST. */
enum {
  ABI_DARWIN = ABI_HOST + 1, /* macOS's C library */
  ABI_APPLE_CALLS,           /* this system's C library, with Apple's calling convention */
};

/* For messages about an object whose processor this build does not link. */
struct processor_name {
  const char *name;
  uint16_t elf_machine;
  uint32_t macho_cpu_type; /* zero if it has none */
};

/* Ends with a NULL name. Defined in src/arch. */
extern const struct processor_name processor_names[];

/* NULL if the bytes are not an object in any format of this build. */
const struct object_format *format_of(struct bytes bytes);

/* The format whose universal file this is, or NULL if it is none. */
const struct object_format *format_of_universal(struct bytes bytes);

/* The hint for undefined imports of that ABI, or NULL. */
const char *format_abi_hint(unsigned abi);

/* Adds the object to graph->objects and reads it. */
bool format_read_object(graft_graph *graph, struct object object);

/* Converts the edges that readers have deferred, and ends the deferring. */
bool format_read_deferred_edges(graft_graph *graph);

/* Merges equal string literals among the ELF objects that were not pulled from an archive. Call it
 * after reading, and before any pass. */
bool format_merge_strings(graft_graph *graph);

/* Splits the .eh_frame sections that were kept whole; see graph/unwind.h. */
bool format_split_whole_eh_frames(graft_graph *graph);

bool format_is_shared_library(struct bytes bytes);

#endif
