# Each target first sets up what it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-all test-ops test-tensorflow test-aarch64 test-windows test-arm test-lowest fuzz gpu-check lint dist

demo: $(VENV)/.installed
	$(BIN)/planish demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --dist worksteal -m "not slow"

test-all: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --dist worksteal

# The slow tests of every op: ONNX's node tests compiled for the CPU, the op suites on WebGPU, and those of the devices.
test-ops: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --dist worksteal -m slow tests/frontends/onnx/test_ml.py tests/frontends/onnx/test_standard.py tests/targets/gpu/test_whole_suites.py
	$(BIN)/pytest -n auto --dist worksteal -m slow tests/frontends/tflite tests/frontends/keras/test_keras.py tests/targets/cortex_m tests/targets/hexagon tests/product/test_manual.py

# TensorFlow holds some packages back, so it gets an environment of its own: with the lowest versions, then the latest.
LOWEST_TENSORFLOW = $(shell grep -oE '(keras|tensorflow)>=[0-9.]+' pyproject.toml | sed 's/>=/==/; s/tensorflow/&-cpu/')
test-tensorflow:
	$(PYTHON) -m venv build/tensorflow
	build/tensorflow/bin/pip install -q -e ".[tflite,keras]" $(LOWEST_TENSORFLOW) ai-edge-litert tflite-micro pytest
	build/tensorflow/bin/pytest tests/frontends/keras/test_tensorflow.py
	build/tensorflow/bin/pip install -q --upgrade tensorflow-cpu keras
	build/tensorflow/bin/pytest tests/frontends/keras/test_tensorflow.py

# The tests of the CPU's kernels, cross-compiled and run under QEMU.
test-aarch64: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/pytest -n auto --dist worksteal -p support.emulated tests/targets/cpu

# The wheel in other Pythons: Windows' under Wine, AArch64's under QEMU, and this one with the oldest dependencies.
test-windows: $(VENV)/.installed-dev
	$(BIN)/python tools/other_pythons.py windows -n auto --dist worksteal
	WINEPREFIX=$(CURDIR)/build/windows/wine $(BIN)/pytest -m slow tests/system/test_objects.py

test-arm test-lowest: test-%: $(VENV)/.installed-dev
	$(BIN)/python tools/other_pythons.py $* -n auto --dist worksteal

GRAPHS ?= 20000
fuzz: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m fuzz --count $(GRAPHS)

# For a machine with an NVIDIA GPU: the tests on real hardware, then latency beside PyTorch.
gpu-check: $(VENV)/.installed-dev
	PLANISH_TEST_GPU=1 $(BIN)/pytest tests/targets/cuda tests/targets/gpu
	$(BIN)/python benchmarks/gpu.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

dist: $(VENV)/.installed-dev
	$(BIN)/python -m build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.installed
