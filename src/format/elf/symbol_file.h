#ifndef GRAFT_FORMAT_ELF_SYMBOL_FILE_H
#define GRAFT_FORMAT_ELF_SYMBOL_FILE_H

#include "format/elf/dwarf.h"

/* Describes a linked graph as an ELF executable that has sections, symbols, unwind records and
 * `dwarf`, but no code. `eh_frame` is that section's final content. The file is in the arena. */
bool symbol_file_write(graft_graph *graph, const struct dwarf *dwarf, const uint8_t *eh_frame,
                       struct bytes *file);

#endif
