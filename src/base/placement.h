/* Plain descriptions of where linked code goes. The linker and the runtime exchange them, and
 * neither knows anything else of the other. */
#ifndef GRAFT_BASE_PLACEMENT_H
#define GRAFT_BASE_PLACEMENT_H

#include <stdbool.h>
#include <stdint.h>

/* The blocks of one protection, as one range. */
struct segment {
  uint64_t size;
  uint64_t alignment;
  uint64_t content_size; /* the rest is zero fill */

  /* Set by whoever places the segment. Thread data has address 0, and its working memory needs
   * only content_size bytes. */
  uint64_t address;
  uint8_t *memory;
  bool is_zeroed; /* the working memory is known to hold zeros */
};

/* The addresses of a function and of its frame description entry. */
struct unwind_entry {
  uint64_t function;
  uint64_t fde;
};

/* One module's thread-locals, as the running threads find them. */
struct tls_area {
  uint64_t key;      /* what the code passes to __tls_get_addr, as ELF's module id */
  int64_t tp_offset; /* from the thread pointer, if is_static */
  bool is_static;
};

/* The addresses of the functions that linked code calls to find a thread-local. */
struct tls_runtime {
  uint64_t static_descriptor;  /* TLSDESC; the argument is the offset from the thread pointer */
  uint64_t dynamic_descriptor; /* TLSDESC; the argument is key << 32 | offset */
  uint64_t tlv_thunk;          /* Mach-O; followed by the key and the offset */
};

/* Private zeros that are faulted in already, and start on a huge page. Their owner unmaps them. */
struct spare_pages {
  uint8_t *start;
  size_t size;
};

#endif
