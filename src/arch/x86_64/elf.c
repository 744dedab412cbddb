/* x86-64's table for the ELF reader. */
#include "arch/x86_64/x86_64.h"
#include "format/elf/machine.h"

#include <elf.h>

/* The psABI's relocations for APX instructions, which are newer than glibc's <elf.h>. */
enum {
  APX_CODE_4_GOTPCRELX = 43,
  APX_CODE_4_GOTTPOFF,
  APX_CODE_4_GOTPC32_TLSDESC,
  APX_CODE_5_GOTPCRELX,
  APX_CODE_5_GOTTPOFF,
  APX_CODE_5_GOTPC32_TLSDESC,
  APX_CODE_6_GOTPCRELX,
  APX_CODE_6_GOTTPOFF,
  APX_CODE_6_GOTPC32_TLSDESC,
  TYPE_COUNT,
};

static const uint8_t kind_of_type[TYPE_COUNT] = {
    [R_X86_64_64] = GRAFT_EDGE_POINTER64,
    [R_X86_64_32] = GRAFT_EDGE_POINTER32,
    [R_X86_64_32S] = GRAFT_EDGE_POINTER32_SIGNED,
    [R_X86_64_16] = GRAFT_EDGE_POINTER16,
    [R_X86_64_8] = GRAFT_EDGE_POINTER8,
    [R_X86_64_PC64] = GRAFT_EDGE_DELTA64,
    [R_X86_64_PC32] = GRAFT_EDGE_DELTA32,
    [R_X86_64_PC16] = GRAFT_EDGE_DELTA16,
    [R_X86_64_PC8] = GRAFT_EDGE_DELTA8,
    [R_X86_64_SIZE64] = GRAFT_EDGE_SIZE64,
    [R_X86_64_SIZE32] = GRAFT_EDGE_SIZE32,
    [R_X86_64_PLT32] = GRAFT_X86_BRANCH32,
    [R_X86_64_PLTOFF64] = GRAFT_X86_STUB_OFFSET64,
    [R_X86_64_GOTPCREL] = GRAFT_X86_GOT_DELTA32,
    [R_X86_64_GOTPCREL64] = GRAFT_X86_GOT_DELTA64,
    [R_X86_64_GOTPCRELX] = GRAFT_X86_GOT_LOAD32,
    [R_X86_64_REX_GOTPCRELX] = GRAFT_X86_GOT_LOAD32,
    [APX_CODE_4_GOTPCRELX] = GRAFT_X86_GOT_LOAD32,
    [APX_CODE_5_GOTPCRELX] = GRAFT_X86_GOT_DELTA32,
    [APX_CODE_6_GOTPCRELX] = GRAFT_X86_GOT_DELTA32,
    [R_X86_64_GOT32] = GRAFT_X86_GOT_OFFSET32,
    [R_X86_64_GOT64] = GRAFT_X86_GOT_OFFSET64,
    [R_X86_64_GOTPLT64] = GRAFT_X86_GOT_OFFSET64,
    [R_X86_64_GOTOFF64] = GRAFT_X86_FROM_GOT64,
    [R_X86_64_TPOFF32] = GRAFT_X86_TP_OFFSET32,
    [R_X86_64_TPOFF64] = GRAFT_X86_TP_OFFSET64,
    [R_X86_64_DTPOFF32] = GRAFT_X86_TLS_OFFSET32,
    [R_X86_64_DTPOFF64] = GRAFT_X86_TLS_OFFSET64,
    [R_X86_64_DTPMOD64] = GRAFT_X86_TLS_KEY64,
    [R_X86_64_TLSGD] = GRAFT_X86_TLS_GD32,
    [R_X86_64_TLSLD] = GRAFT_X86_TLS_LD32,
    [R_X86_64_GOTTPOFF] = GRAFT_X86_TLS_IE32,
    [APX_CODE_4_GOTTPOFF] = GRAFT_X86_TLS_IE32,
    [APX_CODE_5_GOTTPOFF] = GRAFT_X86_TLS_IE32,
    [APX_CODE_6_GOTTPOFF] = GRAFT_X86_TLS_IE32,
    [R_X86_64_GOTPC32_TLSDESC] = GRAFT_X86_TLS_DESC32,
    [APX_CODE_4_GOTPC32_TLSDESC] = GRAFT_X86_TLS_DESC32,
    [APX_CODE_5_GOTPC32_TLSDESC] = GRAFT_X86_TLS_DESC32,
    [APX_CODE_6_GOTPC32_TLSDESC] = GRAFT_X86_TLS_DESC32,
};

static const struct elf_special_type special_types[] = {
    {R_X86_64_GOTPC32, .kind = GRAFT_EDGE_DELTA32, .is_to_got = true},
    {R_X86_64_GOTPC64, .kind = GRAFT_EDGE_DELTA64, .is_to_got = true},
    {R_X86_64_TLSDESC_CALL, .kind = GRAFT_EDGE_KEEP_ALIVE},
};

extern const struct elf_machine elf_x86_64;

static size_t convert_plain_rela(const struct elf_rela_batch *batch) {
  return elf_convert_plain_rela(&elf_x86_64, batch);
}

const struct elf_machine elf_x86_64 = {
    .number = EM_X86_64,
    .arch = &arch_x86_64,
    .kind_of_type = kind_of_type,
    .type_count = TYPE_COUNT,
    .first_static_tls_kind = GRAFT_X86_TP_OFFSET32,
    .special_types = special_types,
    .special_type_count = COUNT_OF(special_types),
    .debug_types = {{R_X86_64_64, 8},
                    {R_X86_64_32, 4},
                    {R_X86_64_DTPOFF64, 8},
                    {R_X86_64_DTPOFF32, 4}},
    .convert_plain_rela = GRAFT_FAST_PATHS ? convert_plain_rela : NULL,
    .call_type = R_X86_64_PLT32,
    .delta_type = R_X86_64_PC32,
    .unwind_section_type = 0x70000001, /* SHT_X86_64_UNWIND, which musl's <elf.h> lacks */
    .large_common_section = 0xff02,    /* SHN_X86_64_LCOMMON */
};
