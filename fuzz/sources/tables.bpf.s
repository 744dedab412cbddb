# Jump tables that have no relocations of their own.
  .globl main, distances
  .type main, @function
main:
  r1 = 0
jump:
  .quad distances + 0x10d # gotox r1
near:
  r2 = offsets ll
  r1 = *(u64 *)(r2 + 0)
  gotox r1
far:
  r1 = main ll
  callx r1
  exit

  .section .jumptables, "", @progbits
distances:
  .long (near - jump) / 8 - 1, (far - jump) / 8 - 1
offsets:
  .quad far - main, near - main
