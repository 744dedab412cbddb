#include "runtime/decompress.h"

#include <dlfcn.h>
#include <elf.h>

enum {
  ELF_COMPRESS_ZSTD = 2
};

const char *decompress_section(uint32_t method, struct bytes packed, uint8_t *plain, size_t size) {
  bool is_zlib = method == ELFCOMPRESS_ZLIB;
  if (!is_zlib && method != ELF_COMPRESS_ZSTD)
    return "its method is unknown";
  void *library = dlopen(is_zlib ? "libz.so.1" : "libzstd.so.1", RTLD_LAZY);
  if (!library)
    return dlerror();
  void *function = dlsym(library, is_zlib ? "uncompress" : "ZSTD_decompress");
  size_t made = 0;
  if (function && is_zlib) {
    made = size;
    if (((int (*)(void *, size_t *, const void *, size_t))function)(plain, &made, packed.data,
                                                                    packed.size))
      made = 0;
  } else if (function) {
    made = ((size_t (*)(void *, size_t, const void *, size_t))function)(plain, size, packed.data,
                                                                        packed.size);
  }
  dlclose(library);
  return made == size ? NULL : "it is damaged";
}
