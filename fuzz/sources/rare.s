# What compilers seldom write for ELF.
  .globl main
main:
  call atexit
  call memcpy@PLT
  call *puts@GOTPCREL(%rip)
  movq stdout(%rip), %rax
  movl $environ, %eax
  movl $optind, %eax
  addq main@GOTPCREL(%rip), %rax
  movq errno@GOTTPOFF(%rip), %rax
  movl %fs:own@TPOFF, %eax
  leaq __init_array_end(%rip), %rax
  leaq __ehdr_start(%rip), %rax
  .symver main, versioned@@V1
  .tls_common own, 8, 8
  .largecomm large, 64, 8

  .section .init, "ax"
  call main
  .section .ctors.00100, "aw"
  .quad main, 0
  .section .init_array.00100, "aw"
  .quad main
  .section .gnu.linkonce.t.once, "ax"
once:
  ret
  .section about, "ao", @progbits, once
  .quad once, large@SIZE, main@GOTOFF, main@PLTOFF, own@DTPOFF
  .long main@GOT, __dso_handle - .
  .word __stop_about - .
  .byte __start_about - .
