# libgraft-orc, under LLVM's own tools and PostgreSQL. One folder is built for each LLVM in turn, so
# that libgraft is compiled once, and each is installed in a prefix of its own.
ORC_BUILD ?= $(BUILD)-orc
LLVM_VERSIONS ?= 14 19 22

.PHONY: test-orc test-postgresql bench-orc

orc-prefix-%:
	scripts/install-packages build test orc
	test -f $(ORC_BUILD)/CMakeCache.txt || cmake -B $(ORC_BUILD) -DBUILD_TESTING=OFF -DGRAFT_WERROR=ON
	cmake -B $(ORC_BUILD) -DGRAFT_ORC=ON -DLLVM_DIR=$$(llvm-config-$* --cmakedir) --log-level=NOTICE
	cmake --build $(ORC_BUILD) -j $(JOBS)
	cmake --install $(ORC_BUILD) --prefix $(ORC_BUILD)/llvm-$* >/dev/null

test-orc:
	$(MAKE) -j 1 $(LLVM_VERSIONS:%=orc-prefix-%)
	for version in $(LLVM_VERSIONS); do adapters/orc/tests/run $(ORC_BUILD)/llvm-$$version || exit; done

# The whole regression suite takes many minutes. SUITE= leaves it out.
test-postgresql: SUITE ?= suite
test-postgresql: orc-prefix-14
	scripts/install-packages postgresql
	adapters/orc/tests/postgresql $(ORC_BUILD)/llvm-14 $(SUITE)

bench-orc:
	$(MAKE) -j 1 orc-prefix-14 orc-prefix-22
	scripts/install-packages bench postgresql
	cmake --build $(ORC_BUILD) -j $(JOBS) --target graft_orc_bench
	adapters/orc/bench/hosts $(ORC_BUILD)
	$(ORC_BUILD)/bin/graft-orc-bench $(ARGS)
