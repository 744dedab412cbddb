# graft on AArch64, under emulation. docs/aarch64.md says what that can and cannot show.
.PHONY: test-aarch64 test-aarch64-slice
test-aarch64:
	scripts/install-packages build test aarch64 aarch64-fortran
	JOBS=$(JOBS) tests/aarch64/run $(BUILD)-aarch64

test-aarch64-slice:
	scripts/install-packages build test aarch64
	JOBS=$(JOBS) tests/aarch64/run $(BUILD)-aarch64-slice slice
