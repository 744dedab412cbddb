# The API tests of each release, against today's library.
.PHONY: test-compatibility
test-compatibility: all
	scripts/install-packages test
	tests/compatibility/run $(BUILD)
