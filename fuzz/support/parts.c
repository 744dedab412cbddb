#include "support/fuzz.h"

#include <stdlib.h>

struct parts parts_split(const uint8_t *data, size_t size) {
  static const char separator[] = "<<part>>";
  struct parts parts = {0};
  while (parts.count < MAX_PARTS) {
    const uint8_t *end = memmem(data, size, separator, strlen(separator));
    size_t length = end ? (size_t)(end - data) : size;
    uint8_t *copy = malloc(length);
    parts.items[parts.count++] = (struct bytes){memcpy(copy, data, length), length};
    if (!end)
      break;
    data = end + strlen(separator);
    size -= length + strlen(separator);
  }
  return parts;
}

void parts_free(struct parts *parts) {
  while (parts->count)
    free((void *)parts->items[--parts->count].data);
}
