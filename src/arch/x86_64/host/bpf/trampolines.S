/* The ways between C and compiled BPF, whose registers encodings.h assigns. */
#include <cet.h>

/* In struct bpf_run, at which rbp points. */
#define READABLE_SPAN 0(%rbp)
#define WRITABLE_SPAN 8(%rbp)
#define ORIGIN 16(%rbp)
#define STEPS_LEFT 24(%rbp)
#define MAY_GOTOS_LEFT 32(%rbp)
#define HOST_STACK 96(%rbp)
#define INTERPRET 112(%rbp)
#define CALL_HELPER 120(%rbp)
#define R(n) (128 + 8 * n)(%rbp)
#define PC 216(%rbp)
#define NEEDS_CLEANUP 224(%rbp)
#define STEP_BUDGET 232(%rbp)
#define BATCH_PACKET 240(%rbp)
#define BATCH_LAST 248(%rbp)
#define BATCH_CODE 256(%rbp)
#define BATCH_WRITABLE_START 264(%rbp)
#define BATCH_CONTEXT 272(%rbp)

/* In a graft_bpf_packet. */
#define DATA 0
#define DATA_SIZE 8
#define OUTPUT 16
#define OUTPUT_SIZE 24
#define REDIRECT 32
#define RESULT 40
#define NEXT 48

#define READABLE_START (0x10000000 + 128)
#define FRAME 512 /* from the context */
#define IP 14
#define PART 16
#define SHORTEST_FRAME 46
#define LONGEST_FRAME 256

.macro function name
  .globl \name
  .hidden \name
  .type \name, @function
  .p2align 4
\name:
  .cfi_startproc
  endbr64
.endm

.macro end_function name
  .cfi_endproc
  .size \name, . - \name
.endm

.macro describe_saved_registers
  .cfi_offset %rbp, -16
  .cfi_offset %rbx, -24
  .cfi_offset %r12, -32
  .cfi_offset %r13, -40
  .cfi_offset %r14, -48
  .cfi_offset %r15, -56
.endm

/* Compiled code has no unwind tables, so a backtrace from a trampoline goes straight to the caller
 * of graft_vm_enter: the frame address is HOST_STACK + 64. */
.macro describe_host_frame
  .cfi_escape 0x0f, 6, 0x76, 0xe0, 0x00, 0x06, 0x23, 64
.endm

/* The registers that C does not preserve, and r10, which a callback's frame starts from. */
.macro store_scratch_registers
  mov %rsi, R(0)
  mov %rdi, R(1)
  mov %r8, R(2)
  mov %r9, R(3)
  mov %r10, R(4)
  mov %r11, R(5)
  mov %r12, R(10)
  mov %rcx, STEPS_LEFT
.endm

.macro load_scratch_registers
  mov R(0), %rsi
  mov R(1), %rdi
  mov R(2), %r8
  mov R(3), %r9
  mov R(4), %r10
  mov R(5), %r11
  mov STEPS_LEFT, %rcx
  mov ORIGIN, %rdx
.endm

/* Compiled code keeps the stack aligned to 8 only. A callback changes HOST_STACK for a while, so
 * during the call the unwind table uses a copy of it at rsp + 8. */
.macro call_with_run function
  mov %eax, PC
  mov %rbp, %rdi
  mov %rsp, %rax
  and $-16, %rsp
  push HOST_STACK
  push %rax
  .cfi_escape 0x0f, 5, 0x77, 8, 0x06, 0x23, 64
  call *\function
  mov (%rsp), %rsp
  describe_host_frame
.endm

/* With the run in rdi and its frame in rcx. */
.macro begin_run
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .cfi_adjust_cfa_offset 8
  .endr
  describe_saved_registers
  xor %ebx, %ebx
  rdsspq %rbx /* does nothing where there is no shadow stack */
  push %rbx
  .cfi_adjust_cfa_offset 8
  mov %rdi, %rbp
  mov %rsp, HOST_STACK
  mov %rcx, %r12
.endm

.macro return_r0
  mov %rsi, %rax
  .irp register, rcx, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .cfi_adjust_cfa_offset -8
  .endr
  ret
.endm

/* Copies 16 bytes of the frame at r9 into the run's memory, whose context is at r10. */
.macro copy_part offset
  movups \offset(%r9), %xmm0
  movups %xmm0, FRAME+\offset(%r10)
.endm

/* What lies between the third part after IP and the last part, of a frame that has some. */
.macro copy_middle
  lea (%rdx,%r12), %r10
  lea -PART(%r8), %eax
1:
  movups -PART(%r9,%rax), %xmm0
  movups %xmm0, FRAME-PART(%r10,%rax)
  sub $PART, %eax
  cmp $IP+3*PART, %eax
  ja 1b
.endm

  .text

/* The emitter's `enter`. */
function graft_vm_enter
  begin_run
  mov %rsi, %rax
  mov (%rdx), %rdi
  mov 8(%rdx), %r8
  mov 16(%rdx), %r9
  mov 24(%rdx), %r10
  mov 32(%rdx), %r11
  mov STEPS_LEFT, %rcx
  mov ORIGIN, %rdx
  .irp register, esi, ebx, r13d, r14d, r15d
  xor %\register, %\register
  .endr
  notrack call *%rax
  mov BATCH_PACKET, %rbx
  cmp BATCH_LAST, %rbx
  jb .Lnext_packet
.Lreturn:
  mov %rcx, STEPS_LEFT
  .cfi_remember_state
.Lleave:
  return_r0

/* The run ends inside a trampoline. Its frames are dropped from the shadow stack too; there are
 * fewer than the 256 that incssp can count. */
  .cfi_restore_state
.Lstop:
  mov R(0), %rsi
  mov (%rsp), %rax
  test %rax, %rax
  jz .Lleave
  rdsspq %rcx
  sub %rcx, %rax
  shr $3, %rax
  incsspq %rax
  jmp .Lleave

/* See struct bpf_batch. rbx is the packet whose run has ended, and r12 is also the context. */
  .p2align 6
.Lnext_packet:
  mov NEEDS_CLEANUP, %rax
  or OUTPUT(%rbx), %rax
  or REDIRECT(%rbx), %rax
  jnz .Lreturn
  mov NEXT+DATA(%rbx), %r9
  mov NEXT+DATA_SIZE(%rbx), %r8
  test %r9, %r9
  jz .Lreturn
  lea -SHORTEST_FRAME(%r8), %rax
  cmp $2*PART, %rax
  ja .Lother_size
.Lend_packet:
  mov DATA_SIZE(%rbx), %rax
  mov %rax, OUTPUT_SIZE(%rbx)
  mov %rsi, RESULT(%rbx)
  add $NEXT, %rbx
  mov %rbx, BATCH_PACKET

/* The frame is at r9, and has r8 bytes. It is copied as copy_frame does it, but for the middle of a
 * long one, which is in place. */
.Lrun_packet:
  lea (%rdx,%r12), %r10
  movups -PART(%r9,%r8), %xmm0
  movups %xmm0, FRAME-PART(%r10,%r8)
  cmp $IP+3*PART, %r8d
  jbe .Lcopy_headers
  copy_part (IP+2*PART)
.Lcopy_headers:
  copy_part 0
  copy_part (IP+PART)
  copy_part IP

  mov %r12, %rdi
  movups BATCH_CONTEXT, %xmm0
  movups %xmm0, 8(%r10)
  lea FRAME(%r12), %eax
  mov %eax, (%rdx,%rdi)
  add %r8, %rax
  mov %eax, 4(%rdx,%rdi)
  lea -READABLE_START(%rax), %rcx
  mov %rcx, READABLE_SPAN
  sub BATCH_WRITABLE_START, %rax
  mov %rax, WRITABLE_SPAN
  movq $1 << 23, MAY_GOTOS_LEFT
  .irp register, esi, r9d, r10d, r11d, ebx, r13d, r14d, r15d
  xor %\register, %\register
  .endr
  mov STEP_BUDGET, %rcx
  notrack call *BATCH_CODE
  mov BATCH_PACKET, %rbx
  cmp BATCH_LAST, %rbx
  jb .Lnext_packet
  .cfi_remember_state
  return_r0
  .cfi_restore_state

.Lother_size:
  cmp $LONGEST_FRAME-SHORTEST_FRAME, %rax
  ja .Lreturn
  copy_middle
  jmp .Lend_packet
end_function graft_vm_enter

/* The emitter's `enter_with_packet`. */
function graft_vm_enter_with_packet
  begin_run
  mov %rsi, %r9
  mov %rdx, %r8
  mov ORIGIN, %rdx
  cmp $IP+4*PART, %r8d
  jbe .Lrun_packet
  copy_middle
  jmp .Lrun_packet
end_function graft_vm_enter_with_packet

/* Jumped to, with the instruction in eax. */
function graft_vm_interpreter_trampoline
  describe_host_frame
  describe_saved_registers
  store_scratch_registers
  mov %rbx, R(6)
  mov %r13, R(7)
  mov %r14, R(8)
  mov %r15, R(9)
  call_with_run INTERPRET
  test %rax, %rax
  jz .Ldrop_frames
  load_scratch_registers
  mov R(6), %rbx
  mov R(7), %r13
  mov R(8), %r14
  mov R(9), %r15
  notrack jmp *%rax
.Ldrop_frames:
  mov HOST_STACK, %rsp
  jmp .Lstop
end_function graft_vm_interpreter_trampoline

/* Called, with the instruction in eax. */
function graft_vm_helper_trampoline
  describe_host_frame
  describe_saved_registers
  store_scratch_registers
  call_with_run CALL_HELPER
  test %al, %al
  jz .Ldrop_frames
  load_scratch_registers
  ret
end_function graft_vm_helper_trampoline

  .section .note.GNU-stack, "", @progbits
