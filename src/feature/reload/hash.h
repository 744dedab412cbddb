/* 64-bit hashes, by which a reload compares what it no longer has with what it is given. They last
 * no longer than the process. */
#ifndef GRAFT_FEATURE_RELOAD_HASH_H
#define GRAFT_FEATURE_RELOAD_HASH_H

#include "base/bytes.h"

uint64_t hash_mix(uint64_t hash, uint64_t value);
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size);
uint64_t hash_text(const char *text);

#endif
