# Random edits to running programs, against a model. `make test-reload ARGS=--help` has the options.
.PHONY: test-reload test-reload-gcc-16
RELOAD_WORK = $(BUILD)/random-edits
RELOAD_TEST = python3 -B tests/random-edits $(RELOAD_WORK)/host $(RELOAD_WORK)

$(RELOAD_WORK)/host: all
	scripts/install-packages test
	mkdir -p $(RELOAD_WORK)
	$(CC) -fPIC -Iinclude tests/random-edits/host.c -L$(BUILD) -lgraft -Wl,-rpath,$(abspath $(BUILD)) -o $@

test-reload: ARGS ?= --rounds 20 --edits 15 --library 0.2
test-reload: $(RELOAD_WORK)/host
	$(RELOAD_TEST) $(ARGS)

# The tests of C++ globals and lambdas, with conda-forge's GCC 16 as g++.
test-reload-gcc-16:
	scripts/install-packages build test
	cmake -B $(BUILD) -DBUILD_TESTING=ON
	cmake --build $(BUILD) -j $(JOBS) --target graft graft_static
	mkdir -p $(BUILD)/gxx-16
	prefix=$$(scripts/fetch-conda gxx-16 gxx_impl_linux-64=16) && cd $(BUILD)/gxx-16 && \
	  ln -sf "$$prefix"/bin/*-conda-linux-gnu-g++ newer-g++ && ln -sf "$$prefix"/lib/libstdc++.so.6 .
	ln -sf $(CURDIR)/tests/lit/reload/Inputs/compile-with $(BUILD)/gxx-16/g++
	PATH=$(abspath $(BUILD))/gxx-16:$$PATH LD_LIBRARY_PATH=$(abspath $(BUILD))/gxx-16 \
	  ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure \
	  -R 'lit/reload/(initialisers|cxx|lambdas|values)'
