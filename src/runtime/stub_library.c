#include "runtime/stub_library.h"

#include "base/elf_header.h"
#include "base/error.h"
#include "os/lock.h"
#include "os/scratch_file.h"
#include "runtime/libraries.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

void stub_header_init(struct stub_header *header) {
  *header = (struct stub_header){0};
  stub_header_add(header, (Elf64_Phdr){.p_type = PT_GNU_STACK, .p_flags = PF_R | PF_W});
}

void stub_header_add(struct stub_header *header, Elf64_Phdr segment) {
  uint16_t count = header->elf.e_phnum;
  header->segments[count] = segment;
  elf_header_write(&header->elf,
                   (struct elf_header_fields){ET_DYN, EM_X86_64, .segment_count = count + 1});
}

/* glibc takes two libraries with one path for the same library, and descriptor numbers repeat. So
 * each path spells a serial number, in binary, with "/." and "//". The address of the counter tells
 * apart several copies of graft in one process. */
static void name_uniquely(char *path, const char *folder, const char *file) {
  static atomic_uint_least64_t serial;
  uint64_t numbers[] = {(uintptr_t)&serial, ++serial};
  char *end = stpcpy(path, folder);
  for (size_t i = 0; i < COUNT_OF(numbers); i++)
    for (unsigned bit = 0; bit < 48; bit++)
      end = stpcpy(end, numbers[i] >> bit & 1 ? "/." : "/");
  stpcpy(stpcpy(end, "/"), file);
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
  char folder[48];
  char number[16];
  if (readlink("/proc/self", process, sizeof process - 1) <= 0)
    return note_failure(failure, "reading /proc/self");
  int file = memfd_create("graft-stub", MFD_CLOEXEC);
  if (file < 0)
    return note_failure(failure, "memfd_create");
  snprintf(folder, sizeof folder, "/proc/%s/fd", process);
  snprintf(number, sizeof number, "%d", file);
  name_uniquely(path, folder, number);
  /* The folder is empty once the main thread has exited. */
  if (access(path, R_OK) == 0)
    return file;
  note_failure(failure, "reading /proc/self/fd");
  close(file);
  return -1;
}

static int open_on_disk(char *path, struct failure in_memory, graft_error **error) {
  const char *folder = secure_getenv("TMPDIR");
  if (!folder || !*folder || strlen(folder) >= FOLDER_BYTES)
    folder = "/tmp";
  name_uniquely(path, folder, "graft-XXXXXX");
  int file = mkostemp(path, O_CLOEXEC);
  if (file < 0) {
    error_from_errno(error, "cannot make a stub library in memory (%s: %s), nor in %s",
                     in_memory.step, strerrordesc_np(in_memory.cause), folder);
    error_hint(error, "allow memfd_create and mount /proc, or point TMPDIR at a writable folder");
  }
  return file;
}

static void *load(const char *path, int mode, graft_error **error) {
  fork_block();
  void *library = dlopen(path, mode);
  fork_unblock();
  if (library) {
    /* The path is about to name some other file. Debuggers pass over a library that has none. */
    library_map(library)->l_name[0] = '\0';
    return library;
  }
  const char *cause = dlerror();
  size_t length = strlen(path);
  if (!strncmp(cause, path, length) && cause[length] == ':')
    cause += length + 2;
  error_set(error, GRAFT_ERROR_SYSTEM, STUB_REFUSAL "%s", cause);
  return NULL;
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
  close(file->descriptor);
}

void *stub_library_open(struct bytes content, int mode, graft_error **error) {
  struct stub_file file;
  if (!stub_file_write(content, &file, error))
    return NULL;
  void *library = load(file.path, mode, error);
  /* glibc abandons a library's first mapping if a later one fails. */
  if (!library)
    scratch_file_unmap_all(file.descriptor);
  stub_file_close(&file);
  return library;
}

uint64_t stub_library_bias(void *library) {
  return library_map(library)->l_addr;
}
