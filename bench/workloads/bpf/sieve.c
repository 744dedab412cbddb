/* The sieve of Eratosthenes. BPF has no memset to call, so the table is cleared by words. */
#include "types.h"

static union {
  u8 is_composite[1 << 19];
  u64 words[1 << 16];
} table;

u64 run(const u8 *data, u64 size) {
  u64 limit = size * 8, count = 0;
  if (limit > sizeof table)
    return 0;
  for (u64 i = 0; i < limit / 8; i++)
    table.words[i] = 0;
  for (u64 i = 2; i < limit; i++) {
    if (table.is_composite[i])
      continue;
    count++;
    for (u64 multiple = i * i; multiple < limit; multiple += i)
      table.is_composite[multiple] = 1;
  }
  return count;
}
