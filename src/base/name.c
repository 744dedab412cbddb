#include "base/name.h"

struct name name_of(const char *text) {
  return name_of_inline(text);
}
