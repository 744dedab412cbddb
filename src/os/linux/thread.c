#include "os/thread.h"

#include <errno.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* glibc has wrappers for gettid and tgkill only from 2.30 on. */
struct thread_id thread_own_id(void) {
  return (struct thread_id){getpid(), (int32_t)syscall(SYS_gettid)};
}

bool thread_is_gone(struct thread_id id) {
  return id.process == getpid() && syscall(SYS_tgkill, id.process, id.thread, 0) != 0 &&
         errno == ESRCH;
}

/* The folder has a link for each thread, and two of its own. */
bool thread_is_alone(void) {
  struct stat tasks;
  return stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink == 2 + 1;
}
