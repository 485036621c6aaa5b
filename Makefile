# Every target sets up what it needs in .venv, except gpu-check, which uses the host's packages.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SUITE ?= standard
LOGS ?= gpu-logs
PYTHON310 ?= python3.10
KNOWN ?= torch onnxruntime litert openvino paddle jax
GATE := --nv_suite=standard --nv_suite=regressions --gtest_filter='-*/large.*' --nv_timeout=10
PROTOC := .venv-protoc/bin/python -m grpc_tools.protoc -Iproto proto/*.proto

.PHONY: conformance test test-all test-release test-megengine known lint suites detection bench proto proto-check gpu-check

conformance: $(VENV)/.core
	@if $(BIN)/python -c 'from nvlibs_test.backends.registry import has_nvidia_gpu as g; exit(not g())'; \
	then $(MAKE) $(VENV)/.cudnn; fi
	$(BIN)/pytest --nv_suite=$(SUITE) $(ARGS)

test: $(VENV)/.dev
	$(BIN)/pytest -m "not needs and not shared and not install and not gpu" $(ARGS)

test-all: test $(VENV)/.dev-all
	$(BIN)/pytest -m "needs and not shared and not gpu" --require-optional $(ARGS)

test-release: $(VENV)/.dev-all
	$(BIN)/pytest -m "shared or install" --require-optional $(ARGS)

# MegEngine has no wheel past Python 3.10 and needs NumPy 1, so this also tests our oldest versions.
test-megengine: .venv-megengine/.ready
	.venv-megengine/bin/python -c 'import megengine'
	.venv-megengine/bin/pytest -k megengine -m "not needs" tests/engines $(ARGS)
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
	$(BIN)/python -m nvlibs_test.authoring.suites tests_data

detection: $(VENV)/.dev
	$(BIN)/python -m benchmarks.detection

bench: $(VENV)/.dev-all
	$(BIN)/python -m benchmarks.speed $(ARGS)

gpu-check:
	$(PYTHON) -m tests.gpu.check --logs="$(LOGS)"

proto: .venv-protoc/.ready
	$(PROTOC) --python_out=nvlibs_test/proto --pyi_out=nvlibs_test/proto

proto-check: .venv-protoc/.ready
	rm -rf build/proto && mkdir -p build/proto
	$(PROTOC) --python_out=build/proto --pyi_out=build/proto
	@diff -r -x __init__.py -x __pycache__ build/proto nvlibs_test/proto \
	|| { echo "The generated classes are stale: run 'make proto'."; exit 1; }

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev-all: $(VENV)/.dev

$(VENV)/.dev $(VENV)/.dev-all $(VENV)/.cudnn: $(VENV)/.%: $(VENV)/.core
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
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
