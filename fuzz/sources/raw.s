# A long .text with more relocations than symbols, most of which stay raw.
	.globl	main, strong
	.weak	weak, far_weak
main:
	.rept	8
	call	strong
	call	weak
	call	far_weak
	lea	variable(%rip), %rax
	.skip	16, 0x90
	.endr
	mov	variable@GOTPCREL(%rip), %rax
strong:
weak:	ret
	.data
variable:
	.quad	strong
	.section .note.GNU-stack,""
