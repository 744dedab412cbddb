# graft-launcher under CMake, ctest and GoogleTest. The second target takes several minutes.
.PHONY: test-launcher test-launcher-googletest
test-launcher: all
	scripts/install-packages launcher
	tests/launcher/run $(BUILD)

test-launcher-googletest: all
	scripts/install-packages launcher
	tests/launcher/run $(BUILD) googletest
