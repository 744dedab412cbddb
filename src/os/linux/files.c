#include "os/files.h"

#include "base/error.h"
#include "os/cancellation.h"
#include "os/pages.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

/* Reading a small file is cheaper than mapping it, and a link may have more than can be mapped. */
enum {
  SMALLEST_MAPPED = 64 << 10,
  READ_STEP = 4096,
  LONGEST_STREAM = 1 << 30
};

static bool read_to_end(struct arena *arena, const char *path, int file, size_t expected,
                        struct bytes *bytes) {
  VECTOR(uint8_t) buffer = {0};
  for (size_t room = expected + 1; VECTOR_RESERVE(arena, &buffer, room); room = 1) {
    ssize_t got = read(file, buffer.items + buffer.count, buffer.capacity - buffer.count);
    if (got == 0) {
      *bytes = (struct bytes){buffer.items, buffer.count};
      return true;
    }
    if (got < 0 && errno != EINTR)
      return error_from_errno(arena->error, "cannot read %s", path);
    buffer.count += got > 0 ? (uint32_t)got : 0;
    if (buffer.count >= LONGEST_STREAM)
      return error_set(arena->error, GRAFT_ERROR_UNSUPPORTED,
                       "%s passes graft's limit of 1 GiB for an input that is not a regular file",
                       path);
  }
  return false;
}

static bool read_open_file(struct arena *arena, const char *path, int file, struct bytes *bytes,
                           bool *is_mapped) {
  struct stat status;
  if (fstat(file, &status) != 0)
    return error_from_errno(arena->error, "cannot read %s", path);
  if (!S_ISREG(status.st_mode))
    return read_to_end(arena, path, file, READ_STEP, bytes);
  if (status.st_size < SMALLEST_MAPPED)
    return read_to_end(arena, path, file, (size_t)status.st_size, bytes);
  void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  if (data == MAP_FAILED)
    return error_from_errno(arena->error, "cannot map %s", path);
  *bytes = (struct bytes){data, (size_t)status.st_size};
  *is_mapped = true;
  return true;
}

bool file_read(struct arena *arena, const char *path, struct bytes *bytes, bool *is_mapped) {
  *is_mapped = false;
  int cancellation = cancellation_disable();
  int file = open(path, O_RDONLY | O_CLOEXEC);
  bool is_read = file < 0 ? error_from_errno(arena->error, "cannot open %s", path)
                          : read_open_file(arena, path, file, bytes, is_mapped);
  if (file >= 0)
    close(file);
  cancellation_restore(cancellation);
  return is_read;
}

void file_expect(struct bytes bytes, bool maps_now) {
  enum {
    MAPPED_BY_A_FAULT = 64 << 10
  };
  if (bytes.size < SMALLEST_MAPPED)
    return;
  /* What must come from disk then comes in large pieces, which are the quickest to map. */
  if (bytes.size >= huge_page_size())
    madvise((void *)bytes.data, bytes.size, MADV_HUGEPAGE);
  /* One fault maps the neighbouring pages too, which is faster than MADV_POPULATE_READ. */
  if (maps_now)
    touch_bytes(bytes, MAPPED_BY_A_FAULT);
}

void file_unmap(struct bytes bytes) {
  munmap((void *)bytes.data, bytes.size);
}

const char *file_find_libgcc(struct arena *arena) {
  struct utsname system;
  const char *pattern =
      uname(&system) == 0
          ? arena_format(arena, "/usr/lib*/gcc/%s-*linux*/*/libgcc.a", system.machine)
          : NULL;
  glob_t found;
  int cancellation = cancellation_disable();
  bool is_found = pattern && glob(pattern, GLOB_NOSORT, NULL, &found) == 0;
  cancellation_restore(cancellation);
  if (!is_found)
    return NULL;
  const char *newest = found.gl_pathv[0];
  for (size_t i = 1; i < found.gl_pathc; i++)
    if (strverscmp(found.gl_pathv[i], newest) > 0)
      newest = found.gl_pathv[i];
  newest = arena_string(arena, newest, strlen(newest));
  globfree(&found);
  return newest;
}
