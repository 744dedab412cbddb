/* dlsym and dlopen, as an executable's shared libraries call them. glibc identifies the caller by
 * the return address, so the real functions are reached by a jump. */

#include <cet.h>

  .text
  .globl executable_library_dlsym
  .hidden executable_library_dlsym
  .type executable_library_dlsym, @function
executable_library_dlsym:
  .cfi_startproc
  endbr64
  mov (%rsp), %rdx
  sub $24, %rsp
  .cfi_adjust_cfa_offset 24
  mov %rdi, (%rsp)
  mov %rsi, 8(%rsp)
  call executable_answer_library
  mov (%rsp), %rdi
  mov 8(%rsp), %rsi
  add $24, %rsp
  .cfi_adjust_cfa_offset -24
  test %rax, %rax
  jz 1f
  ret
1:
  jmp *dlsym@GOTPCREL(%rip)
  .cfi_endproc
  .size executable_library_dlsym, . - executable_library_dlsym

  .globl executable_library_dlopen
  .hidden executable_library_dlopen
  .type executable_library_dlopen, @function
executable_library_dlopen:
  .cfi_startproc
  endbr64
  sub $24, %rsp
  .cfi_adjust_cfa_offset 24
  mov %rdi, (%rsp)
  mov %rsi, 8(%rsp)
  call executable_before_dlopen
  mov (%rsp), %rdi
  mov 8(%rsp), %rsi
  add $24, %rsp
  .cfi_adjust_cfa_offset -24
  jmp *dlopen@GOTPCREL(%rip)
  .cfi_endproc
  .size executable_library_dlopen, . - executable_library_dlopen

  .section .note.GNU-stack, "", @progbits
