/* What an error says, in a form that a program can use. A message's wording may change in any
 * release, so a host that acts on an error, or rewords it, should use these calls. Any thread. */
#ifndef GRAFT_ERROR_H
#define GRAFT_ERROR_H

#include <graft/graft.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add kinds. Show a part whose kind you do not know as it is. */
typedef enum graft_error_part_kind {
  /* A name from the inputs, such as a symbol's, without its quotes. A host may demangle it. */
  GRAFT_PART_NAME = 1,

  /* Remedies. A host that offers one under a name of its own may show that in place of the part. */
  GRAFT_PART_ALLOW_EXEC_STACK = 2, /* "GRAFT_LINK_ALLOW_EXEC_STACK" */
  GRAFT_PART_HOST_ABI = 3,         /* "--abi=host (GRAFT_INPUT_HOST_ABI)" */
  GRAFT_PART_LIBRARY_PATH = 4,     /* "to LD_LIBRARY_PATH", after "add that library's directory" */
} graft_error_part_kind;

typedef struct graft_error_part {
  size_t size;
  size_t offset; /* in graft_error_message */
  size_t length;
  uint64_t kind; /* a graft_error_part_kind */
} graft_error_part;

/* Parts are numbered from zero in the order of the message, and never overlap. Set part->size
 * first. Returns false if there is no such part. Accepts a NULL error. */
GRAFT_API bool graft_error_get_part(const graft_error *error, size_t index, graft_error_part *part);

/* For a GRAFT_ERROR_STATIC_TLS, what a new process needs for the same link to succeed: the value of
 * glibc's tunable glibc.rtld.optional_static_tls, and the alignment of a thread-local that it must
 * start with. Returns false, and stores nothing, if a new process would not help. Accepts a NULL
 * error. */
GRAFT_API bool graft_error_get_static_tls(const graft_error *error, uint64_t *bytes,
                                          uint64_t *alignment);

#ifdef __cplusplus
}
#endif

#endif
