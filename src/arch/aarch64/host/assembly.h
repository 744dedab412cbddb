/* Macros for this folder's assembly files. */
#ifndef GRAFT_ARCH_AARCH64_HOST_ASSEMBLY_H
#define GRAFT_ARCH_AARCH64_HOST_ASSEMBLY_H
#ifdef __ASSEMBLER__
/* clang-format off */

/* A function that may be called indirectly. `hint 34` is `bti c`, for any assembler. */
.macro begin name
  .text
  .globl \name
  .hidden \name
  .type \name, %function
  .p2align 4
\name:
  .cfi_startproc
  hint 34
.endm

.macro end name
  .cfi_endproc
  .size \name, . - \name
.endm

/* Makes a frame record at the bottom of a frame of that size, which is at most 512 bytes. */
.macro enter_frame bytes
  stp x29, x30, [sp, -\bytes]!
  .cfi_def_cfa_offset \bytes
  .cfi_offset x29, -\bytes
  .cfi_offset x30, 8 - \bytes
  mov x29, sp
.endm

.macro leave_frame bytes
  ldp x29, x30, [sp], \bytes
  .cfi_restore x29
  .cfi_restore x30
  .cfi_def_cfa_offset 0
.endm

/* A link keeps these markings only if every object has them. They say that the code works with
 * Branch Target Identification (1), signed return addresses (2) and a Guarded Control Stack (4). */
  .section .note.gnu.property, "a"
  .p2align 3
  .long 4, 16, 5 /* the sizes of the name and of the property, and NT_GNU_PROPERTY_TYPE_0 */
  .asciz "GNU"
  .long 0xc0000000, 4, 1 | 2 | 4, 0 /* GNU_PROPERTY_AARCH64_FEATURE_1_AND */

  .section .note.GNU-stack, "", %progbits

/* clang-format on */
#endif
#endif
