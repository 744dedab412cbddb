# A build without the fast paths must link the same bytes as one with them.
.PHONY: test-slow-paths
test-slow-paths: all
	scripts/install-packages test
	cmake -B $(BUILD)/slow-paths -DGRAFT_FAST_PATHS=OFF -DBUILD_TESTING=OFF -DCMAKE_BUILD_TYPE=None \
	  -DGRAFT_RELOAD=OFF -DGRAFT_DEBUG=OFF -DGRAFT_DARWIN_ABI=OFF
	cmake --build $(BUILD)/slow-paths -j $(JOBS) --target graft
	tests/slow-paths/compare $(BUILD)/bin/graft $(BUILD)/slow-paths/bin/graft $(BUILD)/slow-paths/images
