#include "launcher/record.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DAMAGED "its record of the link is damaged\n  remove it, and build again"
#define NO_RECORD "it was not written by graft-launcher"

enum {
  MAX_RECORD_BYTES = 256 << 20
};

struct note_header {
  Elf64_Nhdr sizes;
  char owner[8];
};

bool stamp_file(const char *path, struct file_stamp *stamp) {
  struct stat status;
  if (stat(path, &status) != 0)
    return false;
  *stamp = (struct file_stamp){path, (uint64_t)status.st_size, (uint64_t)status.st_mtim.tv_sec,
                               (uint64_t)status.st_mtim.tv_nsec};
  return true;
}

const char *check_stamps(const struct link_record *record) {
  for (size_t i = 0; i < record->stamps.count; i++) {
    const struct file_stamp *then = &record->stamps.items[i];
    struct file_stamp now;
    if (!stamp_file(then->path, &now))
      return format_text("its input %s is missing: %s\n"
                         "  build again, and keep the objects: the program is linked as it starts",
                         then->path, strerror(errno));
    if (now.size != then->size || now.seconds != then->seconds ||
        now.nanoseconds != then->nanoseconds)
      return format_text("it is stale: its input %s has changed since the link step\n"
                         "  build again, so that the link step runs",
                         then->path);
  }
  return NULL;
}

char *encode_record(const struct link_record *record, size_t *size) {
  char *bytes;
  FILE *out = open_memstream(&bytes, size);
  if (!out)
    exit_out_of_memory();
  for (size_t i = 0; i < record->options.count; i++)
    fprintf(out, "o%s%c", record->options.items[i], '\0');
  for (size_t i = 0; i < record->files.count; i++) {
    const struct input_file *file = &record->files.items[i];
    fprintf(out, "%c%" PRIu64 " %s%c", file->is_shared_library ? 'l' : 'i', file->flags, file->path,
            '\0');
  }
  for (size_t i = 0; i < record->stamps.count; i++) {
    const struct file_stamp *stamp = &record->stamps.items[i];
    fprintf(out, "s%" PRIu64 " %" PRIu64 " %" PRIu64 " %s%c", stamp->size, stamp->seconds,
            stamp->nanoseconds, stamp->path, '\0');
  }
  if (record->driver_line)
    fprintf(out, "d%" PRIu64 " %s%c", record->driver_digest, record->driver_line, '\0');
  if (fclose(out) != 0)
    exit_out_of_memory();
  char *copy = copy_text(bytes, *size);
  free(bytes);
  return copy;
}

/* Reads a number and the space after it. */
static bool take_number(char **text, uint64_t *number) {
  if (!isdigit((unsigned char)**text))
    return false;
  *number = strtoull(*text, text, 10);
  return *(*text)++ == ' ';
}

static bool decode_entry(char *entry, struct link_record *record) {
  char *rest = entry + 1;
  struct input_file file = {.is_shared_library = entry[0] == 'l'};
  struct file_stamp stamp;
  switch (entry[0]) {
  case 'o':
    LIST_ADD(&record->options, rest);
    return true;
  case 'i':
  case 'l':
    if (!take_number(&rest, &file.flags))
      return false;
    file.path = rest;
    LIST_ADD(&record->files, file);
    return true;
  case 's':
    if (!take_number(&rest, &stamp.size) || !take_number(&rest, &stamp.seconds) ||
        !take_number(&rest, &stamp.nanoseconds))
      return false;
    stamp.path = rest;
    LIST_ADD(&record->stamps, stamp);
    return true;
  case 'd':
    if (!take_number(&rest, &record->driver_digest))
      return false;
    record->driver_line = rest;
    return true;
  default:
    return false;
  }
}

static const char *decode_note(const char *note, size_t size, struct link_record *record) {
  struct note_header header;
  if (size < sizeof header)
    return NO_RECORD;
  memcpy(&header, note, sizeof header);
  if (header.sizes.n_namesz != sizeof RECORD_OWNER ||
      memcmp(header.owner, RECORD_OWNER, sizeof RECORD_OWNER) != 0)
    return NO_RECORD;
  if (header.sizes.n_type != RECORD_VERSION)
    return format_text("its record of the link has version %u, and graft %s reads version %d\n"
                       "  remove it and build again, or install a newer graft",
                       header.sizes.n_type, graft_version(), RECORD_VERSION);
  size_t length = header.sizes.n_descsz;
  if (length > size - sizeof header)
    return DAMAGED;
  *record = (struct link_record){0};
  char *text = copy_text(note + sizeof header, length);
  for (char *entry = text; entry < text + length; entry += strlen(entry) + 1)
    if (!decode_entry(entry, record))
      return DAMAGED;
  return record->files.count && !text[length - 1] ? NULL : DAMAGED;
}

static bool read_at(int file, void *bytes, size_t size, uint64_t offset) {
  return pread(file, bytes, size, (off_t)offset) == (ssize_t)size;
}

static const char *read_note(int file, struct link_record *record) {
  Elf64_Ehdr header;
  if (!read_at(file, &header, sizeof header, 0) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
    return NO_RECORD;
  for (size_t i = 0; i < header.e_phnum; i++) {
    Elf64_Phdr segment;
    if (!read_at(file, &segment, sizeof segment, header.e_phoff + i * sizeof segment))
      break;
    if (segment.p_type != PT_NOTE || segment.p_filesz > MAX_RECORD_BYTES)
      continue;
    char *note = allocate(segment.p_filesz, 1);
    if (!read_at(file, note, segment.p_filesz, segment.p_offset))
      return DAMAGED;
    return decode_note(note, segment.p_filesz, record);
  }
  return NO_RECORD;
}

const char *read_record(const char *path, struct link_record *record) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return format_text("it cannot be opened: %s", strerror(errno));
  const char *problem = read_note(file, record);
  close(file);
  return problem;
}

static int copy_first_object(struct dl_phdr_info *object, size_t size, void *copy) {
  *(struct dl_phdr_info *)copy = *object;
  return 1;
}

const char *read_own_record(struct link_record *record) {
  struct dl_phdr_info self = {0};
  dl_iterate_phdr(copy_first_object, &self);
  for (const Elf64_Phdr *segment = self.dlpi_phdr; segment < self.dlpi_phdr + self.dlpi_phnum;
       segment++)
    if (segment->p_type == PT_NOTE)
      return decode_note((const char *)(self.dlpi_addr + segment->p_vaddr), segment->p_filesz,
                         record);
  return NO_RECORD;
}
