#include "host/scratch_file.h"

#include <errno.h>
#include <sys/resource.h>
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
