# What `graft link -r` writes, in real kernels under qemu. ARGS=--help lists options.
.PHONY: test-kernel test-kernel-linking
test-kernel: test-kernel-linking
test-kernel-linking: all
	scripts/install-packages bpf-kernel
	tests/kernel/linking/run $(BUILD)/bin/graft $(ARGS)
