# Programs built against macOS's own headers and libraries, which come from conda-forge.
.PHONY: test-macos test-macos-arm64
test-macos: all
	scripts/install-packages test
	tests/macos/run $(BUILD)/bin/graft $(BUILD)/macos

# The same for arm64, under emulation unless this system is AArch64.
test-macos-arm64: ARM_BUILD ?= $(BUILD)-aarch64
test-macos-arm64:
	scripts/install-packages build test aarch64
	test -f $(ARM_BUILD)/CMakeCache.txt || tests/aarch64/emulate cmake -B $(ARM_BUILD) \
	  -DBUILD_TESTING=OFF -DCMAKE_BUILD_TYPE=None
	tests/aarch64/emulate cmake --build $(ARM_BUILD) -j $(JOBS) --target graft
	tests/aarch64/emulate tests/macos/run $(ARM_BUILD)/bin/graft $(ARM_BUILD)/macos
