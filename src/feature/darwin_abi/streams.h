/* The two kinds of FILE that macOS's code may be given.
 *
 * Normally it gets this system's, so that it can share streams with other code. But macOS's
 * <stdio.h> has macros, such as getc_unlocked and feof_unlocked, that read a FILE's fields. So a
 * program that is all macOS's code gets wrappers that have those fields. Every shim takes both. */
#ifndef GRAFT_FEATURE_DARWIN_ABI_STREAMS_H
#define GRAFT_FEATURE_DARWIN_ABI_STREAMS_H

#include "feature/darwin_abi/shims.h"

#include <stdio.h>

/* These go around each use of a stream of either kind, or of NULL. The first returns this system's
 * stream, and the second brings a wrapper's fields up to date. */
FILE *darwin_stream_begin(void *stream);
void darwin_stream_end(void *stream);

/* What macOS's code sees as stdin, stdout or stderr, by the descriptor's number. */
void *darwin_standard_stream(int descriptor);

/* Frees the stream if it is a wrapper, and returns this system's, for the caller to close. */
FILE *darwin_stream_release(void *stream);

/* stdio.c */
FILE *darwin_fopen(const char *path, const char *mode);
int darwin_fgetc(void *stream);
int darwin_fputc(int character, void *stream);

#endif
