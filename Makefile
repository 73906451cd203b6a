# A thin front for CMake.
#
#   make               builds build/sluice, and the libraries in build/lib
#   make setup         installs the Debian or Ubuntu packages that the build lacks
#   make run           sets up, builds and answers a prompt; MODEL= and PROMPT= choose others
#   make install       builds, and installs under PREFIX= (/usr/local); DESTDIR= stages
#   make test          sets up, builds and runs the tests that need no PyTorch
#   make test-all      the same, and installs Chromium and HAProxy, so that their tests are not skipped
#   make test-install  builds the examples against an installed copy, and runs them
#   make test-python   installs the Python package with pip, and tests it; downloads PyTorch
#   make fuzz          builds the fuzzers with clang, and runs each for ten minutes; see FUZZ_FLAGS=-h
#   make soak          sends thousands of good and bad requests to servers built with sanitizers
#   make lint          checks the format and runs the static analysers
#   make clean         removes the build folder

BUILD = build
CMAKE_FLAGS =
FUZZ_FLAGS =
PYTEST_FLAGS =
SOAK_REQUESTS = 5000
SOAK_THREAD_REQUESTS = 1500
JOBS = $(shell nproc)
PREFIX = /usr/local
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
MEMORY_SANITIZERS = address,undefined
C_SOURCES = $(shell find bench examples include src tests -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh')

.PHONY: all setup run install test-programs test test-all test-install test-python fuzz soak lint clean
.NOTPARALLEL:

all:
	$(CONFIGURE)
	$(COMPILE) --target sluice_products

setup:
	@tools/setup.sh build

run: setup all
	@tools/demo.sh $(BUILD)/sluice "$$PROMPT" "$$MODEL"

install: all
	cmake --install $(BUILD) --prefix "$(PREFIX)"

test-programs:
	@tools/setup.sh test
	$(CONFIGURE)
	$(COMPILE)

test: test-programs
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error
	SLUICE=$(BUILD)/sluice .venv/bin/pytest tests/blackbox $(PYTEST_FLAGS)

test-all:
	@tools/setup.sh extras
	SLUICE_TEST_EXTRAS=1 $(MAKE) test

test-install: setup all
	tests/packaging/install.sh $(BUILD)

test-python:
	@tools/setup.sh python
	tests/packaging/pip.sh .venv-torch/bin/python

fuzz:
	@tools/setup.sh fuzz
	PYTHONPATH=tools .venv/bin/python tests/fuzz/run.py $(FUZZ_FLAGS)

# $(call soak_under,FOLDER,SANITIZERS,REQUESTS)
define soak_under
	cmake -B $(1) -DSLUICE_CUDA=OFF -DSLUICE_SANITIZE=$(2)
	cmake --build $(1) --parallel $(JOBS) --target sluice_program
	PYTHONPATH=tools:tests/blackbox:tests/fuzz .venv/bin/python tests/soak/run.py \
	    $(1)/sluice --requests $(3)
endef

soak:
	@tools/setup.sh test
	$(call soak_under,$(BUILD)-sanitize,$(MEMORY_SANITIZERS),$(SOAK_REQUESTS))
	$(call soak_under,$(BUILD)-threads,thread,$(SOAK_THREAD_REQUESTS))

lint:
	@tools/setup.sh lint
	@echo clang-format && clang-format --dry-run --Werror $(C_SOURCES)
	shellcheck .ci/run tools/*.sh tests/packaging/*.sh
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	$(CONFIGURE)
	run-clang-tidy -p $(BUILD) -j $(JOBS) -quiet '\.c$$'
	clang-tidy --quiet examples/*.c -- -std=c11 -Iinclude

clean:
	rm -rf $(BUILD)
