/* Macros for this folder's assembly files. */
#ifndef GRAFT_ARCH_X86_64_HOST_ASSEMBLY_H
#define GRAFT_ARCH_X86_64_HOST_ASSEMBLY_H
#ifdef __ASSEMBLER__
/* clang-format off */

#include <cet.h>

#define XSAVE_HEADER 512

.macro begin name
  .globl \name
  .hidden \name
  .type \name, @function
  .p2align 6
\name:
  .cfi_startproc
  endbr64
.endm

.macro end name
  .cfi_endproc
  .size \name, . - \name
.endm

.macro save register
  push \register
  .cfi_adjust_cfa_offset 8
.endm

.macro restore register
  pop \register
  .cfi_adjust_cfa_offset -8
.endm

/* Makes a frame with %rbp as its pointer, and pushes the registers. */
.macro enter_frame registers:vararg
  save %rbp
  .cfi_rel_offset %rbp, 0
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  .irp register, \registers
  push \register
  .endr
.endm

/* Takes the same registers, in the opposite order. */
.macro leave_frame count, registers:vararg
  lea -8 * \count(%rbp), %rsp
  .irp register, \registers
  pop \register
  .endr
  pop %rbp
  .cfi_def_cfa %rsp, 8
  .cfi_restore %rbp
.endm

/* Within such a frame, calls a C function and keeps the vector and x87 registers. The result goes
 * to `result`, which is neither %rax nor %rdx. Those two do not reach the function either. */
.macro call_saving_vectors function, result
  sub saved_vector_bytes(%rip), %rsp
  and $-64, %rsp
  mov saved_vector_mask(%rip), %eax
  test %eax, %eax
  jz 1f
  xor %edx, %edx
  .irp word, 0, 1, 2, 3, 4, 5, 6, 7
  mov %rdx, XSAVE_HEADER + 8 * \word(%rsp)
  .endr
  xsave64 (%rsp)
  call \function
  mov %rax, \result
  mov saved_vector_mask(%rip), %eax
  xor %edx, %edx
  xrstor64 (%rsp)
  jmp 2f
1:
  fxsave64 (%rsp)
  call \function
  mov %rax, \result
  fxrstor64 (%rsp)
2:
.endm

/* clang-format on */
#endif
#endif
