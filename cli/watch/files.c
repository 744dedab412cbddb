/* Looking at the program's inputs from inside its process.
 *
 * The program may close descriptors that it did not open, as daemons do, and its own files then get
 * their numbers. So the watcher holds no descriptor while it waits, and polls with stat instead. */
#include "watch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int64_t nanoseconds(struct timespec time) {
  return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

struct file_state state_of(const char *path) {
  struct stat status;
  if (stat(path, &status) != 0)
    return (struct file_state){0};
  return (struct file_state){status.st_dev, status.st_ino, (uint64_t)status.st_size,
                             nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
}

bool is_same_state(struct file_state a, struct file_state b) {
  return a.device == b.device && a.inode == b.inode && a.size == b.size &&
         a.modified_ns == b.modified_ns && a.changed_ns == b.changed_ns;
}

static bool is_open_on(int file, const struct stat *expected) {
  struct stat status;
  return fstat(file, &status) == 0 && status.st_dev == expected->st_dev &&
         status.st_ino == expected->st_ino;
}

/* Even this descriptor could be closed and reused at any moment. pread takes nothing from a pipe or
 * a socket and moves no file's offset, and what it read counts only if the file is still ours. */
bool read_content(const char *path, struct content *content) {
  enum {
    PROC_FILE_BYTES = 4096 /* those files give their size as zero */
  };
  struct stat status;
  int file = stat(path, &status) == 0 ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
  if (file < 0)
    return false;
  size_t room = status.st_size ? (size_t)status.st_size : PROC_FILE_BYTES;
  char *bytes = malloc(room + 1);
  size_t size = 0;
  ssize_t got = bytes ? 1 : -1;
  while (got > 0 && size < room) {
    got = pread(file, bytes + size, room - size, (off_t)size);
    size += got > 0 ? (size_t)got : 0;
  }
  int cause = errno;
  struct stat renamed; /* over the first, between stat and open */
  bool is_ours = is_open_on(file, &status);
  if (is_ours || (stat(path, &renamed) == 0 && is_open_on(file, &renamed)))
    close(file);
  errno = is_ours ? cause : EAGAIN;
  if (got < 0 || !is_ours) {
    free(bytes);
    return false;
  }
  bytes[size] = '\0';
  *content = (struct content){bytes, size};
  return true;
}

bool is_system_file(const char *path) {
  return starts_with(path, "/usr/lib") || starts_with(path, "/lib/") ||
         starts_with(path, "/lib64/") || starts_with(path, "/usr/local/lib");
}

static bool file_starts_with(const char *path, const char *magic) {
  char head[sizeof "!<thin>"] = {0};
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0)
    return false;
  bool is_read = pread(file, head, sizeof head - 1, 0) > 0;
  close(file);
  return is_read && starts_with(head, magic);
}

/* Nobody edits the system's archives, and their functions are faster without stubs. */
struct watched_file describe_input(struct input_file *input) {
  char *here = input->path[0] == '/' ? NULL : getcwd(NULL, 0);
  struct watched_file file = {.path = here ? format_text("%s/%s", here, input->path) : input->path};
  free(here);
  file.running = file.seen = state_of(file.path);
  if (input->is_shared_library || (input->flags & GRAFT_INPUT_FALLBACK))
    file.role = ROLE_FIXED;
  else if (file_starts_with(file.path, "!<"))
    file.role = is_system_file(file.path) ? ROLE_FIXED : ROLE_ARCHIVE;
  if (file.role == ROLE_ARCHIVE)
    input->flags |= GRAFT_INPUT_RELOADABLE;
  /* A thin archive's members are found from its name. */
  if (file.role == ROLE_ARCHIVE && file_starts_with(file.path, "!<thin>"))
    input->path = file.path;
  file.input = *input;
  return file;
}
