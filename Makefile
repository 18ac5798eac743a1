# Each target sets up what it needs. `make test PYTEST_OPTIONS="-m gpu"` passes options on.

PYTHON ?= python3
PYTEST_OPTIONS ?=

DEV := .venv
DEMO := .venv-demo
TORCH := $(shell grep '^torch==' constraints.txt)
GPU := $(shell nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU')

.PHONY: demo test test-slow lint spec site families scoreboard

# The demo keeps to the small cases; `qref conform` alone runs them all.
demo: $(DEMO)/installed $(if $(filter-out 0,$(GPU)),$(DEMO)/installed-gpu)
	@printf '\n== Code from another project: the gguf package, which decodes to float32 ==\n\n'
	$(DEMO)/bin/qref conform 'dequantize/*/float32' --small --runtime gguf
	@printf '\n== A port with a bug, which has to fail ==\n\n'
	$(DEMO)/bin/qref conform dequantize/q4_k --kernel examples/broken_q4_k.py:dequantize; test $$? = 1
ifeq ($(GPU),0)
	@printf '\nnvidia-smi finds no GPU, so the CUDA and Triton backends were not run.\n'
else
	@printf '\n== Both backends, on the GPU ==\n\n'
	$(DEMO)/bin/qref conform dequantize/q4_k gather/q4_k --small --backend cuda --backend triton
endif

# The first run builds ggml's C library, which takes cmake and a C++ compiler.
test: MARKS = not slow
test-slow: MARKS = slow
test test-slow: $(DEV)/installed
	$(DEV)/bin/python tests/oracles/ggml.py
	OMP_NUM_THREADS=1 $(DEV)/bin/pytest -n 2 --dist worksteal -m '$(MARKS)' $(PYTEST_OPTIONS)

lint: $(DEV)/installed
	$(DEV)/bin/ruff check
	$(DEV)/bin/ruff format --check
	$(DEV)/bin/mypy --strict src
	$(DEV)/bin/lint-imports

# After a change of transformers or of the family table.
families: $(DEV)/installed
	cd tests && ../$(DEV)/bin/python -m oracles.transformers_facts
	cd tests && ../$(DEV)/bin/python -m support.decoder_sweep

# Of every runtime that can run here, or with RUNTIMES="mlx torch" of those alone.
scoreboard: $(DEV)/installed
	QREF_GGML=$${QREF_GGML:-$$($(DEV)/bin/python tests/oracles/ggml.py cpu)} \
		$(DEV)/bin/python -m scoreboard $(RUNTIMES)

spec: $(DEMO)/installed
	$(DEMO)/bin/python -m qref.teach.spec_pages spec
	$(DEMO)/bin/python -m qref.teach.wavelengths spec/wavelengths

# README.md, docs/ and spec/ as one site, in build/site. `.venv/bin/mkdocs serve` shows it.
site: $(DEV)/installed
	$(DEV)/bin/mkdocs build --strict

$(DEV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(DEV)
	$(DEV)/bin/pip install --quiet $(TORCH)
	$(DEV)/bin/pip install --quiet --constraint constraints.txt --editable '.[test]'
	@touch $@

$(DEMO)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/bin/pip install --quiet --constraint constraints.txt --editable '.[gguf]'
	@touch $@

# Unconstrained, so that pip can choose the CUDA build of torch that goes with our Triton.
$(DEMO)/installed-gpu: $(DEMO)/installed
	$(DEMO)/bin/pip install --editable '.[cuda,triton]'
	@touch $@
