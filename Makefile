# A thin front for CMake.
#
#   make         builds build/sluice
#   make setup   installs the Debian or Ubuntu packages that the build lacks
#   make run     sets up, builds and answers a prompt; MODEL= and PROMPT= choose others
#   make test    sets up, builds and runs every test
#   make lint    checks the format and runs the static analysers
#   make clean   removes the build folder

BUILD = build
CMAKE_FLAGS =
JOBS = $(shell nproc)
MODEL =
PROMPT = What is a river?

# These reach the program as they were typed, with no expansion by make or the shell.
override MODEL := $(value MODEL)
override PROMPT := $(value PROMPT)
export MODEL PROMPT

export CMAKE_GENERATOR ?= $(if $(shell command -v ninja),Ninja,Unix Makefiles)
MAKEFLAGS += --no-print-directory
CONFIGURE = cmake -B $(BUILD) $(CMAKE_FLAGS)
COMPILE = cmake --build $(BUILD) --parallel $(JOBS)
C_SOURCES = $(shell find include src tests -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh')

.PHONY: all setup run test lint clean
.NOTPARALLEL:

all:
	$(CONFIGURE)
	$(COMPILE) --target sluice_program

setup:
	@tools/setup.sh build

run: setup all
	@tools/demo.sh $(BUILD)/sluice "$$PROMPT" "$$MODEL"

test:
	@tools/setup.sh test
	$(CONFIGURE)
	$(COMPILE)
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error
	SLUICE=$(BUILD)/sluice .venv/bin/pytest tests/blackbox

lint:
	@tools/setup.sh lint
	@echo clang-format && clang-format --dry-run --Werror $(C_SOURCES)
	shellcheck .ci/run tools/*.sh
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	$(CONFIGURE)
	run-clang-tidy -p $(BUILD) -j $(JOBS) -quiet '\.c$$'

clean:
	rm -rf $(BUILD)
