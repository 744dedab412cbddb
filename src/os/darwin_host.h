/* What running Mach-O code needs from the host's processor. Apple's calling convention departs from
 * this system's for a few functions, which struct macho_machine's convention_of names. Each
 * src/arch/NAME/host implements this in files called darwin*. */
#ifndef GRAFT_OS_DARWIN_HOST_H
#define GRAFT_OS_DARWIN_HOST_H

#include <stdbool.h>
#include <stdint.h>

enum {
  APPLE_CALL_NAME_BYTES = 64
};

/* How to serve a call of such a function. At most one field is set, and none for a function that
 * both systems call alike. */
struct apple_call {
  const void *function; /* this takes the call as it is */
  const char *name;     /* bind this name, and pass the result through host_adapt_apple_call */
  const char *refusal;  /* why it cannot be served */
};

/* The result may point into `buffer`. */
struct apple_call host_plan_apple_call(const char *name, char buffer[APPLE_CALL_NAME_BYTES]);

/* What a caller of `name` should call, now that the planned name is at `address`. It lasts as long
 * as the process. Zero if too many different functions have needed an adapter. */
uint64_t host_adapt_apple_call(const char *name, uint64_t address);

/* ___chkstk_darwin, which touches each page of a new stack frame. It has a convention of its own,
 * so C only takes its address. */
void host_probe_darwin_stack(void);

/* Whether `stat` and its kin use 64-bit inodes only under names that end with $INODE64. */
extern const bool host_darwin_has_inode64_suffix;

#endif
