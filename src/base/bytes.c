#include "base/bytes.h"

uint64_t cursor_unsigned(struct cursor *cursor, size_t width) {
  uint64_t value = 0;
  if (bytes_read(cursor->bytes, cursor->offset, &value, width))
    cursor->offset += width;
  else
    cursor->overrun = true;
  return value;
}

static uint64_t read_leb(struct cursor *cursor, bool is_signed) {
  uint64_t value = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    uint64_t byte = cursor_unsigned(cursor, 1);
    value |= (byte & 0x7f) << shift;
    if (byte & 0x80)
      continue;
    if (is_signed && (byte & 0x40) && shift + 7 < 64)
      value |= UINT64_MAX << (shift + 7);
    return value;
  }
  cursor->overrun = true;
  return 0;
}

uint64_t cursor_uleb(struct cursor *cursor) {
  return read_leb(cursor, false);
}

int64_t cursor_sleb(struct cursor *cursor) {
  return (int64_t)read_leb(cursor, true);
}

const char *cursor_string(struct cursor *cursor) {
  if (cursor->offset < cursor->bytes.size) {
    const uint8_t *start = cursor->bytes.data + cursor->offset;
    const uint8_t *end = memchr(start, '\0', cursor->bytes.size - cursor->offset);
    if (end) {
      cursor->offset += (size_t)(end - start) + 1;
      return (const char *)start;
    }
  }
  cursor->overrun = true;
  return "";
}
