#include "host/processor.h"

#ifdef __x86_64__

#include <elf.h>

const struct processor host_processor = {
    .machine = GRAFT_MACHINE_X86_64,
    .elf_machine = EM_X86_64,
    .name = "x86_64",
    .emulation = "elf_x86_64",
    .max_page_size = 4096,
    .address_reloc = R_X86_64_64,
    /* clang-format off */
    .entry.instructions = {
        0xf3, 0x0f, 0x1e, 0xfa,  /* endbr64 */
        0x31, 0xed,              /* xor %ebp, %ebp */
        0x48, 0x89, 0xe7,        /* mov %rsp, %rdi */
        0x48, 0x89, 0xd6,        /* mov %rdx, %rsi */
        0x48, 0x83, 0xe4, 0xf0,  /* and $-16, %rsp */
        0xff, 0x15, 10, 0, 0, 0, /* call *function(%rip) */
        0xf4,                    /* hlt */
    },
    /* clang-format on */
};

bool is_plain_relocation(uint32_t type, bool is_pie) {
  switch (type) {
  case R_X86_64_64:
  case R_X86_64_PC32:
  case R_X86_64_PLT32:
  case R_X86_64_GOTPCREL:
  case R_X86_64_GOTPCRELX:
  case R_X86_64_REX_GOTPCRELX:
  case R_X86_64_TLSGD:
  case R_X86_64_TLSLD:
  case R_X86_64_DTPOFF32:
  case R_X86_64_GOTTPOFF:
  case R_X86_64_TPOFF32:
    return true;
  case R_X86_64_32:
  case R_X86_64_32S:
    return !is_pie;
  default:
    return false;
  }
}

uintptr_t interrupted_address(const ucontext_t *context) {
  return (uintptr_t)context->uc_mcontext.gregs[REG_RIP];
}

void undo_call(ucontext_t *context) {
  greg_t *registers = context->uc_mcontext.gregs;
  registers[REG_RIP] = *(const greg_t *)registers[REG_RSP] - 1;
  registers[REG_RSP] += sizeof(greg_t);
}

#endif
