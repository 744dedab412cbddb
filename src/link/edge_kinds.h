/* Shorthand for writing a processor's table of edge kinds. */
#ifndef GRAFT_LINK_EDGE_KINDS_H
#define GRAFT_LINK_EDGE_KINDS_H

#include "graph/arch.h"

/* A little-endian integer of that many bytes. */
#define INTEGER(bytes, FORMULA, RANGE)                                                             \
  .width = (bytes), .formula = FORMULA_##FORMULA, .range = RANGE_##RANGE, .bits = 8 * (bytes)

/* A request: lowering retargets the edge to the ENTRY of its target, and changes its kind to
 * `kind`. */
#define REQUEST(bytes, ENTRY, kind, other_traits)                                                  \
  .width = (bytes), .entry = ENTRY_##ENTRY, .becomes = (kind),                                     \
  .traits = EDGE_REQUEST | (other_traits)

enum {
  STATIC_TLS = EDGE_TLS | EDGE_STATIC_TLS,
  OWN_TLS = EDGE_TLS | EDGE_OWN_TLS,
};

/* The rows for the kinds that every 64-bit processor has. The arguments are the names of its ELF
 * relocations, or NULL where it has none. */
/* clang-format off */
#define COMMON_EDGE_KINDS(none, abs64, abs32, abs32s, abs16, abs8, pc64, pc32, pc16, pc8, size64,  \
                          size32)                                                                  \
  [GRAFT_EDGE_KEEP_ALIVE] = {"KeepAlive", none, .traits = EDGE_ANY_TARGET},                        \
  [GRAFT_EDGE_POINTER64] = {"Pointer64", abs64, INTEGER(8, ADDRESS, UNCHECKED),                    \
                            .traits = EDGE_PLAIN},                                                 \
  [GRAFT_EDGE_POINTER32] = {"Pointer32", abs32, INTEGER(4, ADDRESS, UNSIGNED),                     \
                            .traits = EDGE_SHORT},                                                 \
  [GRAFT_EDGE_POINTER32_SIGNED] = {"Pointer32Signed", abs32s, INTEGER(4, ADDRESS, SIGNED),         \
                                   .traits = EDGE_SHORT},                                          \
  [GRAFT_EDGE_POINTER16] = {"Pointer16", abs16, INTEGER(2, ADDRESS, EITHER)},                      \
  [GRAFT_EDGE_POINTER8] = {"Pointer8", abs8, INTEGER(1, ADDRESS, EITHER)},                         \
  [GRAFT_EDGE_DELTA64] = {"Delta64", pc64, INTEGER(8, DELTA, UNCHECKED), .traits = EDGE_PLAIN},    \
  [GRAFT_EDGE_DELTA32] = {"Delta32", pc32, INTEGER(4, DELTA, SIGNED),                              \
                          .traits = EDGE_PLAIN | EDGE_SHORT},                                      \
  [GRAFT_EDGE_DELTA16] = {"Delta16", pc16, INTEGER(2, DELTA, SIGNED)},                             \
  [GRAFT_EDGE_DELTA8] = {"Delta8", pc8, INTEGER(1, DELTA, SIGNED)},                                \
  [GRAFT_EDGE_BACK_DELTA32] = {"BackDelta32", NULL, INTEGER(4, BACK_DELTA, SIGNED),                \
                               .traits = EDGE_PLAIN},                                              \
  [GRAFT_EDGE_SIZE64] = {"Size64", size64, INTEGER(8, SIZE, UNCHECKED),                            \
                         .traits = EDGE_ANY_TARGET},                                               \
  [GRAFT_EDGE_SIZE32] = {"Size32", size32, INTEGER(4, SIZE, UNSIGNED), .traits = EDGE_ANY_TARGET}, \
  [GRAFT_EDGE_SUBTRAHEND] = {"Subtrahend", .formula = FORMULA_NONE},                               \
  [GRAFT_EDGE_DIFFERENCE64] = {"Difference64", NULL, INTEGER(8, DIFFERENCE, UNCHECKED)},           \
  [GRAFT_EDGE_DIFFERENCE32] = {"Difference32", NULL, INTEGER(4, DIFFERENCE, SIGNED)}
/* clang-format on */

#endif
