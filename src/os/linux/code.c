#include "os/code.h"

#include "base/error.h"
#include "os/cancellation.h"
#include "os/host.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From Linux 4.16 on. They are an enum in the kernel's header, which may be older. */
enum {
  PRIVATE_EXPEDITED_SYNC_CORE = 1 << 5,
  REGISTER_PRIVATE_EXPEDITED_SYNC_CORE = 1 << 6,
};

static bool call_membarrier(int command) {
  return syscall(SYS_membarrier, command, 0, 0) == 0;
}

/* Flushing the caches reaches every core, but a core may already have fetched the old instructions
 * into its pipeline. membarrier makes each core that is running this process discard those before
 * it returns, and a thread that is not running does so as it is scheduled. */
static bool synchronize_cores(void) {
  if (call_membarrier(PRIVATE_EXPEDITED_SYNC_CORE))
    return true;
  /* EPERM means that the process has not registered yet. */
  return errno == EPERM && call_membarrier(REGISTER_PRIVATE_EXPEDITED_SYNC_CORE) &&
         call_membarrier(PRIVATE_EXPEDITED_SYNC_CORE);
}

bool code_publish(const void *code, size_t size, graft_error **error) {
  host_flush_code(code, size);
  if (!host_processor.needs_core_sync || !size || synchronize_cores())
    return true;
  error_from_errno(error, "cannot make new code visible to other cores: membarrier");
  return error_hint(error, "allow the membarrier system call, on Linux 4.16 or later");
}

bool code_overwrite(void *place, struct bytes content) {
  int cancellation = cancellation_disable();
  /* Not /proc/self, whose memory is gone once the main thread has exited. */
  int file = open("/proc/thread-self/mem", O_WRONLY | O_CLOEXEC);
  bool is_written = file >= 0 && pwrite(file, content.data, content.size,
                                        (off_t)(uintptr_t)place) == (ssize_t)content.size;
  int cause = errno;
  if (file >= 0)
    close(file);
  cancellation_restore(cancellation);
  errno = cause;
  return is_written;
}
