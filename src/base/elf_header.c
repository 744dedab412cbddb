#include "base/elf_header.h"

#include "base/bytes.h"

enum {
  PROGRAM_HEADER_BYTES = 56,
  SECTION_HEADER_BYTES = 64,
};

void elf_header_write(void *header, struct elf_header_fields fields) {
  /* The magic number, then: 64-bit, little-endian, version 1. */
  static const uint8_t identity[] = {0x7f, 'E', 'L', 'F', 2, 1, 1};
  bool has_segments = fields.segment_count != 0;
  uint8_t *bytes = memset(header, 0, ELF_HEADER_BYTES);
  memcpy(bytes, identity, sizeof identity);
  store16(bytes + 16, fields.type);
  store16(bytes + 18, fields.machine);
  store32(bytes + 20, 1);                                       /* e_version */
  store64(bytes + 32, has_segments ? ELF_HEADER_BYTES : 0);     /* e_phoff */
  store64(bytes + 40, fields.sections_at);                      /* e_shoff */
  store16(bytes + 52, ELF_HEADER_BYTES);                        /* e_ehsize */
  store16(bytes + 54, has_segments ? PROGRAM_HEADER_BYTES : 0); /* e_phentsize */
  store16(bytes + 56, fields.segment_count);
  store16(bytes + 58, SECTION_HEADER_BYTES); /* e_shentsize */
  store16(bytes + 60, fields.section_count);
  store16(bytes + 62, fields.section_names);
}
