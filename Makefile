# Each target sets up what it needs, in .venv-torch$(TORCH). `make test TORCH=2.11.0` tries another.
TORCH ?= 2.14.1
VENV ?= .venv-torch$(TORCH)
PYTHON ?= python3
export PATH := $(abspath $(VENV))/bin:$(PATH)
RUN := $(VENV)/bin/python -m

# Without a GPU, a build would be for all that torch supports, and none of it could run here.
ifeq ($(shell command -v nvidia-smi),)
export TORCH_CUDA_ARCH_LIST ?= 7.5+PTX
endif

.PHONY: demo test test-toolchain test-fast test-python bytecode lint format runtime build conformance \
  sanitize benchmark gpu

demo: build
	$(VENV)/bin/python examples/demo.py

# In the order of the folders, the slow builds start first, and both cores stay busy to the end.
IN_GROUPS := -n 2 --dist loadgroup --no-loadscope-reorder

test: build bytecode
	$(RUN) pytest $(IN_GROUPS) -m 'not toolchain'

test-toolchain: build bytecode
	$(RUN) pytest $(IN_GROUPS) -m toolchain

test-fast: $(VENV)/.ready
	$(RUN) pytest tests/tool

test-python: $(VENV)/.ready
	$(RUN) pytest -n 2 -m python_target tests/targets tests/integrations tests/real

# The tests start opgen hundreds of times. Under PYTHONDONTWRITEBYTECODE, each would compile it anew.
bytecode: $(VENV)/.ready
	$(RUN) compileall -q codegen/opgen

build: $(VENV)/.ready
	$(RUN) opgen build

# Native last, so that it is the build that stays in place.
conformance: $(VENV)/.ready
	$(RUN) opgen build --abi stable
	nm --dynamic --undefined-only --demangle python/opgen_vision/_opgen_C.abi3.so > build/imports.txt
	! grep -E '\b(at|c10|torch)::' build/imports.txt
	$(RUN) opgen test --abi stable
	$(RUN) opgen build --abi native
	$(RUN) opgen test --abi native

RUNTIME := codegen/opgen/runtime/cpp
SYSTEM_HEADERS = $(shell $(VENV)/bin/python -c 'import sysconfig, torch.utils.cpp_extension as e; \
  print(*("-isystem" + p for p in (*e.include_paths(), sysconfig.get_path("include"))))')
COMPILE_EACH = xargs -P 2 -n 1 $(CXX) -std=c++20 -fsyntax-only -w -x c++ $(SYSTEM_HEADERS) \
  -DAT_PER_OPERATOR_HEADERS -iquote $(RUNTIME)/common -iquote $(RUNTIME)/kernel_api

# A project compiles the runtime as one file, which would hide a missing #include.
runtime: $(VENV)/.ready
	$(RUN) opgen generate --abi native
	ls $(RUNTIME)/library/* | $(COMPILE_EACH) -iquote csrc/generated
	ls $(RUNTIME)/common/* $(RUNTIME)/stable/* $(RUNTIME)/kernel_api/stable_kernel.h \
	  | $(COMPILE_EACH) -iquote $(RUNTIME)/stable -DTORCH_TARGET_VERSION=0x020b000000000000
	ls $(RUNTIME)/common/* $(RUNTIME)/native/* $(RUNTIME)/kernel_api/* \
	  | $(COMPILE_EACH) -iquote $(RUNTIME)/native

HAND_WRITTEN_CPP = $(shell git ls-files '*.cpp' '*.cc' '*.cu' '*.cuh' '*.h' '*.inc')

lint: $(VENV)/.ready
	$(RUN) opgen generate
	$(RUN) opgen generate examples/lie
	$(RUN) opgen generate examples/tensor_parallel
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	MYPYPATH=examples/lie/python $(RUN) mypy examples/demo.py examples/lie/*.py examples/lie/python/lie
	$(RUN) mypy examples/tensor_parallel
	$(VENV)/bin/clang-format --dry-run --Werror $(HAND_WRITTEN_CPP)

format: $(VENV)/.ready
	$(RUN) ruff check --fix-only .
	$(RUN) ruff format .
	$(VENV)/bin/clang-format -i $(HAND_WRITTEN_CPP)

# Python isn't linked with libstdc++, which the sanitizer must find at start-up to follow exceptions.
sanitize: $(VENV)/.ready
	OPGEN_CUDA=off CXXFLAGS='-fsanitize=address -g1 -O1' LDFLAGS=-fsanitize=address \
	  $(RUN) opgen build --abi stable
	LD_PRELOAD="$$(c++ -print-file-name=libasan.so) $$(c++ -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0 $(RUN) pytest tests/vision/test_edge_cases.py \
	  tests/vision/test_against_torchvision.py --build-flags='-fsanitize=address -g1'
	$(RUN) opgen generate

benchmark: build
	$(RUN) benchmarks

# Uses the torch that $(PYTHON) has, and no network. `make gpu PARTS='build test'` runs some parts.
gpu:
	PYTHON=$(PYTHON) .ci/gpu $(PARTS)

$(VENV)/.ready: pyproject.toml setup.py requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(RUN) pip install --quiet torch==$(TORCH) -r requirements-dev.txt
	OPGEN_SKIP_BUILD=1 $(RUN) pip install --quiet -e .
	touch $@
