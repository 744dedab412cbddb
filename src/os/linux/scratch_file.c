#include "os/scratch_file.h"

#include "base/name.h"
#include "os/cancellation.h"
#include "os/pages.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

int scratch_file_create(const char *label) {
  return memfd_create(label, MFD_CLOEXEC);
}

void scratch_file_close(int file) {
  int cause = errno;
  int cancellation = cancellation_disable();
  close(file);
  cancellation_restore(cancellation);
  errno = cause;
}

/* Whether the file may have `size` bytes, or that many more than it has. */
static bool is_within_limit(int file, size_t size, bool is_added) {
  struct rlimit limit;
  struct stat status = {0};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY)
    return true;
  if (is_added && fstat(file, &status) != 0)
    return false;
  if (range_fits((uint64_t)status.st_size, size, limit.rlim_cur))
    return true;
  errno = EFBIG;
  return false;
}

bool scratch_file_resize(int file, size_t size) {
  return is_within_limit(file, size, false) && ftruncate(file, (off_t)size) == 0;
}

/* The kernel's fault-around maps pages that were written, but not those that fallocate made. */
bool scratch_file_allocate(int file, size_t start, size_t size) {
  bool is_allocated = is_within_limit(file, size, false);
  int cancellation = cancellation_disable();
  for (size_t end = size; is_allocated && end > start; end -= page_size())
    is_allocated = pwrite(file, "", 1, (off_t)end - 1) == 1;
  cancellation_restore(cancellation);
  return is_allocated;
}

bool scratch_file_write(int file, struct bytes content) {
  if (!is_within_limit(file, content.size, true))
    return false;
  int cancellation = cancellation_disable();
  size_t done = 0;
  while (done < content.size) {
    ssize_t written = write(file, content.data + done, content.size - done);
    if (written < 0 && errno != EINTR)
      break;
    done += written > 0 ? (size_t)written : 0;
  }
  cancellation_restore(cancellation);
  return done == content.size;
}

static void unmap_all(int file) {
  struct stat status;
  FILE *maps = fstat(file, &status) == 0 ? fopen("/proc/thread-self/maps", "re") : NULL;
  if (!maps)
    return;
  char wanted[48];
  snprintf(wanted, sizeof wanted, " %02x:%02x %lu ", major(status.st_dev), minor(status.st_dev),
           status.st_ino);
  /* Each line is "START-END rwxp OFFSET MAJOR:MINOR INODE PATH". */
  char *line = NULL;
  for (size_t room = 0; getline(&line, &room, maps) > 0;) {
    char *rest;
    uintptr_t start = strtoul(line, &rest, 16);
    uintptr_t end = strtoul(rest + 1, &rest, 16);
    if (after_prefix(strchr(rest + sizeof " rwxp", ' '), wanted))
      munmap((void *)start, end - start);
  }
  free(line);
  fclose(maps);
}

void scratch_file_unmap_all(int file) {
  int cancellation = cancellation_disable();
  unmap_all(file);
  cancellation_restore(cancellation);
}
