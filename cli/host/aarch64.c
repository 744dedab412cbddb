#include "host/processor.h"

#ifdef __aarch64__

#include <elf.h>

const struct processor host_processor = {
    .machine = GRAFT_MACHINE_AARCH64,
    .elf_machine = EM_AARCH64,
    .name = "aarch64",
    .emulation = "aarch64linux",
    .max_page_size = 65536,
    .address_reloc = R_AARCH64_ABS64,
    /* clang-format off */
    .entry.instructions = {
        0x5f, 0x24, 0x03, 0xd5, /* bti c */
        0x1d, 0x00, 0x80, 0xd2, /* mov x29, #0 */
        0x1e, 0x00, 0x80, 0xd2, /* mov x30, #0 */
        0xe1, 0x03, 0x00, 0xaa, /* mov x1, x0 */
        0xe0, 0x03, 0x00, 0x91, /* mov x0, sp */
        0x70, 0x00, 0x00, 0x58, /* ldr x16, function */
        0x00, 0x02, 0x3f, 0xd6, /* blr x16 */
        0x00, 0x00, 0x20, 0xd4, /* brk #0 */
    },
    /* clang-format on */
};

bool is_plain_relocation(uint32_t type, bool is_pie) {
  switch (type) {
  case R_AARCH64_ABS64:
  case R_AARCH64_PREL32:
  case R_AARCH64_CALL26:
  case R_AARCH64_JUMP26:
  case R_AARCH64_ADR_PREL_PG_HI21:
  case R_AARCH64_ADD_ABS_LO12_NC:
  case R_AARCH64_LDST8_ABS_LO12_NC:
  case R_AARCH64_LDST16_ABS_LO12_NC:
  case R_AARCH64_LDST32_ABS_LO12_NC:
  case R_AARCH64_LDST64_ABS_LO12_NC:
  case R_AARCH64_LDST128_ABS_LO12_NC:
  case R_AARCH64_ADR_GOT_PAGE:
  case R_AARCH64_LD64_GOT_LO12_NC:
    return true;
  default:
    return false;
  }
}

uintptr_t interrupted_address(const ucontext_t *context) {
  return context->uc_mcontext.pc;
}

void undo_call(ucontext_t *context) {
  enum {
    LINK_REGISTER = 30
  };
  context->uc_mcontext.pc = context->uc_mcontext.regs[LINK_REGISTER] - 1;
}

#endif
