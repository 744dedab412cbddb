#include "os/scratch_file.h"

#include "base/name.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static bool is_within_limit(size_t size) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur)
    return true;
  errno = EFBIG;
  return false;
}

bool scratch_file_resize(int file, size_t size) {
  return is_within_limit(size) && ftruncate(file, (off_t)size) == 0;
}

bool scratch_file_write(int file, struct bytes content) {
  if (!is_within_limit(content.size))
    return false;
  for (size_t done = 0; done < content.size;) {
    ssize_t written = write(file, content.data + done, content.size - done);
    if (written < 0 && errno != EINTR)
      return false;
    done += written > 0 ? (size_t)written : 0;
  }
  return true;
}

void scratch_file_unmap_all(int file) {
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
