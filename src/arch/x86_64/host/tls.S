/* The ways in which linked code finds a thread-local. os/host.h describes keys and the vector.
 *
 * Compilers treat none of these as an ordinary call. The stack may be misaligned at each, and a
 * descriptor or a thunk must leave every register as it was, except the result and the flags. */

#include "arch/x86_64/host/assembly.h"

#define VECTOR_CAPACITY 0
#define VECTOR_BLOCKS 32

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
  enter_frame %rcx, %rdx, %rsi, %rdi, %r8, %r9, %r10, %r11
  mov %rax, %rdi
  call_saving_vectors tls_make_block, %rdi
  mov %rdi, %rax
  leave_frame 8, %r11, %r10, %r9, %r8, %rdi, %rsi, %rdx, %rcx
  ret
end tls_make_block_saving_registers

  .section .note.GNU-stack, "", @progbits
