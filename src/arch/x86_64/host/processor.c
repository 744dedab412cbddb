/* x86-64 as the processor that graft runs on: os/host.h, but for the entry points in tls.S. */
#include "base/bytes.h"
#include "os/host.h"

#include <cpuid.h>
#include <elf.h>
#include <pthread.h>

/* Old C libraries' <elf.h> lacks these. */
#define PROPERTY_X86_FEATURE_1_AND 0xc0000002U
enum {
  FEATURE_IBT = 1,
  FEATURE_SHADOW_STACK = 2
};

const struct host_processor host_processor = {
    .elf_machine = EM_X86_64,
    .relocations = {.absolute = R_X86_64_64,
                    .global_data = R_X86_64_GLOB_DAT,
                    .jump_slot = R_X86_64_JUMP_SLOT,
                    .indirect = R_X86_64_IRELATIVE,
                    .copy = R_X86_64_COPY,
                    .tls_module = R_X86_64_DTPMOD64,
                    .tls_offset = R_X86_64_DTPOFF64,
                    .tls_tp_offset = R_X86_64_TPOFF64,
                    .tls_descriptor = R_X86_64_TLSDESC},
    .protection_property = PROPERTY_X86_FEATURE_1_AND,
    .protection_bits = FEATURE_IBT | FEATURE_SHADOW_STACK,
    .tls_variant = TLS_VARIANT_II,
    .thread_pointer_alignment = 64,
    .address_bits = 47,
    .return_address_column = 16,
};

void *host_thread_pointer(void) {
  void *pointer;
  __asm__("mov %%fs:0, %0" : "=r"(pointer));
  return pointer;
}

uint64_t host_cycles(void) {
  return __builtin_ia32_rdtsc();
}

uint64_t host_call_ifunc_resolver(uint64_t resolver) {
  return ((uint64_t (*)(void))(uintptr_t)resolver)();
}

/* The processor keeps its instruction caches coherent, but valgrind keeps translations of code that
 * is mapped from a file. It takes these rotations, which change nothing, as a client request. */
void host_flush_code(const void *code, size_t size) {
  enum {
    DISCARD_TRANSLATIONS = 0x1002
  };
  uint64_t request[6] = {DISCARD_TRANSLATIONS, (uintptr_t)code, size};
  __asm__ volatile("rol $3, %%rdi; rol $13, %%rdi; rol $61, %%rdi; rol $51, %%rdi\n"
                   "xchg %%rbx, %%rbx"
                   :
                   : "a"(request)
                   : "rdx", "cc", "memory");
}

/* How assembly.h saves the vector registers: with xsave, or with fxsave while the mask is zero. */
uint64_t saved_vector_bytes = 512;
uint32_t saved_vector_mask;

/* Finds how much xsave needs for the registers that a call may change. Matrix tiles are left out:
 * they are large, and no call passes or keeps them. */
static void measure_vector_state(void) {
  enum {
    XSAVE_LEAF = 0xd,
    LEGACY_AND_HEADER_BYTES = 576,
    /* x87, SSE, AVX, the three parts of AVX-512, and APX */
    WANTED = 1 << 0 | 1 << 1 | 1 << 2 | 7 << 5 | 1 << 19,
  };
  unsigned eax, ebx, ecx, edx;
  __cpuid(1, eax, ebx, ecx, edx);
  if (!(ecx & bit_OSXSAVE))
    return;
  __asm__("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
  saved_vector_mask = eax & WANTED;
  saved_vector_bytes = LEGACY_AND_HEADER_BYTES;
  for (unsigned part = 2; part < 32; part++) {
    if (!(saved_vector_mask >> part & 1))
      continue;
    __cpuid_count(XSAVE_LEAF, part, eax, ebx, ecx, edx);
    saved_vector_bytes = max_u64(saved_vector_bytes, (uint64_t)ebx + eax);
  }
}

void host_prepare_entry_points(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, measure_vector_state);
}
