/* The records and constants of 64-bit ELF, under the System V gABI's names. The system's <elf.h>
 * may be old or absent, so this stands in for it: a file includes one or the other. A processor's
 * own numbers are in its folder. */
#ifndef GRAFT_FORMAT_ELF_LAYOUT_H
#define GRAFT_FORMAT_ELF_LAYOUT_H

#include <stdint.h>

#define ELFMAG "\177ELF"

enum {
  SELFMAG = 4,
  EI_CLASS = 4,
  EI_DATA = 5,
  EI_NIDENT = 16,
  ELFCLASS32 = 1,
  ELFCLASS64 = 2,
  ELFDATA2LSB = 1,
  ELFDATA2MSB = 2,
  ET_REL = 1,
  ET_EXEC = 2,
  ET_DYN = 3,
};

typedef struct {
  uint8_t e_ident[EI_NIDENT];
  uint16_t e_type, e_machine;
  uint32_t e_version;
  uint64_t e_entry, e_phoff, e_shoff;
  uint32_t e_flags;
  uint16_t e_ehsize, e_phentsize, e_phnum, e_shentsize, e_shnum, e_shstrndx;
} Elf64_Ehdr;

/* ---- Sections ---- */

/* It can be read where it lies in an input, at any alignment. */
typedef struct __attribute__((packed, may_alias)) {
  uint32_t sh_name, sh_type;
  uint64_t sh_flags, sh_addr, sh_offset, sh_size;
  uint32_t sh_link, sh_info;
  uint64_t sh_addralign, sh_entsize;
} Elf64_Shdr;

enum {
  SHN_UNDEF = 0,
  SHN_LORESERVE = 0xff00,
  SHN_ABS = 0xfff1,
  SHN_COMMON = 0xfff2,
  SHN_XINDEX = 0xffff,
};

enum {
  SHT_NULL = 0,
  SHT_PROGBITS = 1,
  SHT_SYMTAB = 2,
  SHT_STRTAB = 3,
  SHT_RELA = 4,
  SHT_NOTE = 7,
  SHT_NOBITS = 8,
  SHT_REL = 9,
  SHT_INIT_ARRAY = 14,
  SHT_FINI_ARRAY = 15,
  SHT_PREINIT_ARRAY = 16,
  SHT_GROUP = 17,
  SHT_SYMTAB_SHNDX = 18,
  SHT_CREL = 0x40000014, /* LLVM's compact relocations */
  SHT_LOOS = 0x60000000,
  SHT_GNU_SFRAME = 0x6ffffff4,
};

enum {
  SHF_WRITE = 1 << 0,
  SHF_ALLOC = 1 << 1,
  SHF_EXECINSTR = 1 << 2,
  SHF_MERGE = 1 << 4,
  SHF_STRINGS = 1 << 5,
  SHF_INFO_LINK = 1 << 6,
  SHF_LINK_ORDER = 1 << 7,
  SHF_OS_NONCONFORMING = 1 << 8,
  SHF_GROUP = 1 << 9,
  SHF_TLS = 1 << 10,
  SHF_COMPRESSED = 1 << 11,
  SHF_GNU_RETAIN = 1 << 21,
};
#define SHF_EXCLUDE 0x80000000U

enum {
  GRP_COMDAT = 1,
  ELFCOMPRESS_ZLIB = 1,
  ELFCOMPRESS_ZSTD = 2,
};

/* The start of a section that has SHF_COMPRESSED. */
typedef struct {
  uint32_t ch_type, ch_reserved;
  uint64_t ch_size, ch_addralign;
} Elf64_Chdr;

/* ---- Symbols ---- */

typedef struct {
  uint32_t st_name;
  uint8_t st_info, st_other;
  uint16_t st_shndx;
  uint64_t st_value, st_size;
} Elf64_Sym;

#define ELF64_ST_BIND(info) ((info) >> 4)
#define ELF64_ST_TYPE(info) ((info) & 0xf)
#define ELF64_ST_INFO(binding, type) ((binding) << 4 | (type))
#define ELF64_ST_VISIBILITY(other) ((other) & 3)

enum {
  STB_LOCAL = 0,
  STB_GLOBAL = 1,
  STB_WEAK = 2,
  STB_GNU_UNIQUE = 10,

  STT_NOTYPE = 0,
  STT_OBJECT = 1,
  STT_FUNC = 2,
  STT_SECTION = 3,
  STT_FILE = 4,
  STT_COMMON = 5,
  STT_TLS = 6,
  STT_GNU_IFUNC = 10,

  STV_DEFAULT = 0,
  STV_INTERNAL = 1,
  STV_HIDDEN = 2,
  STV_PROTECTED = 3,
};

/* ---- Relocations ---- */

typedef struct {
  uint64_t r_offset, r_info;
} Elf64_Rel;

typedef struct {
  uint64_t r_offset, r_info;
  int64_t r_addend;
} Elf64_Rela;

#define ELF64_R_SYM(info) ((info) >> 32)
#define ELF64_R_TYPE(info) ((info) & 0xffffffff)
#define ELF64_R_INFO(symbol, type) ((uint64_t)(symbol) << 32 | (type))

/* ---- Enough of linked files to tell a shared library from an executable ---- */

typedef struct {
  uint32_t p_type, p_flags;
  uint64_t p_offset, p_vaddr, p_paddr, p_filesz, p_memsz, p_align;
} Elf64_Phdr;

typedef struct {
  int64_t d_tag;
  uint64_t d_val;
} Elf64_Dyn;

enum {
  PT_DYNAMIC = 2,
  DT_FLAGS_1 = 0x6ffffffb,
  DF_1_PIE = 1 << 27,
};

#endif
