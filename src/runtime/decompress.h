/* Debugging sections that were compressed with -gz. Few links meet one, so the system's zlib or
 * zstd is opened only then. */
#ifndef GRAFT_RUNTIME_DECOMPRESS_H
#define GRAFT_RUNTIME_DECOMPRESS_H

#include "base/bytes.h"

/* Fills `plain` from bytes compressed by an ELFCOMPRESS method. Returns NULL, or why it cannot. */
const char *decompress_section(uint32_t method, struct bytes packed, uint8_t *plain, size_t size);

#endif
