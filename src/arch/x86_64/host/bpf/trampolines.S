/* The ways between C and compiled BPF, whose registers forms.h assigns. */

/* In struct graft_bpf_call, at which rbp points. */
#define ORIGIN 16(%rbp)
#define HOST_STACK 88(%rbp)
#define R(n) (96 + 8 * n)(%rbp)
#define PC 184(%rbp)

.macro function name
  .globl \name
  .hidden \name
  .type \name, @function
  .p2align 4
\name:
  .cfi_startproc
.endm

.macro end_function name
  .cfi_endproc
  .size \name, . - \name
.endm

/* Compiled code has no unwind tables, so a backtrace from a gate goes straight to the caller of
 * graft_vm_enter: the frame address is HOST_STACK + 56. */
.macro describe_host_frame
  .cfi_escape 0x0f, 6, 0x76, 0xd8, 0x00, 0x06, 0x23, 56
  describe_saved_registers
.endm

.macro describe_saved_registers
  .cfi_offset %rbp, -16
  .cfi_offset %rbx, -24
  .cfi_offset %r12, -32
  .cfi_offset %r13, -40
  .cfi_offset %r14, -48
  .cfi_offset %r15, -56
.endm

.macro store_scratch_registers
  mov %rsi, R(0)
  mov %rdi, R(1)
  mov %r8, R(2)
  mov %r9, R(3)
  mov %r10, R(4)
  mov %r11, R(5)
.endm

.macro load_scratch_registers
  mov R(0), %rsi
  mov R(1), %rdi
  mov R(2), %r8
  mov R(3), %r9
  mov R(4), %r10
  mov R(5), %r11
  mov ORIGIN, %rdx
.endm

.macro load_registers
  load_scratch_registers
  mov R(6), %rbx
  mov R(7), %r13
  mov R(8), %r14
  mov R(9), %r15
  mov R(10), %r12
.endm

/* Compiled code keeps the stack aligned to 8 only. */
.macro call_with_run name
  mov %eax, PC
  mov %rbp, %rdi
  mov %rsp, %rax
  and $-16, %rsp
  push %rax
  push %rax
  call \name
  mov (%rsp), %rsp
.endm

  .text

/* void graft_vm_enter(graft_bpf_call *run, uint64_t code) */
function graft_vm_enter
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .cfi_adjust_cfa_offset 8
  .endr
  describe_saved_registers
  mov %rdi, %rbp
  mov %rsp, HOST_STACK
  mov %rsi, %rax
  load_registers
  call *%rax
  mov %rsi, R(0)
.Lleave:
  mov HOST_STACK, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .cfi_adjust_cfa_offset -8
  .endr
  ret
end_function graft_vm_enter

/* Jumped to, with the instruction in eax. */
function graft_vm_interpreter_gate
  describe_host_frame
  store_scratch_registers
  mov %rbx, R(6)
  mov %r13, R(7)
  mov %r14, R(8)
  mov %r15, R(9)
  mov %r12, R(10)
  call_with_run graft_vm_take_over
  test %rax, %rax
  jz .Lleave
  load_registers
  jmp *%rax
end_function graft_vm_interpreter_gate

/* Called, with the instruction in eax. */
function graft_vm_helper_gate
  describe_host_frame
  store_scratch_registers
  call_with_run graft_vm_call_helper
  test %al, %al
  jz .Lleave
  load_scratch_registers
  ret
end_function graft_vm_helper_gate

  .section .note.GNU-stack, "", @progbits
