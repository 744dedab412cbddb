# The Python package and the Rust crates.
.PHONY: test-python test-numba bench-numba test-rust rust-declarations

# Installs the wheel, as a user would, and tests what was installed.
test-python:
	scripts/install-packages build test python
	bindings/python/tests/run $(BUILD)

# `make test-numba ARGS=--slice` runs a few tests of each suite.
test-numba: test-python
	bindings/python/tests/run-numba $(BUILD) $(ARGS)

bench-numba: test-python
	PYTHONPATH=$(BUILD)/python/site "$$(bindings/python/tests/numba-python)" bench/hosts/numba_host.py

test-rust:
	scripts/install-packages build test
	bindings/rust/run-tests $(BUILD)

rust-declarations:
	scripts/install-packages bindgen
	bindings/rust/write-declarations
