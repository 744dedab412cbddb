/* Both files belong to the process, and each link appends to them with one write. No descriptor
 * stays open, so a program that closes them all, or forks, needs no care. */
#include "feature/debug/perf.h"

#include "base/error.h"
#include "os/cancellation.h"
#include "os/clock.h"
#include "os/host.h"
#include "os/lock.h"
#include "os/pages.h"
#include "os/scratch_file.h"
#include "os/thread.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef VECTOR(uint8_t) buffer;

static bool append(struct arena *arena, buffer *out, const void *bytes, size_t size) {
  if (!VECTOR_RESERVE(arena, out, size + 1))
    return false;
  memcpy(out->items + out->count, bytes, size);
  out->count += (uint32_t)size;
  return true;
}

/* perf prints names as they are, and in a map a newline would start an entry. */
static bool append_name(struct arena *arena, buffer *out, const char *name) {
  for (size_t i = 0; name[i]; i++) {
    char escape[sizeof "\\xff"];
    bool is_plain = !is_control_character(name, i);
    if (!is_plain)
      snprintf(escape, sizeof escape, "\\x%02x", (unsigned char)name[i]);
    if (!append(arena, out, is_plain ? name + i : escape, is_plain ? 1 : sizeof escape - 1))
      return false;
  }
  return true;
}

/* O_NOFOLLOW, because anyone can put a link in /tmp. Returns the open file, or -1. */
static int write_file(const char *path, int flags, struct bytes content, graft_error **error) {
  int cancellation = cancellation_disable();
  int file = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC | flags, 0644);
  cancellation_restore(cancellation);
  if (file >= 0 && scratch_file_write(file, content))
    return file;
  error_from_errno(error, "cannot write %s for perf", path);
  if (file >= 0)
    scratch_file_close(file);
  return -1;
}

static bool append_to_file(const char *path, const buffer *content, graft_error **error) {
  int file = write_file(path, O_APPEND, (struct bytes){content->items, content->count}, error);
  if (file >= 0)
    scratch_file_close(file);
  return file >= 0;
}

bool perf_write_map(struct arena *arena, const struct perf_function *functions, size_t count) {
  buffer text = {0};
  char field[48];
  for (const struct perf_function *function = functions; count--; function++) {
    int length = snprintf(field, sizeof field, "%" PRIx64 " %" PRIx64 " ", function->address,
                          function->size);
    if (!append(arena, &text, field, (size_t)length) ||
        !append_name(arena, &text, function->name) || !append(arena, &text, "\n", 1))
      return false;
  }
  snprintf(field, sizeof field, "/tmp/perf-%d.map", getpid());
  return append_to_file(field, &text, arena->error);
}

/* The layouts are those of perf's jitdump specification. Times are on the clock of `perf record -k
 * 1`. */
struct jitdump_header {
  uint32_t magic, version, size, machine, padding, process;
  uint64_t time, flags;
};

/* The name, a NUL and the code follow. */
struct jitdump_code_load {
  uint32_t kind, size;
  uint64_t time;
  uint32_t process, thread;
  uint64_t virtual_address, code_address, code_size, serial;
};

static struct {
  pthread_mutex_t mutex;
  pid_t process; /* that the file was made for */
  char path[PATH_MAX];
  atomic_uint_least64_t serial;
} jitdump = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static bool create_jitdump(graft_error **error) {
  const char *folder = secure_getenv("JITDUMPDIR");
  folder = folder && *folder ? folder : ".";
  char name[32];
  size_t name_size = (size_t)snprintf(name, sizeof name, "/jit-%d.dump", getpid()) + 1;
  if (!realpath(folder, jitdump.path) || strlen(jitdump.path) + name_size > sizeof jitdump.path)
    return error_from_errno(error, "cannot write a jitdump in %s", folder);
  memcpy(strchr(jitdump.path, '\0'), name, name_size);

  struct jitdump_header header = {
      0x4a695444,          1, sizeof header, host_processor.elf_machine, 0, (uint32_t)getpid(),
      clock_nanoseconds(), 0};
  int file = write_file(jitdump.path, O_TRUNC,
                        (struct bytes){(const uint8_t *)&header, sizeof header}, error);
  if (file < 0)
    return false;
  /* perf learns of the file by seeing it mapped as code, even if it attaches later. */
  if (!pages_map_file(NULL, page_size(), PAGES_READ_EXECUTE, file, 0, false))
    error_from_errno(error,
                     "cannot map %s as code for perf; set JITDUMPDIR to a folder that allows it",
                     jitdump.path);
  else
    jitdump.process = getpid();
  scratch_file_close(file);
  return jitdump.process == getpid();
}

static bool append_code_load(struct arena *arena, buffer *out,
                             const struct perf_function *function) {
  struct jitdump_code_load record = {
      .time = clock_nanoseconds(),
      .process = (uint32_t)getpid(),
      .thread = (uint32_t)thread_own_id().thread,
      .virtual_address = function->address,
      .code_address = function->address,
      .code_size = function->size,
      .serial = jitdump.serial++,
  };
  uint32_t start = out->count;
  if (!append(arena, out, &record, sizeof record) || !append_name(arena, out, function->name) ||
      !append(arena, out, "", 1) ||
      !append(arena, out, (const void *)(uintptr_t)function->address, function->size))
    return false;
  store32(out->items + start + offsetof(struct jitdump_code_load, size), out->count - start);
  return true;
}

bool perf_write_jitdump(struct arena *arena, const struct perf_function *functions, size_t count) {
  buffer records = {0};
  for (size_t i = 0; i < count; i++)
    if (!append_code_load(arena, &records, &functions[i]))
      return false;
  fork_block();
  pthread_mutex_lock(&jitdump.mutex);
  bool is_written = (jitdump.process == getpid() || create_jitdump(arena->error)) &&
                    append_to_file(jitdump.path, &records, arena->error);
  pthread_mutex_unlock(&jitdump.mutex);
  fork_unblock();
  return is_written;
}
