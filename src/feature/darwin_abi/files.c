/* macOS's file descriptors, directories and mappings. A flag or command that this system has no
 * match for fails the call with EINVAL. */
#include "feature/darwin_abi/shims.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* A shim for a variadic function names its optional argument. Where Apple passes that differently,
 * the caller goes through an adapter: see os/darwin_host.h. */

/* ---- Opening ---- */

enum {
  DARWIN_AT_FDCWD = -2
};

static const struct darwin_constant open_flags[] = {
    {0x1, O_WRONLY},     {0x2, O_RDWR},          {0x4, O_NONBLOCK},   {0x8, O_APPEND},
    {0x40, O_ASYNC},     {0x80, O_SYNC},         {0x100, O_NOFOLLOW}, {0x200, O_CREAT},
    {0x400, O_TRUNC},    {0x800, O_EXCL},        {0x20000, O_NOCTTY}, {0x100000, O_DIRECTORY},
    {0x400000, O_DSYNC}, {0x1000000, O_CLOEXEC},
};

static const struct darwin_constant at_flags[] = {
    {0x10, AT_EACCESS}, {0x20, AT_SYMLINK_NOFOLLOW}, {0x80, AT_REMOVEDIR}};

static int host_directory(int directory) {
  return directory == DARWIN_AT_FDCWD ? AT_FDCWD : directory;
}

static long darwin_openat(int directory, const char *path, int flags, unsigned mode) {
  if (!darwin_flags_to_host(DARWIN_TABLE(open_flags), flags, &flags))
    return darwin_fail(EINVAL);
  return darwin_result(openat(host_directory(directory), path, flags, mode & ALLPERMS));
}

static long darwin_open(const char *path, int flags, unsigned mode) {
  return darwin_openat(DARWIN_AT_FDCWD, path, flags, mode);
}

static long darwin_unlinkat(int directory, const char *path, int flags) {
  if (!darwin_flags_to_host(DARWIN_TABLE(at_flags), flags, &flags))
    return darwin_fail(EINVAL);
  return darwin_result(unlinkat(host_directory(directory), path, flags));
}

static long darwin_faccessat(int directory, const char *path, int mode, int flags) {
  if (!darwin_flags_to_host(DARWIN_TABLE(at_flags), flags, &flags))
    return darwin_fail(EINVAL);
  return darwin_result(faccessat(host_directory(directory), path, mode, flags));
}

static long darwin_mkdirat(int directory, const char *path, unsigned mode) {
  return darwin_result(mkdirat(host_directory(directory), path, mode));
}

static long darwin_renameat(int from_directory, const char *from, int to_directory,
                            const char *to) {
  return darwin_result(
      renameat(host_directory(from_directory), from, host_directory(to_directory), to));
}

/* The caller's buffer has room for macOS's PATH_MAX, a quarter of this system's. */
static char *darwin_realpath(const char *path, char *buffer) {
  char *resolved = realpath(path, NULL);
  if (!resolved)
    darwin_fail(errno);
  if (!resolved || !buffer)
    return resolved;
  bool fits = memccpy(buffer, resolved, '\0', DARWIN_PATH_MAX);
  free(resolved);
  if (!fits)
    darwin_fail(ENAMETOOLONG);
  return fits ? buffer : NULL;
}

/* ---- Descriptors ---- */

static long darwin_lseek(int file, int64_t offset, int whence) {
  static const struct darwin_constant origins[] = {
      {0, SEEK_SET}, {1, SEEK_CUR}, {2, SEEK_END}, {3, SEEK_HOLE}, {4, SEEK_DATA}};
  if (!darwin_find_constant(DARWIN_TABLE(origins), whence, &whence))
    return darwin_fail(EINVAL);
  return darwin_result(lseek(file, offset, whence));
}

struct darwin_flock {
  int64_t start, length;
  int32_t pid;
  int16_t type, whence;
};

static long lock_range(int file, int command, struct darwin_flock *range) {
  static const struct darwin_constant types[] = {{1, F_RDLCK}, {2, F_UNLCK}, {3, F_WRLCK}};
  int type;
  if (!darwin_find_constant(DARWIN_TABLE(types), range->type, &type))
    return darwin_fail(EINVAL);
  struct flock host = {.l_type = (short)type,
                       .l_whence = range->whence,
                       .l_start = range->start,
                       .l_len = range->length};
  if (fcntl(file, command, &host) != 0)
    return darwin_fail(errno);
  for (size_t i = 0; command == F_GETLK && i < COUNT_OF(types); i++)
    if (types[i].host == host.l_type)
      *range = (struct darwin_flock){host.l_start, host.l_len, host.l_pid, (int16_t)types[i].darwin,
                                     host.l_whence};
  return 0;
}

static long darwin_fcntl(int file, int command, void *argument) {
  enum {
    DARWIN_F_FULLFSYNC = 51
  };
  static const struct darwin_constant commands[] = {
      {0, F_DUPFD}, {1, F_GETFD},  {2, F_SETFD},          {3, F_GETFL},
      {4, F_SETFL}, {5, F_GETOWN}, {6, F_SETOWN},         {7, F_GETLK},
      {8, F_SETLK}, {9, F_SETLKW}, {67, F_DUPFD_CLOEXEC},
  };
  if (command == DARWIN_F_FULLFSYNC)
    return darwin_result(fsync(file));
  if (!darwin_find_constant(DARWIN_TABLE(commands), command, &command))
    return darwin_fail(EINVAL);
  if (command == F_GETLK || command == F_SETLK || command == F_SETLKW)
    return lock_range(file, command, argument);
  int value = (int)(intptr_t)argument;
  if (command == F_SETFL && !darwin_flags_to_host(DARWIN_TABLE(open_flags), value, &value))
    return darwin_fail(EINVAL);
  long result = darwin_result(fcntl(file, command, value));
  return command == F_GETFL && result >= 0
             ? darwin_flags_from_host(DARWIN_TABLE(open_flags), (int)result)
             : result;
}

/* The events up to POLLRDBAND are the same. */
static long darwin_poll(struct pollfd *files, unsigned count, int timeout) {
  for (unsigned i = 0; i < count; i++)
    if (files[i].events & ~(2 * POLLRDBAND - 1))
      return darwin_fail(EINVAL);
  return darwin_result(poll(files, count, timeout));
}

/* ---- stat, with 64-bit inodes. ---- */

struct darwin_stat {
  uint32_t device;
  uint16_t mode, links;
  uint64_t inode;
  uint32_t user, group, special_device;
  struct timespec accessed, modified, changed, born;
  int64_t size, blocks;
  int32_t block_size;
  uint32_t flags, generation, spare[5];
};

static uint32_t darwin_device(dev_t device) {
  return major(device) << 24 | (minor(device) & 0xffffff);
}

static long finish_stat(int result, const struct stat *host, struct darwin_stat *status) {
  if (result != 0)
    return darwin_fail(errno);
  *status = (struct darwin_stat){
      .device = darwin_device(host->st_dev),
      .mode = (uint16_t)host->st_mode,
      .links = (uint16_t)min_u64(host->st_nlink, UINT16_MAX),
      .inode = host->st_ino,
      .user = host->st_uid,
      .group = host->st_gid,
      .special_device = darwin_device(host->st_rdev),
      .accessed = host->st_atim,
      .modified = host->st_mtim,
      .changed = host->st_ctim,
      .born = host->st_ctim, /* as on macOS, where a file system does not record it */
      .size = host->st_size,
      .blocks = host->st_blocks,
      .block_size = (int32_t)host->st_blksize,
  };
  return 0;
}

static long darwin_stat(const char *path, struct darwin_stat *status) {
  struct stat host;
  return finish_stat(stat(path, &host), &host, status);
}

static long darwin_lstat(const char *path, struct darwin_stat *status) {
  struct stat host;
  return finish_stat(lstat(path, &host), &host, status);
}

static long darwin_fstat(int file, struct darwin_stat *status) {
  struct stat host;
  return finish_stat(fstat(file, &host), &host, status);
}

static long darwin_fstatat(int directory, const char *path, struct darwin_stat *status, int flags) {
  struct stat host;
  if (!darwin_flags_to_host(DARWIN_TABLE(at_flags), flags, &flags))
    return darwin_fail(EINVAL);
  return finish_stat(fstatat(host_directory(directory), path, &host, flags), &host, status);
}

/* ---- Directories ---- */

struct darwin_dirent {
  uint64_t inode, seek_offset;
  uint16_t record_length, name_length;
  uint8_t type;
  char name[DARWIN_PATH_MAX];
};

struct darwin_directory {
  int descriptor; /* before macOS 10.8, dirfd is a macro that reads this */
  DIR *host;
  struct darwin_dirent entry;
};

/* Opens `path`, or if it is NULL takes over `file`. */
static struct darwin_directory *open_directory(const char *path, int file) {
  struct darwin_directory *directory = malloc(sizeof *directory);
  if (!directory)
    return NULL;
  directory->host = path ? opendir(path) : fdopendir(file);
  if (directory->host) {
    directory->descriptor = dirfd(directory->host);
    return directory;
  }
  darwin_fail(errno);
  free(directory);
  return NULL;
}

static struct darwin_directory *darwin_opendir(const char *path) {
  return open_directory(path, -1);
}

static struct darwin_directory *darwin_fdopendir(int file) {
  return open_directory(NULL, file);
}

static struct darwin_dirent *darwin_readdir(struct darwin_directory *directory) {
  int before = darwin_errno_begin();
  const struct dirent *host = readdir(directory->host);
  darwin_errno_end(before);
  if (!host)
    return NULL;
  struct darwin_dirent *entry = &directory->entry;
  entry->inode = host->d_ino;
  entry->seek_offset = (uint64_t)host->d_off;
  entry->type = host->d_type;
  entry->name_length = (uint16_t)strnlen(host->d_name, DARWIN_PATH_MAX - 1);
  entry->record_length =
      (uint16_t)align_up(offsetof(struct darwin_dirent, name) + entry->name_length + 1, 4);
  memcpy(entry->name, host->d_name, entry->name_length);
  entry->name[entry->name_length] = '\0';
  return entry;
}

static void darwin_rewinddir(struct darwin_directory *directory) {
  rewinddir(directory->host);
}

static int darwin_dirfd(struct darwin_directory *directory) {
  return directory->descriptor;
}

static long darwin_closedir(struct darwin_directory *directory) {
  long result = darwin_result(closedir(directory->host));
  free(directory);
  return result;
}

/* ---- Mappings ---- */

static long darwin_mmap(void *address, size_t size, int protection, int flags, int file,
                        int64_t offset) {
  enum {
    DARWIN_MAP_NOCACHE = 0x400,
    DARWIN_MAP_JIT = 0x800,
  };
  static const struct darwin_constant map_flags[] = {
      {0x1, MAP_SHARED},       {0x2, MAP_PRIVATE},  {0x10, MAP_FIXED},       {0x40, MAP_NORESERVE},
      {DARWIN_MAP_NOCACHE, 0}, {DARWIN_MAP_JIT, 0}, {0x1000, MAP_ANONYMOUS},
#ifdef MAP_32BIT
      {0x8000, MAP_32BIT},
#endif
  };
  if (!darwin_flags_to_host(DARWIN_TABLE(map_flags), flags, &flags))
    return darwin_fail(EINVAL);
  return darwin_result((long)mmap(address, size, protection, flags, file, offset));
}

static long darwin_msync(void *address, size_t size, int flags) {
  static const struct darwin_constant sync_flags[] = {
      {0x1, MS_ASYNC}, {0x2, MS_INVALIDATE}, {0x10, MS_SYNC}};
  if (!darwin_flags_to_host(DARWIN_TABLE(sync_flags), flags, &flags))
    return darwin_fail(EINVAL);
  return darwin_result(msync(address, size, flags));
}

static long darwin_madvise(void *address, size_t size, int advice) {
  enum {
    DARWIN_MADV_DONTNEED = 4 /* keeps the content, which this system's would zero */
  };
  static const struct darwin_constant kinds[] = {
      {0, MADV_NORMAL},
      {1, MADV_RANDOM},
      {2, MADV_SEQUENTIAL},
      {3, MADV_WILLNEED},
      {DARWIN_MADV_DONTNEED, MADV_NORMAL},
      {5, MADV_FREE},
  };
  if (!darwin_find_constant(DARWIN_TABLE(kinds), advice, &advice))
    return darwin_fail(EINVAL);
  return darwin_result(madvise(address, size, advice));
}

#define INODE64_SHIM(name) DARWIN_SHIM_AS(#name "$INODE64", darwin_##name)
const struct darwin_shim darwin_file_shims[] = {
    DARWIN_SHIM(open),     DARWIN_SHIM(openat),     DARWIN_SHIM(unlinkat), DARWIN_SHIM(faccessat),
    DARWIN_SHIM(mkdirat),  DARWIN_SHIM(renameat),   DARWIN_SHIM(realpath), DARWIN_SHIM(lseek),
    DARWIN_SHIM(fcntl),    DARWIN_SHIM(poll),       INODE64_SHIM(stat),    INODE64_SHIM(lstat),
    INODE64_SHIM(fstat),   INODE64_SHIM(fstatat),   INODE64_SHIM(opendir), INODE64_SHIM(fdopendir),
    INODE64_SHIM(readdir), INODE64_SHIM(rewinddir), DARWIN_SHIM(dirfd),    DARWIN_SHIM(closedir),
    DARWIN_SHIM(mmap),     DARWIN_SHIM(msync),      DARWIN_SHIM(madvise),  {0},
};
