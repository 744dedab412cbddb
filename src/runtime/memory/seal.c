/* Ending a link's writing, so that its code can run. */
#include "os/code.h"
#include "os/scratch_file.h"
#include "runtime/memory/region.h"

#include <errno.h>

/* PR_SET_MDWE, systemd's MemoryDenyWriteExecute and SELinux all refuse to make memory executable,
 * but allow a mapping of a file that is executable from the start. */
bool seal_in_memfd(struct pages code) {
  int file = scratch_file_create("graft");
  if (file < 0)
    return false;
  bool is_moved = scratch_file_write(file, (struct bytes){code.start, code.size}) &&
                  pages_map_file(code.start, code.size, PAGES_READ_EXECUTE, file, 0, false);
  scratch_file_close(file);
  return is_moved;
}

bool seal_private_code(const struct memory *memory, struct pages code, bool *is_in_memfd,
                       graft_error **error) {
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
  if (seal_in_memfd(code))
    return true;
  error_from_errno(error, "the process may not make memory executable, and cannot use a memfd");
  return error_hint(error, "allow memfd_create, or mprotect with PROT_EXEC");
}

__attribute__((noinline)) static bool seal_private(const struct memory *memory,
                                                   const struct allocation *allocation,
                                                   graft_error **error) {
  struct region *region = allocation->region;
  struct pages constants = allocation_part(allocation, GRAFT_CONSTANTS);
  bool is_in_memfd = false;
  if (!pages_protect(constants.start, constants.size, PAGES_READ))
    return error_from_errno(error, "cannot protect the linked constants: mprotect");
  bool is_sealed =
      seal_private_code(memory, allocation_part(allocation, GRAFT_CODE), &is_in_memfd, error);
  if (region->kind == REGION_DEDICATED)
    region->is_in_memfd = is_in_memfd;
  return is_sealed;
}

bool memory_seal(struct memory *memory, struct allocation *allocation, graft_error **error) {
  bool is_sealed;
  if (allocation->view) {
    lock_take(&allocation->region->shard->lock);
    is_sealed = view_finish(memory, allocation, error);
    lock_release(&allocation->region->shard->lock);
  } else {
    is_sealed = seal_private(memory, allocation, error);
  }
  struct pages code = allocation_part(allocation, GRAFT_CODE);
  return LIKELY(is_sealed) && code_publish(code.start, code.size, error);
}
