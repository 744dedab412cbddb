/* The records of a 64-bit Mach-O file. Linux has no header for them. */
#ifndef GRAFT_FORMAT_MACHO_LAYOUT_H
#define GRAFT_FORMAT_MACHO_LAYOUT_H

#include <stdint.h>

#define MH_MAGIC 0xfeedfaceU
#define MH_MAGIC_64 0xfeedfacfU

enum {
  CPU_SUBTYPE_BITS = 0x00ffffff,

  MH_OBJECT = 1,
  MH_EXECUTE = 2,
  MH_DYLIB = 6,
  MH_SUBSECTIONS_VIA_SYMBOLS = 0x2000,
};

struct mach_header {
  uint32_t magic, cputype, cpusubtype, filetype, ncmds, sizeofcmds, flags, reserved;
};

enum load_command_type {
  LC_SYMTAB = 0x02,
  LC_DYSYMTAB = 0x0b,
  LC_SEGMENT_64 = 0x19,
  LC_UUID = 0x1b,
  LC_VERSION_MIN_MACOSX = 0x24,
  LC_VERSION_MIN_IPHONEOS = 0x25,
  LC_FUNCTION_STARTS = 0x26,
  LC_DATA_IN_CODE = 0x29,
  LC_SOURCE_VERSION = 0x2a,
  LC_LINKER_OPTION = 0x2d,
  LC_LINKER_OPTIMIZATION_HINT = 0x2e,
  LC_VERSION_MIN_TVOS = 0x2f,
  LC_VERSION_MIN_WATCHOS = 0x30,
  LC_NOTE = 0x31,
  LC_BUILD_VERSION = 0x32,
  LC_ATOM_INFO = 0x36,
  LC_TARGET_TRIPLE = 0x39,
};

struct load_command {
  uint32_t cmd, cmdsize;
};

struct symtab_command {
  uint32_t cmd, cmdsize, symoff, nsyms, stroff, strsize;
};

struct linkedit_data_command {
  uint32_t cmd, cmdsize, dataoff, datasize;
};

struct data_in_code_entry {
  uint32_t offset; /* in an object, an address */
  uint16_t length, kind;
};

enum {
  MACHO_NAME_BYTES = 16, /* a name that long has no NUL */
  MACHO_MAX_SECTIONS = 255,
};

struct segment_command {
  uint32_t cmd, cmdsize;
  char segname[MACHO_NAME_BYTES];
  uint64_t vmaddr, vmsize, fileoff, filesize;
  uint32_t maxprot, initprot, nsects, flags;
};

struct section_header {
  char sectname[MACHO_NAME_BYTES], segname[MACHO_NAME_BYTES];
  uint64_t addr, size;
  uint32_t offset, align, reloff, nreloc, flags, reserved[3];
};

enum section_type {
  S_REGULAR = 0x00,
  S_ZEROFILL = 0x01,
  S_CSTRING_LITERALS = 0x02,
  S_4BYTE_LITERALS = 0x03,
  S_8BYTE_LITERALS = 0x04,
  S_LITERAL_POINTERS = 0x05,
  S_MOD_INIT_FUNC_POINTERS = 0x09,
  S_MOD_TERM_FUNC_POINTERS = 0x0a,
  S_COALESCED = 0x0b,
  S_GB_ZEROFILL = 0x0c,
  S_16BYTE_LITERALS = 0x0e,
  S_THREAD_LOCAL_REGULAR = 0x11,
  S_THREAD_LOCAL_ZEROFILL = 0x12,
  S_THREAD_LOCAL_VARIABLES = 0x13,
  SECTION_TYPE_BITS = 0xff,
};

#define S_ATTR_PURE_INSTRUCTIONS 0x80000000U
#define S_ATTR_NO_DEAD_STRIP 0x10000000U
#define S_ATTR_LIVE_SUPPORT 0x08000000U
#define S_ATTR_DEBUG 0x02000000U
#define S_ATTR_SOME_INSTRUCTIONS 0x00000400U

struct nlist {
  uint32_t n_strx;
  uint8_t n_type, n_sect; /* sections count from one */
  uint16_t n_desc;
  uint64_t n_value; /* an address, not an offset; of a common, its size */
};

enum nlist_type {
  N_EXT = 0x01,
  N_PEXT = 0x10,
  N_STAB = 0xe0,

  N_TYPE = 0x0e,
  N_UNDF = 0x00,
  N_ABS = 0x02,
  N_INDR = 0x0a,
  N_SECT = 0x0e,
};

enum nlist_description {
  REFERENCED_DYNAMICALLY = 0x0010,
  N_NO_DEAD_STRIP = 0x0020,
  N_WEAK_REF = 0x0040,
  N_WEAK_DEF = 0x0080,
  N_SYMBOL_RESOLVER = 0x0100,
  N_ALT_ENTRY = 0x0200,
};

struct relocation_info {
  uint32_t r_address;        /* the field's offset in its section */
  uint32_t r_symbolnum : 24; /* a symbol if r_extern, or else a section */
  uint32_t r_pcrel : 1;
  uint32_t r_length : 2; /* log2 of the field's width */
  uint32_t r_extern : 1;
  uint32_t r_type : 4;
};

#endif
