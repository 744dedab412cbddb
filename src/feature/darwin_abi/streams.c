#include "feature/darwin_abi/streams.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum {
  AT_END = 0x20,    /* __SEOF */
  HAS_ERROR = 0x40, /* __SERR */
};

/* It starts as macOS's struct __sFILE does. It never has room in a buffer, so the macros for
 * reading and writing always go on to call __srget and __swbuf. */
struct wrapper {
  const void *position; /* NULL, where glibc's FILE has a magic number */
  int read_room, write_room;
  _Atomic short flags;
  short descriptor;
  const void *buffer;
  long buffer_size;
  int line_buffer_size;

  _Atomic short host_flags; /* what `flags` was last set to; clearerr_unlocked changes only that */
  FILE *host;
};

static struct wrapper standard_wrappers[3];
static void *standard_streams[3]; /* which the program may assign to */
static atomic_bool has_standard_wrappers;

static struct wrapper *as_wrapper(void *stream) {
  return stream && !load32(stream) ? stream : NULL;
}

FILE *darwin_stream_begin(void *stream) {
  struct wrapper *wrapper = as_wrapper(stream);
  if (!wrapper)
    return stream;
  if (wrapper->host_flags & ~wrapper->flags) {
    clearerr(wrapper->host);
    wrapper->host_flags = 0;
  }
  return wrapper->host;
}

void darwin_stream_end(void *stream) {
  struct wrapper *wrapper = as_wrapper(stream);
  if (!wrapper)
    return;
  short flags =
      (short)((feof(wrapper->host) ? AT_END : 0) | (ferror(wrapper->host) ? HAS_ERROR : 0));
  if (flags != wrapper->host_flags) {
    wrapper->flags = flags;
    wrapper->host_flags = flags;
  }
}

void *darwin_standard_stream(int descriptor) {
  if (has_standard_wrappers)
    return standard_streams[descriptor];
  if (descriptor == STDIN_FILENO)
    return stdin;
  return descriptor == STDOUT_FILENO ? stdout : stderr;
}

FILE *darwin_stream_release(void *stream) {
  struct wrapper *wrapper = as_wrapper(stream);
  if (!wrapper)
    return stream;
  FILE *host = wrapper->host;
  if ((uintptr_t)wrapper - (uintptr_t)standard_wrappers >= sizeof standard_wrappers)
    free(wrapper);
  return host;
}

static void attach(struct wrapper *wrapper, FILE *host) {
  int number = errno; /* fileno fails for a stream in memory */
  *wrapper = (struct wrapper){.descriptor = (short)fileno(host), .host = host};
  errno = number;
}

static void wrap_standard_streams(void) {
  for (int descriptor = 0; descriptor < (int)COUNT_OF(standard_streams); descriptor++) {
    attach(&standard_wrappers[descriptor], darwin_standard_stream(descriptor));
    standard_streams[descriptor] = &standard_wrappers[descriptor];
  }
  has_standard_wrappers = true;
}

static bool prepare_standard_streams(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  return pthread_once(&once, wrap_standard_streams) == 0;
}

/* ---- Opening ---- */

/* The wrapper is allocated first, since a stream cannot always be closed without a trace. */
static void *open_wrapped(long a, long b, long c, const void *open, bool translates_errno) {
  struct wrapper *wrapper = malloc(sizeof *wrapper);
  if (!wrapper)
    return NULL;
  FILE *host = ((FILE * (*)(long, long, long)) open)(a, b, c);
  int number = errno;
  if (!host) {
    free(wrapper);
    errno = translates_errno ? number : darwin_errno_from_host(number);
    return NULL;
  }
  attach(wrapper, host);
  return wrapper;
}

#define OPENER(name, function, translates_errno)                                                   \
  static void *wrapped_##name(long a, long b, long c) {                                            \
    return open_wrapped(a, b, c, (const void *)(function), translates_errno);                      \
  }
OPENER(fopen, darwin_fopen, true)
OPENER(fdopen, fdopen, false)
OPENER(fmemopen, fmemopen, false)
OPENER(open_memstream, open_memstream, false)
OPENER(popen, popen, false)
OPENER(tmpfile, tmpfile, false)

/* ---- What getc_unlocked and putc_unlocked call, having counted the room down ---- */

static int darwin_srget(void *stream) {
  as_wrapper(stream)->read_room = 0;
  return darwin_fgetc(stream);
}

static int darwin_swbuf(int character, void *stream) {
  as_wrapper(stream)->write_room = 0;
  return darwin_fputc(character, stream);
}

#define WRAPPED_SHIM(name) DARWIN_SHIM_AS(#name, wrapped_##name)
const struct darwin_shim darwin_wrapped_stream_shims[] = {
    {"__stdinp", (const void *)&standard_streams[STDIN_FILENO], prepare_standard_streams},
    {"__stdoutp", (const void *)&standard_streams[STDOUT_FILENO], prepare_standard_streams},
    {"__stderrp", (const void *)&standard_streams[STDERR_FILENO], prepare_standard_streams},
    WRAPPED_SHIM(fopen),
    WRAPPED_SHIM(fdopen),
    WRAPPED_SHIM(fmemopen),
    WRAPPED_SHIM(open_memstream),
    WRAPPED_SHIM(popen),
    WRAPPED_SHIM(tmpfile),
    DARWIN_RESERVED_SHIM(srget),
    DARWIN_RESERVED_SHIM(swbuf),
    {0},
};
