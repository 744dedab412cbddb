# Other C libraries, compilers and distributions. ARGS goes to ctest where the suite runs.
.PHONY: test-systems test-glibc-2.28 test-glibc-2.34 test-musl test-compilers test-debian-12 \
  test-debian-13

test-systems: test-compilers test-musl test-glibc-2.28 test-glibc-2.34 test-debian-13

test-glibc-2.28 test-glibc-2.34: test-glibc-%:
	scripts/install-packages build test
	tests/systems/glibc $* $(BUILD)/glibc-$* $(ARGS)

test-musl:
	scripts/install-packages build musl
	tests/systems/musl $(BUILD)/musl

test-compilers:
	scripts/install-packages build test
	tests/systems/compilers $(BUILD) gcc-12 gcc-13 gcc-14 gcc-15 gcc-16 clang-22

# These two need root.
test-debian-12 test-debian-13: test-debian-%:
	scripts/install-packages debootstrap
	tests/systems/debian $* make demo test BUILD=/build
