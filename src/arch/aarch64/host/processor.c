/* AArch64 as the processor that graft runs on: os/host.h, but for the entry points in tls.S. */
#include "os/host.h"

#include <elf.h>
#include <errno.h>
#include <sys/auxv.h>

/* Old C libraries' <elf.h> lacks these. */
#define PROPERTY_AARCH64_FEATURE_1_AND 0xc0000000U
enum {
  FEATURE_SIGNED_RETURNS = 2,
  FEATURE_GUARDED_CONTROL_STACK = 4
};

const struct host_processor host_processor = {
    .elf_machine = EM_AARCH64,
    .relocations = {.absolute = R_AARCH64_ABS64,
                    .global_data = R_AARCH64_GLOB_DAT,
                    .jump_slot = R_AARCH64_JUMP_SLOT,
                    .copy = R_AARCH64_COPY,
                    .indirect = R_AARCH64_IRELATIVE,
                    .tls_module = R_AARCH64_TLS_DTPMOD,
                    .tls_offset = R_AARCH64_TLS_DTPREL,
                    .tls_tp_offset = R_AARCH64_TLS_TPREL,
                    .tls_descriptor = R_AARCH64_TLSDESC,
                    .jump_slot_has_addend = true},
    /* Not BTI: the loader would then enforce it, on modules that may have no landing pads. */
    .protection_property = PROPERTY_AARCH64_FEATURE_1_AND,
    .protection_bits = FEATURE_SIGNED_RETURNS | FEATURE_GUARDED_CONTROL_STACK,
    .tls_variant = TLS_VARIANT_I,
    .thread_pointer_alignment = 16,
    .address_bits = 48,
    .return_address_column = 30,
    .needs_core_sync = true,
};

void *host_thread_pointer(void) {
  void *pointer;
  __asm__("mrs %0, tpidr_el0" : "=r"(pointer));
  return pointer;
}

uint64_t host_cycles(void) {
  return 0;
}

/* The System V ABI for AArch64 gives the arguments, in its section on indirect functions. */
uint64_t host_call_ifunc_resolver(uint64_t resolver) {
  enum {
    AUXILIARY_HWCAP2 = 26,
    AUXILIARY_HWCAP3 = 29,
    AUXILIARY_HWCAP4 = 30
  };
  const uint64_t has_second_argument = (uint64_t)1 << 62;
  int saved_errno = errno; /* an older kernel lacks some of them */
  const uint64_t capabilities[5] = {sizeof capabilities, getauxval(AT_HWCAP),
                                    getauxval(AUXILIARY_HWCAP2), getauxval(AUXILIARY_HWCAP3),
                                    getauxval(AUXILIARY_HWCAP4)};
  errno = saved_errno;
  return ((uint64_t (*)(uint64_t, const uint64_t *))(uintptr_t)resolver)(
      capabilities[1] | has_second_argument, capabilities);
}

/* Instruction fetch does not see stores until software says so. docs/aarch64.md has the whole
 * argument. The first barrier completes the stores, which may have gone through another mapping.
 * The builtin then cleans the data cache and invalidates the instruction cache over the range, on
 * every core, and resynchronises this one. code_publish resynchronises the others. */
void host_flush_code(const void *code, size_t size) {
  char *start = (char *)(uintptr_t)code;
  __asm__ volatile("dsb ish" ::: "memory");
  __builtin___clear_cache(start, start + size);
}

/* Whether lazy.S has scalable vectors to save. */
_Atomic bool host_has_sve;

void host_prepare_entry_points(void) {
  enum {
    HWCAP_BIT_SVE = 1 << 22
  };
  host_has_sve = getauxval(AT_HWCAP) & HWCAP_BIT_SVE;
}
