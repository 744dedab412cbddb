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

# The same with conda-forge's GCC 16, which orders the code of C++ initialisers differently.
test-reload-gcc-16: ARGS ?= --rounds 5 --edits 15
test-reload-gcc-16: $(RELOAD_WORK)/host
	$(RELOAD_TEST) --compilers "$$(scripts/fetch-conda gxx-16 gxx_impl_linux-64=16)"/bin/*-conda-linux-gnu-gcc $(ARGS)
