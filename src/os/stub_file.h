/* A file that exists only for the dynamic loader to open. Its path is one that no other file of the
 * process has had, since the loader takes two libraries with one path for the same library. */
#ifndef GRAFT_OS_STUB_FILE_H
#define GRAFT_OS_STUB_FILE_H

#include "base/bytes.h"

#include <graft/graft.h>

enum {
  STUB_PATH_BYTES = 1280,
};

struct stub_file {
  char path[STUB_PATH_BYTES];
  int descriptor;
  bool is_on_disk;
};

/* Keeps the file in memory if it can, and otherwise in the folder for temporary files. */
bool stub_file_write(struct bytes content, struct stub_file *file, graft_error **error);
void stub_file_close(const struct stub_file *file);

#endif
