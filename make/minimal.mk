# The library without its optional parts: its size, its exports and what it refuses.
.PHONY: test-minimal
test-minimal:
	scripts/install-packages build test
	cmake -B $(BUILD)-minimal -DGRAFT_MINIMAL=ON -DBUILD_TESTING=OFF -DGRAFT_WERROR=ON -DCMAKE_BUILD_TYPE=MinSizeRel
	cmake --build $(BUILD)-minimal -j $(JOBS) --target graft_shared
	tests/minimal/run $(BUILD)-minimal
