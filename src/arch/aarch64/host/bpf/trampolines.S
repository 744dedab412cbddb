/* The ways between C and compiled BPF, whose registers compile.h assigns. */
#include "arch/aarch64/host/assembly.h"

/* In struct bpf_run, at which x24 points. */
#define ORIGIN [x24, 16]
#define STEPS_LEFT [x24, 24]
#define INTERPRET [x24, 112]
#define CALL_HELPER [x24, 120]
#define R(n) [x24, 128 + 8 * n]
#define PC [x24, 216]

#define FRAME_BYTES 96

/* Compiled code has no unwind tables, but leaves x29 alone. So a backtrace from a trampoline goes
 * straight to the caller of graft_vm_enter. */
.macro describe_host_frame
  .cfi_def_cfa x29, FRAME_BYTES
  .cfi_offset x29, -FRAME_BYTES
  .cfi_offset x30, 8 - FRAME_BYTES
  .irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28
  .cfi_offset x\n, 8 * (\n - 17) - FRAME_BYTES
  .endr
.endm

.macro callee_saved operation
  \operation x19, x20, [x29, 16]
  \operation x21, x22, [x29, 32]
  \operation x23, x24, [x29, 48]
  \operation x25, x26, [x29, 64]
  \operation x27, x28, [x29, 80]
.endm

/* r0 to r5, and the step counter. */
.macro caller_saved pair, single
  \pair x0, x1, R(0)
  \pair x2, x3, R(2)
  \pair x4, x5, R(4)
  \single x26, STEPS_LEFT
.endm

/* w9 holds the instruction. A callback's frame starts from r10. */
.macro call_with_run function:vararg
  caller_saved stp, str
  str x23, R(10)
  str w9, PC
  mov x0, x24
  ldr x16, \function
  blr x16
.endm

/* The emitter's `enter`. x28 holds the top of the Guarded Control Stack, or zero if it is off. */
begin graft_vm_enter
  enter_frame FRAME_BYTES
  callee_saved stp
  describe_host_frame
  mov x28, 0
  mov x16, 1
  hint 40 /* chkfeat x16, which clears the bit if that stack is on */
  cbnz x16, 1f
  mrs x28, s3_3_c2_c5_1 /* gcspr_el0 */
1:
  mov x24, x0
  mov x16, x1
  mov x23, x3
  mov x9, x2
  ldp x1, x2, [x9]
  ldp x3, x4, [x9, 16]
  ldr x5, [x9, 32]
  .irp register, x0, x19, x20, x21, x22
  mov \register, 0
  .endr
  ldr x25, ORIGIN
  ldr x26, STEPS_LEFT
  blr x16
  str x26, STEPS_LEFT
  b .Lleave

/* The run ends inside a trampoline, so its frames are dropped from both stacks. */
.Lstop:
  ldr x0, R(0)
  cbz x28, .Lleave
2:
  mrs x16, s3_3_c2_c5_1
  cmp x16, x28
  b.hs .Lleave
  sysl x16, 3, c7, c7, 1 /* gcspopm */
  b 2b
.Lleave:
  mov sp, x29
  callee_saved ldp
  .cfi_def_cfa_register sp
  leave_frame FRAME_BYTES
  ret
end graft_vm_enter

/* Jumped to. */
begin graft_vm_interpreter_trampoline
  describe_host_frame
  stp x19, x20, R(6)
  stp x21, x22, R(8)
  mov x27, x30
  call_with_run INTERPRET
  cbz x0, .Lstop
  mov x16, x0
  mov x30, x27
  caller_saved ldp, ldr
  ldp x19, x20, R(6)
  ldp x21, x22, R(8)
  ldr x25, ORIGIN
  br x16
end graft_vm_interpreter_trampoline

/* Called. */
begin graft_vm_helper_trampoline
  describe_host_frame
  str x30, [sp, -16]!
  call_with_run CALL_HELPER
  tbz w0, 0, .Lstop
  caller_saved ldp, ldr
  ldr x25, ORIGIN
  ldr x30, [sp], 16
  ret
end graft_vm_helper_trampoline
