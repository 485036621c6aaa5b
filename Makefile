# Every target sets up what it needs in .venv, except gpu-check, which uses the host's packages.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SUITE ?= standard
LOGS ?= gpu-logs
PYTHON310 ?= python3.10
KNOWN ?= torch onnxruntime litert openvino paddle jax
GATE := --nv_suite=standard --nv_suite=regressions --gtest_filter='-*/large.*' --nv_timeout=10
CONFORMANCE := $(BIN)/python -m nvlibs_test.cli.conformance
EXTRAS := dev dev-all mutation cupy cupy-cu12 cudnn cudnn-cu12 cudnn-pre-turing
WHEELS := .venv-cudnn-wheels
PROTOC := .venv-protoc/bin/python -m grpc_tools.protoc -Iproto proto/*.proto

.PHONY: conformance test test-all test-release test-cudnn-wheels test-lowest test-megengine known lint suites detection bench proto proto-check gpu-check

conformance: $(VENV)/.core
	@extra=$$($(CONFORMANCE) extra $(ARGS)) && if [ -n "$$extra" ]; then $(MAKE) $(VENV)/.$$extra; fi
	$(CONFORMANCE) run --nv_suite=$(SUITE) $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -m "not needs and not shared and not install and not wheels and not gpu" $(ARGS)

test-all: test $(VENV)/.dev-all
	$(BIN)/pytest -m "needs and not shared and not gpu" --require-optional $(ARGS)

test-release: $(VENV)/.dev-all
	$(BIN)/pytest -m "shared or install" --require-optional $(ARGS)

test-cudnn-wheels: $(VENV)/.dev-all $(WHEELS)/.ready
	$(BIN)/pytest -m wheels --require-optional tests/install $(ARGS)

test-lowest: $(VENV)/.dev
	$(BIN)/python -m tests.backends.libraries.lowest $(ARGS)

# MegEngine has no wheel past Python 3.10 and needs NumPy 1, so this also tests our oldest versions.
test-megengine: .venv-megengine/.ready
	.venv-megengine/bin/python -c 'import megengine'
	.venv-megengine/bin/pytest -k megengine -m "not needs" tests/backends/libraries $(ARGS)
	.venv-megengine/bin/pytest $(GATE) --nv_backend=megengine \
	  --nv_known=tests_data/known/megengine.textproto $(ARGS)

known: $(KNOWN:%=known-%)

known-%: $(VENV)/.dev-all
	$(BIN)/pytest $(GATE) --nv_backend=$* --nv_known=tests_data/known/$*.textproto $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

suites: $(VENV)/.core
	$(BIN)/python -m tools.write_suites tests_data

detection: $(VENV)/.dev $(VENV)/.mutation
	$(BIN)/python -m tools.benchmarks.detection
	$(BIN)/python -m tools.benchmarks.fitted_detection
	$(BIN)/python -m tools.benchmarks.mutation

bench: $(VENV)/.dev-all
	$(BIN)/python -m tools.benchmarks.speed $(ARGS)

gpu-check:
	$(PYTHON) -m tools.gpu_check.check --logs="$(LOGS)" $(ARGS)

proto: .venv-protoc/.ready
	$(PROTOC) --python_out=nvlibs_test/schema --pyi_out=nvlibs_test/schema

proto-check: .venv-protoc/.ready
	rm -rf build/proto && mkdir -p build/proto
	$(PROTOC) --python_out=build/proto --pyi_out=build/proto
	@(cd build/proto && for file in *; do diff $$file ../../nvlibs_test/schema/$$file || exit 1; done) \
	|| { echo "The generated classes are stale: run 'make proto'."; exit 1; }

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev-all: $(VENV)/.dev | no-cuda-12
$(VENV)/.cudnn: $(VENV)/.cupy
$(VENV)/.cudnn-cu12 $(VENV)/.cudnn-pre-turing: $(VENV)/.cupy-cu12

$(EXTRAS:%=$(VENV)/.%): $(VENV)/.%: $(VENV)/.core
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

# dev-all has CuPy and cuDNN for CUDA 13, which own the same files as those for CUDA 12.
.PHONY: no-cuda-12
no-cuda-12:
	@if ls -d $(VENV)/lib/*/site-packages/* 2> /dev/null | grep -qE '/(cupy_cuda12x|nvidia_cudnn_cu12)-'; then \
	  echo "$(VENV) has packages for CUDA 12, which this would overwrite: add VENV=.venv-dev."; exit 1; fi

# The ends of the range that the extras allow. The newest uses the cuBLAS of dev-all.
$(WHEELS)/.ready: pyproject.toml | $(VENV)/.core
	rm -rf $(WHEELS)
	$(BIN)/python -m pip install --quiet --target $(WHEELS)/newest --no-deps "nvidia-cudnn-cu13<10"
	$(BIN)/python -m pip install --quiet --target $(WHEELS)/oldest "nvidia-cudnn-cu12==9.10.2.*"
	touch $@

.venv-megengine/.ready: pyproject.toml
	$(PYTHON310) -m venv .venv-megengine
	.venv-megengine/bin/python -m pip install --quiet --editable ".[megengine]"
	touch $@

# An old protoc, because its output loads on every protobuf from 4.25 on and a new one's does not.
.venv-protoc/.ready:
	$(PYTHON) -m venv .venv-protoc
	.venv-protoc/bin/python -m pip install --quiet grpcio-tools==1.62.3 "setuptools<80"
	touch $@
