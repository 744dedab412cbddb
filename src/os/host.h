/* What os/ and runtime/ need from the processor that they run on. A processor that can be a host
 * implements all of it in its folder src/arch/NAME/host, and a build has exactly one. */
#ifndef GRAFT_OS_HOST_H
#define GRAFT_OS_HOST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Where the static thread-locals lie, by the names of "ELF Handling For Thread-Local Storage". */
enum tls_variant {
  TLS_VARIANT_I,  /* above the thread pointer, each new block higher */
  TLS_VARIANT_II, /* below it, each new block lower */
};

/* The processor's numbers for the dynamic relocations. */
struct dynamic_relocation_types {
  uint32_t absolute; /* a symbol's address plus the addend, in 8 bytes */
  uint32_t global_data, jump_slot, copy;
  uint32_t indirect; /* the result of the ifunc resolver at the addend */
  uint32_t tls_module, tls_offset, tls_tp_offset, tls_descriptor;
  /* Whether a jump slot's value includes its addend. If not, the addend only tells tools where the
   * PLT entry is. */
  bool jump_slot_has_addend;
};

struct host_processor {
  uint16_t elf_machine;
  struct dynamic_relocation_types relocations;

  /* The GNU property that marks a library as fit for control-flow protection, and the bits of it
   * that a stub library claims. The loader may refuse an unmarked library. */
  uint32_t protection_property, protection_bits;

  enum tls_variant tls_variant;
  uint32_t thread_pointer_alignment; /* the least that the C library gives it */

  /* The most bits that a user address has, unless the process asks for more. A kernel may be built
   * with fewer. */
  uint8_t address_bits;

  /* The unwind tables' number for the return address. */
  uint8_t return_address_column;

  /* Whether other cores can run stale code after host_flush_code, until they are interrupted. */
  bool needs_core_sync;
};

extern const struct host_processor host_processor;

void *host_thread_pointer(void);

/* A count that grows by a few billion each second, and takes no memory access to read. It is always
 * zero on a processor where prefetching for a cold link has not been shown to pay. */
uint64_t host_cycles(void);

/* Calls an ifunc's resolver with the arguments that the dynamic loader would give it. */
uint64_t host_call_ifunc_resolver(uint64_t resolver);

/* Makes this core, and any emulator, fetch the bytes that are now at `code`. They may have been
 * written through another mapping. Use code_publish, which takes care of the other cores too. */
void host_flush_code(const void *code, size_t size);

/* ---- Thread-locals: the entry points that linked code calls ----
 *
 * They find a thread's block from a key. A key with its top bit set is a static area's, and its
 * other 63 bits are a signed offset from the thread pointer. Any other key is an index into the
 * thread's vector; if it is beyond the capacity or its block is NULL, they call tls_make_block. */

/* The argument of __tls_get_addr. */
struct tls_index {
  uint64_t key;
  uint64_t offset;
};

/* The calling thread's address of a variable. Linked code calls it as __tls_get_addr. */
void *tls_get_address(const struct tls_index *index);

/* These follow their own calling conventions, so C only takes their addresses. struct tls_runtime
 * says what their arguments are. */
void tls_static_descriptor(void);
void tls_dynamic_descriptor(void);
void tls_tlv_thunk(void);

/* Learns which registers those entry points and host_lazy_entry must save. Call it before linked
 * code can reach one. Any thread, any number of times. */
void host_prepare_entry_points(void);

/* What the runtime provides to those entry points. The variable uses the initial-exec model, and
 * never holds NULL. */
enum {
  TLS_VECTOR_CAPACITY_OFFSET = 0, /* of a 64-bit count */
  TLS_VECTOR_BLOCKS_OFFSET = 32,  /* of that many pointers */
};
extern _Thread_local struct tls_vector *tls_thread_vector;
uint8_t *tls_make_block(uint64_t key);

/* ---- Lazy functions ---- */

/* What a processor's redirect_stub jumps through. */
struct lazy_slot {
  _Atomic uint64_t target;
  uint64_t (*on_call)(struct lazy_slot *slot);
};

/* A target that calls the slot's on_call, and jumps to its result with every argument register as
 * the caller left it. */
void host_lazy_entry(void);

#endif
