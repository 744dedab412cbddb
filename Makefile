# Shortcuts over CMake. On Debian 12, each installs the packages that it lacks.

BUILD ?= build
JOBS ?= $(shell nproc)
export CMAKE_GENERATOR ?= Ninja

.PHONY: all demo test bench fuzz lint format abi-baseline clean

# The library and the command, which need only a C compiler.
all:
	scripts/install-packages build
	test -f $(BUILD)/CMakeCache.txt || cmake -B $(BUILD) -DBUILD_TESTING=OFF
	cmake --build $(BUILD) -j $(JOBS) --target graft graft_shared

demo: all
	cmake --build $(BUILD) --target example_embed
	$(CC) -O2 -c examples/hello.c -o $(BUILD)/hello.o
	$(BUILD)/bin/graft run $(BUILD)/hello.o -lm -- world
	$(CC) -O2 -fPIC -c examples/embed/plugin.c -o $(BUILD)/plugin.o
	$(BUILD)/examples/embed $(BUILD)/plugin.o

test:
	scripts/install-packages build test
	cmake -B $(BUILD) -DBUILD_TESTING=ON -DGRAFT_WERROR=ON
	cmake --build $(BUILD) -j $(JOBS)
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure

# `make bench ARGS=--help` lists the suites and options.
bench:
	scripts/install-packages build test bench
	cmake -B $(BUILD) -DGRAFT_BENCHMARK=ON
	cmake --build $(BUILD) -j $(JOBS) --target graft_bench
	$(BUILD)/bin/graft-bench $(ARGS)

# `make fuzz TARGETS="elf link" ARGS=-max_total_time=60` chooses targets, and libFuzzer's options.
fuzz: TARGETS ?= $(basename $(notdir $(wildcard fuzz/targets/*.c)))
fuzz: ARGS ?= -max_total_time=600
fuzz:
	scripts/install-packages build test
	cmake -B $(BUILD)-fuzz -DGRAFT_FUZZ=ON -DGRAFT_SANITIZE=address,undefined -DBUILD_TESTING=OFF \
	  -DCMAKE_C_COMPILER=clang-22 -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS='-O1 -gline-tables-only'
	cmake --build $(BUILD)-fuzz -j $(JOBS) --target fuzzers
	fuzz/make-seeds $(BUILD)-fuzz/fuzz/seeds
	printf '%s\n' $(TARGETS) | xargs -P $(JOBS) -I {} fuzz/run $(BUILD)-fuzz {} $(ARGS)

lint:
	scripts/install-packages build test bench lint
	cmake -B $(BUILD) -DBUILD_TESTING=ON -DGRAFT_BENCHMARK=ON
	cmake --build $(BUILD) -j $(JOBS) --target graft_shared graft_bench
	scripts/lint $(BUILD)

format:
	scripts/install-packages lint
	scripts/list-files c | xargs -d '\n' clang-format-22 -i

# Run this after adding to the public interface.
abi-baseline: all
	scripts/install-packages lint
	scripts/check-abi --record $(BUILD)/libgraft.so

# Tests that need an emulator, another system or an outside host.
include $(wildcard make/*.mk)

clean:
	rm -rf $(BUILD)
