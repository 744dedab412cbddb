.type run, @function
.type run.cold, @function
run:
  lea labels(%rip), %rax
  lea functions(%rip), %rcx
.Lnext:
  ret
run.cold:
  ud2

.data
labels: .quad run.cold, .Lnext
functions: .quad run, run.cold
