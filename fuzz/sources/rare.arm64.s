; What compilers seldom write for arm64 Mach-O.
  .globl _main, _inner
_main:
  .cfi_startproc
  .cfi_personality 155, _main
  .cfi_lsda 16, table
  .cfi_b_key_frame
  .cfi_escape 0
  bl _far + 8
  bl ___isoc99_vsscanf
  bl __ZNSsC1IPcEET_S1_RKSaIcE
  adrp x0, table@PAGE + 16
  ldr q0, [x0, table@PAGEOFF + 16]
  adrp x0, _far@GOTPAGE
  ldr x0, [x0, _far@GOTPAGEOFF]
  .alt_entry _inner
_inner:
  b _sinl
  .data_region
  .long _far@GOT - .
  .end_data_region
  .cfi_endproc

  .data
  .p2align 4
table:
  .quad _far@GOT, _main - _inner
  .long _main - table, _near
  .subsections_via_symbols
