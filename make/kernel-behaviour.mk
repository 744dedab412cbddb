# BPF's maps and helpers in graft, against a real kernel under qemu.
ROUNDS ?= 1000
.PHONY: test-kernel test-kernel-behaviour
test-kernel: test-kernel-behaviour
test-kernel-behaviour: all
	scripts/install-packages bpf-kernel
	tests/kernel/behaviour/compare $(BUILD) $(ROUNDS)
