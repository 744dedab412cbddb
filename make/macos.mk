# Programs built against macOS's own headers and libraries, which come from conda-forge.
.PHONY: test-macos test-macos-arm64
test-macos: all
	scripts/install-packages test
	tests/macos/run $(BUILD)/bin/graft $(BUILD)/macos

# The same for arm64, under emulation unless this system is AArch64.
test-macos-arm64:
	scripts/install-packages build test aarch64
	test -f $(BUILD)-aarch64/CMakeCache.txt || tests/aarch64/emulate cmake -B $(BUILD)-aarch64 \
	  -DBUILD_TESTING=OFF
	tests/aarch64/emulate cmake --build $(BUILD)-aarch64 -j $(JOBS) --target graft
	tests/aarch64/emulate tests/macos/run $(BUILD)-aarch64/bin/graft $(BUILD)-aarch64/macos
