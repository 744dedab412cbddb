#include "switch.h"
u64 other(u64 k, u64 x) {
  SW13(k, x, 3) return x;
}
