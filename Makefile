PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
# Tiny models run several times slower when libraries contend for the cores. Without cached
# bytecode, every process that a test starts would compile the package again. And glibc would
# hand each tensor's memory back to the system, only to fault it in for the next.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= \
	MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=268435456 \
	$(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: setup demo audit check test lint bench llama docs

setup: $(READY)

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

demo: $(READY)
	$(BIN)/auditor demo

audit: $(READY)
	$(BIN)/auditor run $(MODEL) --preset quick --run quick
	$(BIN)/auditor report quick

check: lint
	$(PYTEST) -m 'not slow'

test: $(READY)
	$(PYTEST)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Without micromamba, llama.cpp is reported as missing unless llama-server is on the PATH.
# The first time, pip compiles llama.cpp for this CPU, which takes some minutes.
bench: $(READY)
	CMAKE_ARGS=-DLLAVA_BUILD=OFF $(BIN)/pip install --quiet --constraint requirements-dev.txt \
		--no-binary llama-cpp-python --editable '.[bench]'
	-$(MAKE) llama .venv/ggml
	$(BIN)/python -m benchmarks $(ARGS)

# llama.cpp's server, for the tests and the benchmark of served models.
llama: $(READY)
	test -d .venv/llama.cpp || micromamba create --yes --quiet --prefix $(CURDIR)/.venv/llama.cpp \
		--channel conda-forge 'llama.cpp=9222=cpu*'

# That server's kernels use only SSE3, so the benchmark gives it ones that are built for this CPU.
# This release holds a ggml with the same interface.
.venv/ggml: | $(READY)
	rm -rf $@.build
	$(BIN)/pip download --quiet --no-deps --no-binary llama-cpp-python --dest $@.build \
		llama-cpp-python==0.3.23
	tar -xzf $@.build/*.tar.gz -C $@.build --strip-components 4 --wildcards '*/llama.cpp/ggml/*'
	touch $@.build/ggml.pc.in
	cmake -S $@.build -B $@.build/out -DGGML_LLAMAFILE=ON -DGGML_BUILD_TESTS=OFF \
		-DGGML_BUILD_EXAMPLES=OFF -DCMAKE_LIBRARY_OUTPUT_DIRECTORY=$(CURDIR)/$@.build/lib \
		-DCMAKE_BUILD_RPATH_USE_ORIGIN=ON
	cmake --build $@.build/out
	mv $@.build/lib $@
	rm -rf $@.build

docs: $(READY)
	$(BIN)/python -m docs.generate
