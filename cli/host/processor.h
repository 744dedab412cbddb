/* All that the command knows about the processor that it runs on. Each processor has a file of its
 * own beside this one, which is empty in a build for any other. */
#ifndef GRAFT_CLI_HOST_PROCESSOR_H
#define GRAFT_CLI_HOST_PROCESSOR_H

#include "support.h"

#include <graft/graph.h>
#include <ucontext.h>

/* The start-up code of an executable that graft-launcher writes. It calls the function whose
 * address is in its last eight bytes, passing the initial stack pointer and the dynamic loader's
 * finaliser. */
struct entry_code {
  _Alignas(8) uint8_t instructions[32];
  uint64_t function;
};

struct processor {
  graft_machine machine;
  uint16_t elf_machine;
  const char *name;        /* the first part of a target triple */
  const char *emulation;   /* what ld's -m calls it */
  uint64_t max_page_size;  /* of any kernel */
  uint32_t address_reloc;  /* the dynamic relocation that stores a symbol's address */
  struct entry_code entry; /* with no function */
};

extern const struct processor host_processor;

/* Whether compilers use this type of relocation in ordinary code, where ld and graft accept it with
 * any symbol. */
bool is_plain_relocation(uint32_t type, bool is_pie);

/* The address of the instruction that a signal interrupted. */
uintptr_t interrupted_address(const ucontext_t *context);

/* For a context that has just called a bad address: moves it back into the call instruction. */
void undo_call(ucontext_t *context);

#endif
