/* Messages on standard error. They are written straight to the descriptor, because the `stderr`
 * stream belongs to the program. */
#ifndef GRAFT_CLI_REPORT_H
#define GRAFT_CLI_REPORT_H

#include "support.h"

#include <graft/error.h>

enum exit_status {
  STATUS_FAILED = 1,
  STATUS_MISUSED = 2,
  STATUS_RUN_FAILED = 125, /* unlikely to be the program's own */
};

/* From now on, every failure exits with STATUS_RUN_FAILED. */
void report_as_run(void);

/* Gives each message to `handler`, which does not return, in place of printing it. NULL ends that.
 */
void divert_messages(void (*handler)(const char *message));

/* These print "graft: ...". A line after the first starts with two spaces, and is a hint. */
PRINTF_LIKE(1) void report(const char *format, ...);
void report_error(const graft_error *error);

/* These print and exit. */
PRINTF_LIKE(1) _Noreturn void fail(const char *format, ...);
PRINTF_LIKE(1) _Noreturn void fail_misused(const char *format, ...);
_Noreturn void fail_with(graft_error *error);
_Noreturn void exit_as_failed(void);
_Noreturn void exit_out_of_memory(void);

/* The C++ name that a symbol stands for, or else the symbol. */
const char *demangle(const char *symbol);

/* `text` with \xNN for control characters and for bytes that are not UTF-8. */
const char *printable(const char *text);

#endif
