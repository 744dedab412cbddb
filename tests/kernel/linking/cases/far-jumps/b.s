# The range check only just reaches its label, and no longer does once the gotox has grown. The
# compares do not reach the last cases either.
  .globl far
  .type far, @function
far:
  r0 = r1
  if r1 s< 0 goto .Lnear
  if r1 > 5 goto .Ldefault
  r1 <<= 3
  r2 = table ll
  r2 += r1
  r1 = *(u64 *)(r2 + 0)
  gotox r1
.Lnear:
  r0 += 1
.Lsecond:
  r0 *= 3
  exit
.Llong:
.rept 32756
  r0 += 5
.endr
.Lthird:
  r0 *= 7
.Ldefault:
  r0 += 11
.Lfourth:
  r0 *= 13
.Lfifth:
  r0 += 17
  exit

  .section .jumptables, "", @progbits
table:
.irp label, .Lnear, .Lfifth, .Llong, .Lfourth, .Lsecond, .Lthird
  .quad \label - .text
.endr
