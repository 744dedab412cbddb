/* The ways in which linked code finds a thread-local. os/host.h describes keys and the vector.
 *
 * Compilers treat none of these as an ordinary call. The stack may be misaligned at each, and a
 * descriptor or a thunk must leave every register as it was, except the result and the flags. */

#include <cet.h>

#define VECTOR_CAPACITY 0
#define VECTOR_BLOCKS 32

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

/* Sets %rax to this thread's block for `key`, or jumps to `missing`. A static key always jumps. */
.macro find_block key, missing
#ifdef GRAFT_NO_INITIAL_EXEC_TLS
  lea tls_thread_vector@tlsdesc(%rip), %rax
  call *tls_thread_vector@tlscall(%rax)
#else
  mov tls_thread_vector@gottpoff(%rip), %rax
#endif
  mov %fs:(%rax), %rax
  cmp VECTOR_CAPACITY(%rax), \key
  jae \missing
  mov VECTOR_BLOCKS(%rax, \key, 8), %rax
  test %rax, %rax
  jz \missing
.endm

  .text

/* %rdi points to a key and an offset. */
begin tls_get_address
  mov (%rdi), %rdx
  test %rdx, %rdx
  js 2f
  find_block %rdx, 3f
1:
  add 8(%rdi), %rax
  ret
2:
  mov %fs:0, %rax
  add %rdx, %rax
  add 8(%rdi), %rax
  ret
3:
  mov %rdx, %rax
  call tls_make_block_saving_registers
  jmp 1b
end tls_get_address

/* %rax points to a descriptor, and gets the variable's offset from the thread pointer. */
begin tls_static_descriptor
  mov 8(%rax), %rax
  ret
end tls_static_descriptor

begin tls_dynamic_descriptor
  save %rdi
  save %rsi
  mov 8(%rax), %esi
  mov 12(%rax), %edi
  find_block %rdi, 2f
1:
  add %rsi, %rax
  sub %fs:0, %rax
  .cfi_remember_state
  restore %rsi
  restore %rdi
  ret
  .cfi_restore_state
2:
  mov %rdi, %rax
  call tls_make_block_saving_registers
  jmp 1b
end tls_dynamic_descriptor

/* %rdi points to this function's address, a key and an offset, and may change. */
begin tls_tlv_thunk
  save %rsi
  mov 8(%rdi), %rsi
  find_block %rsi, 2f
1:
  add 16(%rdi), %rax
  .cfi_remember_state
  restore %rsi
  ret
  .cfi_restore_state
2:
  mov %rsi, %rax
  test %rax, %rax
  js 3f
  call tls_make_block_saving_registers
  jmp 1b
3:
  add %fs:0, %rax
  jmp 1b
end tls_tlv_thunk

/* Takes a key in %rax, and returns its block there. */
begin tls_make_block_saving_registers
  save %rbp
  .cfi_rel_offset %rbp, 0
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  .irp register, %rcx, %rdx, %rsi, %rdi, %r8, %r9, %r10, %r11
  push \register
  .endr
  mov %rax, %rdi
  sub tls_saved_state_bytes(%rip), %rsp
  and $-64, %rsp

  mov tls_saved_state_mask(%rip), %eax
  test %eax, %eax
  jz 1f
  xor %edx, %edx
  .irp word, 0, 1, 2, 3, 4, 5, 6, 7
  mov %rdx, XSAVE_HEADER + 8 * \word(%rsp)
  .endr
  xsave64 (%rsp)
  call tls_make_block
  mov %rax, %rdi
  mov tls_saved_state_mask(%rip), %eax
  xor %edx, %edx
  xrstor64 (%rsp)
  mov %rdi, %rax
  jmp 2f
1:
  fxsave64 (%rsp)
  call tls_make_block
  fxrstor64 (%rsp)
2:
  lea -64(%rbp), %rsp
  .irp register, %r11, %r10, %r9, %r8, %rdi, %rsi, %rdx, %rcx
  pop \register
  .endr
  pop %rbp
  .cfi_def_cfa %rsp, 8
  .cfi_restore %rbp
  ret
end tls_make_block_saving_registers

  .section .note.GNU-stack, "", @progbits
