# Every target sets up what it needs in .venv/ and build/, with venv and pip alone. Only `emulate`
# needs more: the CUDA toolkit, Boost.Context and GoogleTest.
#
#   make demo     build for the devices that are here, and run real ops on the best one
#   make test     the C and C++ tests, then the Python tests
#   make docs     the manual as a site, in build/site; any warning is an error
#   make sanitize the C and C++ tests of the CPU tier, under ASan and UBSan
#   make emulate  the simt and sm80 kernels on emulated GPUs; FILTER='linalg: qr' picks cases
#   make lint     clang-format, ruff, mypy and clang-tidy
#   make format   apply clang-format and ruff
#   make wheel    dist/*.whl, for every supported GPU and Python, tried in a new environment
#   make bundle   bundle/, which runs the tests and benchmarks on an offline host with this PYTHON
#
# TILEWRIGHT_ARCHS chooses the GPU architectures; "none" is a quick build for the CPU alone, and
# "all" adds the Blackwell tiers.

PYTHON ?= python3
PYTEST_ARGS ?=
FILTER ?=

VENV := .venv
BUILD := build/dev
BIN := $(CURDIR)/$(VENV)/bin
PIP := "$(BIN)/python" -m pip --disable-pip-version-check
CXX_SOURCES = $(shell find include src python/bindings tests examples -type f \
                -regex '.*\.\(c\|h\|cpp\|hpp\|cu\|cuh\)')

ifneq ($(shell command -v ccache),)
export CMAKE_CXX_COMPILER_LAUNCHER ?= ccache
export CMAKE_CUDA_COMPILER_LAUNCHER ?= ccache
endif
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)

.PHONY: demo build test sanitize emulate lint format wheel bundle clean
.NOTPARALLEL:

demo: $(VENV)/.has-base
	@PATH="$(BIN):$$PATH" TILEWRIGHT_ARCHS="$(TILEWRIGHT_ARCHS)" python tools/build_demo.py
	@"$(BIN)/tilewright" demo

# An editable install. The tests link the same objects, so the kernels are compiled once.
build: $(VENV)/.has-base
	TILEWRIGHT_ARCHS="$(TILEWRIGHT_ARCHS)" tools/add-cutlass.sh $(VENV)
	PATH="$(BIN):$$PATH" $(PIP) install --verbose --no-build-isolation --no-deps --editable . \
	  -Cbuild-dir=$(BUILD) -Ccmake.define.TILEWRIGHT_TESTS=ON \
	  -Ccmake.define.TILEWRIGHT_ARCHS="$(TILEWRIGHT_ARCHS)"

test: $(VENV)/.has-test build
	PATH="$(BIN):$$PATH" cmake --build $(BUILD) --target tests
	PATH="$(BIN):$$PATH" ctest --test-dir $(BUILD) --output-on-failure
	PATH="$(BIN):$$PATH" python -m pytest $(PYTEST_ARGS)

# The reference needs the compiled module's docstrings. Any installed build has them.
.PHONY: docs
docs: $(VENV)/.has-docs
	"$(BIN)/python" -c "import tilewright" 2>/dev/null || \
	  PATH="$(BIN):$$PATH" TILEWRIGHT_ARCHS=none python tools/build_demo.py
	PATH="$(BIN):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build --strict

# Unoptimised, because compiling takes far longer than the tests do.
sanitize: $(VENV)/.has-base
	PATH="$(BIN):$$PATH" cmake -S . -B build/sanitize -G Ninja -DPython_EXECUTABLE="$(BIN)/python" \
	  -DTILEWRIGHT_SANITIZE=ON -DTILEWRIGHT_TESTS=ON -DTILEWRIGHT_ARCHS=none -DTILEWRIGHT_BLAS=wheel \
	  -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-g1
	PATH="$(BIN):$$PATH" cmake --build build/sanitize --target tests
	PATH="$(BIN):$$PATH" ctest --test-dir build/sanitize --output-on-failure --tests-regex _tests \
	  --parallel 2

# The filter reaches the shell as a variable, since a regular expression may hold quotes or `$`.
emulate: export PATTERN := $(value FILTER)
emulate: $(VENV)/.has-base
	PATH="$(BIN):$$PATH" cmake -S . -B build/emulator -G Ninja -DPython_EXECUTABLE="$(BIN)/python" \
	  -DTILEWRIGHT_EMULATOR=ON -DTILEWRIGHT_PYTHON=ON -DTILEWRIGHT_TESTS=ON -DTILEWRIGHT_BLAS=wheel \
	  -DCMAKE_BUILD_TYPE=Quick -DCMAKE_CXX_FLAGS_QUICK=-O1
	PATH="$(BIN):$$PATH" cmake --build build/emulator --target _core emulator_tests
	build/emulator/emulator_tests --gtest_brief=1
	build/emulator/venv/bin/python tests/emulator/run.py "$$PATTERN"

lint: $(VENV)/.has-lint build
	"$(BIN)/clang-format" --dry-run --Werror $(CXX_SOURCES)
	"$(BIN)/ruff" format --check .
	"$(BIN)/ruff" check .
	"$(BIN)/mypy"
	PATH="$(BIN):$$PATH" python tools/tidy.py $(BUILD)

format: $(VENV)/.has-lint
	"$(BIN)/clang-format" -i $(CXX_SOURCES)
	"$(BIN)/ruff" check --fix-only .
	"$(BIN)/ruff" format .

# BUILD=build/dev packs what `make test` has compiled.
wheel: BUILD := build/wheel
wheel: $(VENV)/.has-wheel
	PATH="$(BIN):$$PATH" TILEWRIGHT_ARCHS="$(or $(TILEWRIGHT_ARCHS),all)" tools/wheel.sh $(VENV) $(BUILD)

bundle:
	tools/bundle.sh "$(PYTHON)"

clean:
	rm -rf build bundle dist $(VENV)

$(VENV)/.has-base: pyproject.toml
	@echo "Setting up $(VENV)/"
	@tools/make-venv.sh "$(PYTHON)" $(VENV)
	@touch $@

$(VENV)/.has-%: $(VENV)/.has-base
	"$(BIN)/python" tools/requirements.py $* > $(VENV)/$*.txt
	$(PIP) install --requirement $(VENV)/$*.txt
	touch $@
