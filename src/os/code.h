/* Making bytes that were written as data safe to run. */
#ifndef GRAFT_OS_CODE_H
#define GRAFT_OS_CODE_H

#include "base/bytes.h"

#include <graft/graft.h>

/* After this, every thread of the process runs the bytes that are now at `code`, even one that ran
 * other code there before. They must be readable, and may have been written through another
 * mapping. It fails if the processor needs the kernel's help, and the kernel refuses. */
bool code_publish(const void *code, size_t size, graft_error **error);

/* Overwrites bytes in private pages that cannot be written, as a debugger does. The pages keep
 * their protection throughout. The kernel may be set to refuse it, and then errno is set. */
bool code_overwrite(void *place, struct bytes content);

#endif
