PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-cuda test-windows test-arm gpu gpu-cost lint bench bench-regress results accuracy manual

demo: .venv/has-examples
	$(BIN)/python examples/train_digits.py

test: .venv/has-test
	$(BIN)/python -m pytest --numprocesses auto

test-cuda: .venv/has-test
	$(BIN)/python -m pytest --numprocesses auto -m cuda --exhaustive

test-windows:
	PYTHON=$(PYTHON) tools/test_windows.sh

test-arm:
	PYTHON=$(PYTHON) tools/test_arm.sh

# It installs nothing, since a machine with a GPU may have no network.
OUT ?= build
gpu:
	$(PYTHON) -m tools.gpu_trial $(OUT)/gpu

# Counts on the emulator, as in: make gpu-cost CASES="softmax 'layer_norm_bwd f32'"
gpu-cost: .venv/has-test
	$(BIN)/python -m benchmarks.gpu_cost $(CASES)

lint: .venv/has-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/has-bench
	$(BIN)/python -m benchmarks.peers

# Compares the checkout with a git ref, as in: make bench-regress REF=main OPS="relu tril"
REF ?= HEAD
bench-regress: .venv/has-test
	$(BIN)/python -m benchmarks.regression.compare $(REF) $(if $(OPS),--ops $(OPS))

# A machine with AVX-512 can be held to AVX2, with ISA=avx2. ONNX Runtime and XNNPACK cannot.
# One without it can sweep the tables that AVX-512 uses, with ISA=avx512, but not time them.
NATIVE := $(shell grep -qs avx512f /proc/cpuinfo && echo avx512 || echo avx2)
ISA ?= $(NATIVE)
IS_HELD := $(filter avx512-avx2,$(NATIVE)-$(ISA))
IS_LACKING := $(filter avx2-avx512,$(NATIVE)-$(ISA))
AVX2 := NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES= ONEDNN_MAX_CPU_ISA=AVX2 \
	ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2 XLA_FLAGS=--xla_cpu_max_isa=AVX2 \
	NPY_DISABLE_CPU_FEATURES=X86_V4,AVX512_ICL,AVX512_SPR
RUN := $(if $(IS_HELD),$(AVX2)) $(BIN)/python -m
STORE := --json benchmarks/results/$(ISA)
PEERS := --peers numpy_scipy pytorch onednn xla $(if $(IS_HELD),,onnx_runtime xnnpack)

results: .venv/has-bench
	$(if $(IS_LACKING),$(error This processor has no AVX-512 to time))
	$(RUN) benchmarks.peers $(PEERS) $(STORE)-float32.json
	$(RUN) benchmarks.peers $(PEERS) --dtype float64 $(STORE)-float64.json
	$(RUN) benchmarks.peers --peers pytorch --dtype float16 $(STORE)-float16.json
	$(RUN) benchmarks.peers --peers pytorch --dtype bfloat16 $(STORE)-bfloat16.json
	$(RUN) benchmarks.peers --peers --size 16777216 $(STORE)-float32-large.json

accuracy: .venv/has-test
	$(RUN) tools.accuracy --stride 1 --samples 1000000 --results .venv/accuracy.json \
		$(if $(IS_LACKING),--tables) $(STORE)-accuracy.json

manual: .venv/has-bench
	$(BIN)/python -m tools.stub
	$(BIN)/python -m tools.manual

.venv/has-%: pyproject.toml | .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

.venv:
	$(PYTHON) -m venv $@
