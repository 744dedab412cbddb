#include "feature/darwin_abi/shims.h"

bool darwin_find_constant(const struct darwin_constant *table, size_t count, int darwin,
                          int *host) {
  for (size_t i = 0; i < count; i++) {
    if (table[i].darwin == darwin) {
      *host = table[i].host;
      return true;
    }
  }
  return false;
}

bool darwin_flags_to_host(const struct darwin_constant *table, size_t count, int darwin,
                          int *host) {
  *host = 0;
  for (size_t i = 0; i < count; i++) {
    if (darwin & table[i].darwin)
      *host |= table[i].host;
    darwin &= ~table[i].darwin;
  }
  return darwin == 0;
}

int darwin_flags_from_host(const struct darwin_constant *table, size_t count, int host) {
  int darwin = 0;
  for (size_t i = 0; i < count; i++)
    if (table[i].host && (host & table[i].host) == table[i].host)
      darwin |= table[i].darwin;
  return darwin;
}
