/* The ways in which linked code finds a thread-local. os/host.h describes keys and the vector.
 *
 * A descriptor's function and Mach-O's thunk are not ordinary calls: they must keep every register
 * but x0, x30 and the flags. That includes all 128 bits of the vector registers. It does not
 * include what SVE adds, which compilers take such a call to destroy. */
#include "arch/aarch64/host/assembly.h"

#define VECTOR_CAPACITY 0
#define VECTOR_BLOCKS 32

/* Sets x0 to this thread's block for `key`, or jumps to `missing`. A static key always jumps. */
.macro find_block key, scratch, missing
  adrp x0, :gottprel:tls_thread_vector
  ldr x0, [x0, :gottprel_lo12:tls_thread_vector]
  mrs \scratch, tpidr_el0
  ldr x0, [\scratch, x0]
  ldr \scratch, [x0, VECTOR_CAPACITY]
  cmp \key, \scratch
  b.hs \missing
  add x0, x0, VECTOR_BLOCKS
  ldr x0, [x0, \key, lsl 3]
  cbz x0, \missing
.endm

/* Finds the block for the key in x1, and puts the address at offset x2 of it in x0. It changes x1
 * and x3, and leaves its slow paths to `slow_paths`, which must follow the function's `ret`. */
.macro find_address
  find_block x1, x3, 2f
1:
  add x0, x0, x2
.endm

.macro slow_paths
2:
  tbz x1, 63, 3f
  sbfx x1, x1, 0, 63
  mrs x0, tpidr_el0
  add x0, x0, x1
  b 1b
3:
  mov x3, x30
  .cfi_register x30, x3
  mov x0, x1
  bl tls_make_block_saving_registers
  mov x30, x3
  .cfi_restore x30
  b 1b
.endm

.macro save_scratch
  stp x1, x2, [sp, -32]!
  .cfi_def_cfa_offset 32
  str x3, [sp, 16]
.endm

.macro restore_scratch_and_return
  .cfi_remember_state
  ldr x3, [sp, 16]
  ldp x1, x2, [sp], 32
  .cfi_def_cfa_offset 0
  ret
  .cfi_restore_state
.endm

/* x0 points to a key and an offset. */
begin tls_get_address
  ldp x1, x2, [x0]
  find_address
  ret
  slow_paths
end tls_get_address

/* x0 points to a descriptor, and gets the variable's offset from the thread pointer. */
begin tls_static_descriptor
  ldr x0, [x0, 8]
  ret
end tls_static_descriptor

begin tls_dynamic_descriptor
  save_scratch
  ldp w2, w1, [x0, 8]
  find_address
  mrs x1, tpidr_el0
  sub x0, x0, x1
  restore_scratch_and_return
  slow_paths
end tls_dynamic_descriptor

/* x0 points to this function's address, a key and an offset. */
begin tls_tlv_thunk
  save_scratch
  ldp x1, x2, [x0, 8]
  find_address
  restore_scratch_and_return
  slow_paths
end tls_tlv_thunk

.macro each_register operation
  \operation x1, x2, [x29, 16]
  \operation x3, x4, [x29, 32]
  \operation x5, x6, [x29, 48]
  \operation x7, x8, [x29, 64]
  \operation x9, x10, [x29, 80]
  \operation x11, x12, [x29, 96]
  \operation x13, x14, [x29, 112]
  \operation x15, x16, [x29, 128]
  \operation x17, x18, [x29, 144]
  \operation q0, q1, [sp, 0]
  \operation q2, q3, [sp, 32]
  \operation q4, q5, [sp, 64]
  \operation q6, q7, [sp, 96]
  \operation q8, q9, [sp, 128]
  \operation q10, q11, [sp, 160]
  \operation q12, q13, [sp, 192]
  \operation q14, q15, [sp, 224]
  \operation q16, q17, [sp, 256]
  \operation q18, q19, [sp, 288]
  \operation q20, q21, [sp, 320]
  \operation q22, q23, [sp, 352]
  \operation q24, q25, [sp, 384]
  \operation q26, q27, [sp, 416]
  \operation q28, q29, [sp, 448]
  \operation q30, q31, [sp, 480]
.endm

/* Takes a key in x0, and returns its block there. */
begin tls_make_block_saving_registers
  enter_frame 160
  .cfi_def_cfa_register x29
  sub sp, sp, 512
  each_register stp
  .cfi_offset x3, 32 - 160 /* it holds the caller's return address */
  bl tls_make_block
  each_register ldp
  .cfi_restore x3
  mov sp, x29
  .cfi_def_cfa_register sp
  leave_frame 160
  ret
end tls_make_block_saving_registers
