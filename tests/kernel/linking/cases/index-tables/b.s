.macro function name
  .globl \name
  .type \name, @function
\name:
.endm

# The cases use the index, so it must survive.
function indexed
  r0 = 42
  if r1 > 3 goto .Lend
.Ljump:
  .quad BPF.JT.0.0 + 0x010d # gotox r1
.La:
  r0 += 7
.Lb:
  r0 *= r1
  exit
.Lc:
  r0 -= r1
.Lend:
  exit
  .size indexed, . - indexed

# No register is spare.
function crowded
.irp number, 0, 2, 3, 4, 5, 6, 7, 8, 9
  r\number = \number
.endr
.Lcrowded_jump:
  .quad BPF.JT.1.0 + 0x010d
.Ld:
  r0 += 100
.Le:
.irp number, 1, 2, 3, 4, 5, 6, 7, 8, 9
  r0 += r\number
.endr
  exit

# Its entries have relocations, and the first is a hole just past the function.
function relocated
  r1 <<= 3
  r2 = .Ltable ll
  r2 += r1
  r1 = *(u64 *)(r2 + 8)
  gotox r1
.Lf:
  r0 = 1000
  exit
.Lg:
  r0 = 2000
  exit
.Lpast:

  .section .jumptables, "", @progbits
  .globl BPF.JT.0.0, BPF.JT.1.0
BPF.JT.0.0:
.irp label, .Lc, .La, .Lb, .Lc
  .long ((\label - .Ljump) >> 3) - 1
.endr
BPF.JT.1.0:
.irp label, .Ld, .Le
  .long ((\label - .Lcrowded_jump) >> 3) - 1
.endr
.Ltable:
  .quad .Lpast, .Lg, .Lf
