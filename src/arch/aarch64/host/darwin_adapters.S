/* The entry points through which Mach-O code calls functions of another convention. darwin.c
 * explains them. */
#include "arch/aarch64/host/assembly.h"
#include "arch/aarch64/host/darwin_adapters.h"

/* Each puts its number in x17. */
begin apple_adapter_entries
  .set number, 0
  .rept ADAPTER_COUNT
  .if number
  hint 34
  .endif
  mov x17, number
  b .Ladapt
  .set number, number + 1
  .endr

.Ladapt:
  adrp x16, apple_adapters
  add x16, x16, :lo12:apple_adapters
  add x17, x16, x17, lsl ADAPTER_RECORD_LOG2
  ldrb w16, [x17, ADAPTER_KIND_OFFSET]
  cmp w16, ADAPTER_RETURNS_THIS
  b.eq call_and_return_this

  enter_frame 80
  stp x0, x1, [sp, 16]
  stp x2, x3, [sp, 32]
  stp x4, x5, [sp, 48]
  stp x6, x7, [sp, 64]
  add x0, sp, 16
  add x1, sp, 80
  mov x2, x17
  bl apple_variadic_call
  leave_frame 80
  ret
end apple_adapter_entries

/* Leaves every argument register alone, and passes on the first 64 bytes of stack arguments. */
begin call_and_return_this
  enter_frame 32
  .cfi_def_cfa x29, 32
  str x0, [x29, 16]
  sub sp, sp, 64
  .irp offset, 0, 16, 32, 48
  ldp x9, x10, [x29, 32 + \offset]
  stp x9, x10, [sp, \offset]
  .endr
  ldr x16, [x17]
  blr x16
  ldr x0, [x29, 16]
  mov sp, x29
  .cfi_def_cfa sp, 32
  leave_frame 32
  ret
end call_and_return_this

/* The frame's size is in x9. Only x16, x17 and the flags may change. */
begin host_probe_darwin_stack
  mov x16, sp
  mov x17, x9
1:
  subs x17, x17, 4096
  b.lo 2f
  sub x16, x16, 4096
  ldr xzr, [x16]
  b 1b
2:
  ret
end host_probe_darwin_stack
