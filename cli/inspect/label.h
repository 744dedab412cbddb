/* How the parts of a graph are named for people. Every result is printable. */
#ifndef GRAFT_CLI_INSPECT_LABEL_H
#define GRAFT_CLI_INSPECT_LABEL_H

#include "inspect/view.h"

extern const char *const pass_point_names[GRAFT_POST_FIXUP + 1];
extern const char *const protection_names[GRAFT_THREAD_DATA + 1];
extern const char *const symbol_kind_names[GRAFT_SYMBOL_BOUNDARY + 1];

/* "app.o", or "<linker>" for GRAFT_NONE. */
const char *object_label(const struct view *view, graft_object object);

/* The input section's name, or for a block that has none its section's. */
const char *block_label(const struct view *view, graft_block block);

/* ".text+0x1c": where a place was in its object. */
const char *input_place_label(const struct view *view, struct place place);

/* "main+0x1c", "got(puts)", "stub(puts)", "thunk(far)" or ".rodata+0x8". */
const char *place_label(const struct view *view, struct place place);

/* A symbol's demangled name with "+0x8" or "-0x4"; for an anonymous one, the place's label. */
const char *symbol_label(const struct view *view, graft_symbol symbol, int64_t displacement);

/* The label that an addend is added to. A section's own symbol is not called after the first
 * function in it. */
const char *edge_target_label(const struct view *view, graft_symbol symbol);

/* "+0x8", "-0x4" or "". */
const char *displacement_label(int64_t displacement);

/* Such as "global", "weak" and "function". */
word_list symbol_flag_names(uint64_t flags);

#endif
