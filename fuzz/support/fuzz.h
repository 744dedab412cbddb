/* What the fuzz targets share. None of them opens a file that an input names, loads an input as a
 * shared library, or runs native code that an input holds. They do run BPF, with a step budget. */
#ifndef GRAFT_FUZZ_FUZZ_H
#define GRAFT_FUZZ_FUZZ_H

#include "base/bytes.h"

#include <graft/bpf.h>
#include <stdio.h>

/* libFuzzer's interface. A target returns REJECT to keep an input out of its corpus. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

enum {
  REJECT = -1,
  MEMORY_LIMIT = 16 << 20,
  MAX_PARTS = 8,
};

/* ---- Several files in one input ---- */

/* Each is a copy, so that AddressSanitizer sees a read past its end. Absent ones are empty. */
struct parts {
  struct bytes items[MAX_PARTS];
  size_t count;
};

/* Splits at each "<<part>>". */
struct parts parts_split(const uint8_t *data, size_t size);
void parts_free(struct parts *parts);

/* ---- Linking ---- */

struct recipe {
  bool is_plain; /* with no BPF options, which would give every relocation an edge */
  uint64_t session_flags, link_flags, input_flags;
  bool is_image;
  bool uses_process; /* for undefined symbols, which otherwise get made-up addresses */
  const char *root;
  struct bytes bpf_code;    /* bare instructions */
  struct bytes thin_member; /* what every path holds */
};

/* Links without starting, uses the module, and aborts unless all memory then comes back. BPF runs
 * compiled and then interpreted, and it aborts unless the two agree. */
void link_inputs(const struct recipe *recipe, const struct bytes *inputs, size_t count);

/* Links one object with dead stripping, and without. */
void link_object(struct bytes object, struct recipe recipe);

/* ---- Running BPF ---- */

/* A transcript has what a run printed, its result or trap, a NUL, and then the module's memory. */
void configure_bpf(graft_link *link, uint64_t flags, FILE *transcript);

/* Returns whether a program ran, to its end or to a trap. */
bool use_bpf_module(graft_module *module, FILE *transcript);

/* ---- Mutating ---- */

/* Mostly changes bytes in place, since an object whose bytes have moved fails its first check.
 * About half of the changes aim at one section, so that small ones get their share. */
size_t mutate_object(uint8_t *data, size_t size, size_t room, unsigned seed);

/* Changes only a section whose name contains one of `words`, or its relocations. The list ends with
 * NULL. */
size_t mutate_sections(uint8_t *data, size_t size, unsigned seed, const char *const *words);

#endif
