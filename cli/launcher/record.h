/* The record of a link, which graft-launcher stores in the executable that it writes.
 *
 * It is the content of an ELF note whose owner is "graft" and whose type is the format's version.
 * In version 1 it is a series of NUL-terminated entries, each starting with a letter:
 *
 *   oWORD                      a word of the options for `graft run`
 *   iFLAGS PATH                an input, with its graft_input_flag bits in decimal
 *   lFLAGS PATH                the same, for a shared library
 *   sSIZE SECONDS NANOS PATH   a file that must still have this size and modification time
 *   dDIGEST LINE               the linker's command as the compiler printed it, for the next link
 *                              step; see driver.c. Running the executable does not use it.
 *
 * Paths are absolute. Every later graft must read this version, so a change needs a new one. */
#ifndef GRAFT_CLI_LAUNCHER_RECORD_H
#define GRAFT_CLI_LAUNCHER_RECORD_H

#include "command.h"

#define RECORD_OWNER "graft"

enum {
  RECORD_VERSION = 1
};

struct file_stamp {
  const char *path;
  uint64_t size, seconds, nanoseconds;
};

struct link_record {
  word_list options;
  input_file_list files;
  LIST(struct file_stamp) stamps;
  uint64_t driver_digest;
  const char *driver_line; /* or NULL */
};

/* Returns false, with errno set, if the file cannot be reached. */
bool stamp_file(const char *path, struct file_stamp *stamp);

char *encode_record(const struct link_record *record, size_t *size);

/* The calls below never exit on bad input. They return NULL, or else a sentence that says what is
 * wrong. */

/* Reads the record of the executable at `path`. graft-launcher renames a new executable over the
 * old one each time that the link step runs, so the file is never seen half written. */
const char *read_record(const char *path, struct link_record *record);

/* Reads the record of the running executable. */
const char *read_own_record(struct link_record *record);

/* Whether the files are still as they were when the link step ran. */
const char *check_stamps(const struct link_record *record);

#endif
