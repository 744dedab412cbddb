#include "os/stub_file.h"

#include "base/error.h"
#include "os/cancellation.h"
#include "os/scratch_file.h"
#include "os/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

/* Appends the number in binary, with "/." and "/" as its digits. Neither changes what a path names.
 */
static char *spell_in_slashes(char *end, uint64_t number) {
  for (; number; number >>= 1) {
    *end++ = '/';
    if (number & 1)
      *end++ = '.';
  }
  return end;
}

/* Descriptor numbers repeat, so each path also spells a serial number. The address of the counter
 * tells apart several copies of graft in one process, which are at least a page apart. */
static char *append_unique_path(char *end, const char *file) {
  enum {
    PAGE_BITS = 12,
    NUMBER_BITS = 45
  };
  static atomic_uint_least64_t serial = 1;
  /* The extra bit gives the first number a fixed count of digits. */
  end = spell_in_slashes(end, (uintptr_t)&serial >> PAGE_BITS | (uint64_t)1 << NUMBER_BITS);
  end = spell_in_slashes(end, serial++);
  *end++ = '/';
  return stpcpy(end, file);
}

/* Writes backwards from `end`. A process's first call of snprintf would cost several page faults.
 */
static const char *spell_in_decimal(char *end, unsigned number) {
  *--end = '\0';
  do
    *--end = (char)('0' + number % 10);
  while (number /= 10);
  return end;
}

enum {
  FOLDER_BYTES = STUB_PATH_BYTES - 256
};

struct failure {
  const char *step;
  int cause;
};

static int note_failure(struct failure *failure, const char *step) {
  *failure = (struct failure){step, errno};
  return -1;
}

/* Not "/proc/self": a debugger opens the path too, and there it would mean the debugger. */
static int open_in_memory(char *path, struct failure *failure) {
  char process[24] = "";
  char number[16];
  if (readlink("/proc/self", process, sizeof process - 1) <= 0)
    return note_failure(failure, "reading /proc/self");
  int file = scratch_file_create("graft-stub");
  if (file < 0)
    return note_failure(failure, "memfd_create");
  /* The "/." components come first, since the kernel walks them more slowly under /proc. */
  char *end = stpcpy(stpcpy(append_unique_path(path, "proc/"), process), "/fd/");
  stpcpy(end, spell_in_decimal(number + sizeof number, (unsigned)file));
  /* The folder is empty once the main thread has exited. */
  struct thread_id self = thread_own_id();
  if (self.thread == self.process || access(path, R_OK) == 0)
    return file;
  note_failure(failure, "reading /proc/self/fd");
  scratch_file_close(file);
  return -1;
}

static int open_on_disk(char *path, struct failure in_memory, graft_error **error) {
  const char *folder = secure_getenv("TMPDIR");
  if (!folder || !*folder || strlen(folder) >= FOLDER_BYTES)
    folder = "/tmp";
  append_unique_path(stpcpy(path, folder), "graft-XXXXXX");
  int cancellation = cancellation_disable();
  int file = mkostemp(path, O_CLOEXEC);
  cancellation_restore(cancellation);
  if (file < 0) {
    error_from_errno(error, "cannot make a stub library in memory (%s: %s), nor in %s",
                     in_memory.step, strerror(in_memory.cause), folder);
    error_hint(error, "allow memfd_create and mount /proc, or point TMPDIR at a writable folder");
  }
  return file;
}

bool stub_file_write(struct bytes content, struct stub_file *file, graft_error **error) {
  struct failure failure = {0};
  file->descriptor = open_in_memory(file->path, &failure);
  file->is_on_disk = file->descriptor < 0;
  if (file->is_on_disk)
    file->descriptor = open_on_disk(file->path, failure, error);
  if (file->descriptor < 0)
    return false;
  if (scratch_file_write(file->descriptor, content))
    return true;
  error_from_errno(error, "cannot write a stub library");
  stub_file_close(file);
  return false;
}

void stub_file_close(const struct stub_file *file) {
  if (file->is_on_disk)
    unlink(file->path);
  scratch_file_close(file->descriptor);
}
