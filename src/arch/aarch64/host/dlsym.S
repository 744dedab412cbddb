/* dlsym and dlopen, as an executable's shared libraries call them. glibc identifies the caller by
 * the return address, so the real functions are reached by a jump. */
#include "arch/aarch64/host/assembly.h"

begin executable_library_dlsym
  enter_frame 32
  stp x0, x1, [sp, 16]
  mov x2, x30
  bl executable_answer_library
  mov x2, x0
  ldp x0, x1, [sp, 16]
  leave_frame 32
  cbz x2, 1f
  mov x0, x2
  ret
1:
  b dlsym
end executable_library_dlsym

begin executable_library_dlopen
  enter_frame 32
  stp x0, x1, [sp, 16]
  bl executable_before_dlopen
  ldp x0, x1, [sp, 16]
  leave_frame 32
  b dlopen
end executable_library_dlopen
