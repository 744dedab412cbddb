/* The first call of a lazy function. The stub has left its struct lazy_slot in x16.
 *
 * Besides the arguments, this keeps what the vector and SVE calling conventions make the callee
 * save, since the C code that it calls follows neither: vector registers 8 to 23, and predicates. */
#include "arch/aarch64/host/assembly.h"

#define SLOT_ON_CALL 8

  .arch_extension sve

.macro integers operation
  \operation x0, x1, [x29, 16]
  \operation x2, x3, [x29, 32]
  \operation x4, x5, [x29, 48]
  \operation x6, x7, [x29, 64]
  \operation x8, x18, [x29, 80] /* the place for a large result, and the static chain */
.endm

.macro neon operation
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23
  \operation q\n, [sp, 16 * \n]
  .endr
.endm

/* Sixteen predicates take the room of two vectors. */
.macro sve operation
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  \operation p\n, [sp, \n, mul vl]
  .endr
  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23
  \operation z\n, [sp, \n + 2, mul vl]
  .endr
.endm

.macro ask_slot
  mov x0, x16
  ldr x17, [x16, SLOT_ON_CALL]
  blr x17
.endm

begin host_lazy_entry
  enter_frame 96
  .cfi_def_cfa_register x29
  integers stp
  adrp x17, host_has_sve
  ldrb w17, [x17, :lo12:host_has_sve]
  cbz w17, 1f
  addvl sp, sp, -26
  sve str
  ask_slot
  sve ldr
  b 2f
1:
  sub sp, sp, 16 * 24
  neon str
  ask_slot
  neon ldr
2:
  mov x17, x0
  integers ldp
  mov sp, x29
  .cfi_def_cfa_register sp
  leave_frame 96
  br x17
end host_lazy_entry
