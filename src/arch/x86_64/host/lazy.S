/* The first call of a lazy function. The stub has left its struct lazy_slot in %r11. */
#include "arch/x86_64/host/assembly.h"

#define SLOT_ON_CALL 8

  .text

/* %rax holds a variadic call's count of vector arguments, and %r10 the static chain. */
begin host_lazy_entry
  enter_frame %rax, %rcx, %rdx, %rsi, %rdi, %r8, %r9, %r10
  mov %r11, %rdi
  call_saving_vectors *SLOT_ON_CALL(%r11), %r11
  leave_frame 8, %r10, %r9, %r8, %rdi, %rsi, %rdx, %rcx, %rax
  jmp *%r11
end host_lazy_entry

  .section .note.GNU-stack, "", @progbits
