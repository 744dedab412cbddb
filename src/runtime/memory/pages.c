/* Sealing private pages that one module has to itself. */
#include "os/scratch_file.h"
#include "runtime/memory/region.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

/* PR_SET_MDWE, systemd's MemoryDenyWriteExecute and SELinux all refuse to make memory executable,
 * and allow a mapping of a file that is so from the start. */
static bool move_to_memfd(struct pages code) {
  int file = memfd_create("graft", MFD_CLOEXEC);
  if (file < 0)
    return false;
  bool is_moved = scratch_file_write(file, (struct bytes){code.start, code.size}) &&
                  mmap(code.start, code.size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, file,
                       0) != MAP_FAILED;
  int cause = errno;
  close(file);
  errno = cause;
  return is_moved;
}

bool pages_seal(const struct memory *memory, struct pages code, struct pages constants,
                bool *is_in_memfd, graft_error **error) {
  if (!pages_protect(constants.start, constants.size, PAGES_READ))
    return error_from_errno(error, "cannot protect the linked constants: mprotect");
  if (pages_protect(code.start, code.size, PAGES_READ_EXECUTE))
    return true;
  if (errno != EACCES && errno != EPERM)
    return error_from_errno(error, "cannot protect the linked code: mprotect");
  if (memory->anonymous_only) {
    error_from_errno(error, "the process may not make memory executable: mprotect");
    return error_hint(error,
                      "leave out GRAFT_SESSION_ANONYMOUS_MEMORY, so that code is in a memfd");
  }
  *is_in_memfd = true;
  if (move_to_memfd(code))
    return true;
  error_from_errno(error, "the process may not make memory executable, and cannot use a memfd");
  return error_hint(error, "allow memfd_create, or mprotect with PROT_EXEC");
}
