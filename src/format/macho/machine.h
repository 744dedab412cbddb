/* What the Mach-O reader needs to know about a processor: one constant table in its folder. */
#ifndef GRAFT_FORMAT_MACHO_MACHINE_H
#define GRAFT_FORMAT_MACHO_MACHINE_H

#include "graph/arch.h"
#include "graph/unwind.h"

/* A relocation's r_pcrel, r_length and r_extern, as one bit in a set. */
#define MACHO_FORM(pcrel, length, is_extern) (1U << ((pcrel) | (length) << 1 | (is_extern) << 3))
#define MACHO_ANY_TARGET(pcrel, length)                                                            \
  (MACHO_FORM(pcrel, length, 0) | MACHO_FORM(pcrel, length, 1))

/* The last byte of a relocation_info, which has every field but the address and the target. */
#define MACHO_LAST_BYTE(type, pcrel, length, is_extern)                                            \
  ((type) << 4 | (is_extern) << 3 | (length) << 1 | (pcrel))

enum {
  MACHO_RELOC_UNSIGNED = 0, /* a plain pointer, on every processor */
  MACHO_RELOC_TYPES = 16,
};

enum macho_relocation_trait {
  MACHO_SUBTRACTOR = 1 << 0,      /* names b in `a - b`; an UNSIGNED that names a follows */
  MACHO_ADDEND = 1 << 1,          /* its r_symbolnum is the addend of the relocation that follows */
  MACHO_TAKES_ADDEND = 1 << 2,    /* it may follow one of those */
  MACHO_NO_FIELD_ADDEND = 1 << 3, /* what its field holds is not an addend */
  MACHO_THREAD_LOCAL = 1 << 4,    /* its target is a thread-local */
};

struct macho_relocation_type {
  const char *name;    /* NULL if the processor has no such type */
  uint16_t forms;      /* the MACHO_FORMs that are allowed */
  uint8_t kinds[4];    /* of its edge, by r_length */
  uint8_t traits;      /* macho_relocation_trait bits */
  uint8_t bytes_after; /* of its instruction, that follow the field */
  const char *refusal; /* if set, graft does not link this type, for this reason */
};

/* Whether Apple's compilers call a function as this system's do. */
enum macho_convention {
  MACHO_SAME_CONVENTION,
  MACHO_IMPORT_DIFFERS, /* not if it is the C library's, but a function of the link's own may be */
  MACHO_ALWAYS_DIFFERS, /* not even if an object of another format defines it in the link */
};

struct macho_machine {
  uint32_t cpu_type;
  uint32_t generic_subtype; /* whose code runs on every processor of the type */
  const char *name;         /* as in clang's -arch */
  const struct arch *arch;
  /* If `refusal` is set, objects of this subtype are refused for that reason. */
  struct {
    uint32_t number;
    const char *refusal;
  } refused_subtype;

  struct macho_relocation_type types[MACHO_RELOC_TYPES];
  /* May be NULL. For a 32-bit field with MACHO_NO_FIELD_ADDEND: checks the instruction there, and
   * changes *kind if the edge depends on it. Returns NULL, or what is wrong. */
  const char *(*check_instruction)(unsigned type, uint32_t instruction, unsigned *kind);
  /* For the fast path, by MACHO_LAST_BYTE: the edge kinds of common relocations whose field is a
   * 32-bit distance from the field's end, and zero for all others. */
  const uint8_t *common_kinds;

  bool marks_data_in_code; /* whether LC_DATA_IN_CODE becomes symbols, for disassemblers */

  /* By the name of an external. os/darwin_host.h serves those that differ. */
  enum macho_convention (*convention_of)(const char *name);

  /* Compact unwind. The mode is bits 24 to 27 of a record's encoding. */
  uint8_t dwarf_mode; /* the mode that says to use the object's own FDE */
  /* Describes the frame of the function `code`. False if the encoding makes no sense. */
  bool (*expand_compact_unwind)(uint32_t encoding, struct bytes code, struct cfa_program *program);
};

/* The processors of this build, ending with NULL. The registry defines it. */
extern const struct macho_machine *const macho_machines[];

static inline uint32_t compact_unwind_bits(uint32_t encoding, unsigned first, unsigned count) {
  return encoding >> first & ((1U << count) - 1);
}

static inline uint32_t compact_unwind_mode(uint32_t encoding) {
  return compact_unwind_bits(encoding, 24, 4);
}

#endif
