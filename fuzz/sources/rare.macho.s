# What compilers seldom write for Mach-O.
  .globl _main, _inner
_main:
  .cfi_startproc
  .cfi_personality 155, _main
  .cfi_lsda 16, table
  .cfi_escape 0
  callq _atexit
  callq _open
  pushq ___stdoutp@GOTPCREL(%rip)
  leaq section$start$__DATA$__items(%rip), %rax
  movb $1, Lbyte(%rip)
  .alt_entry _inner
_inner:
  movl $1, table(%rip)
  retq
  .cfi_endproc

  .section __DATA, __items
Lbyte:
  .quad Lbyte, _main - Lbyte
table:
  .long _main - table, table - _main, _main - _inner
  .quad _main - table, _main - _inner
  .subsections_via_symbols
