PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD := pyproject.toml setup.py $(wildcard cellweave/engine/*.pyx)
SOURCES := $(shell find cellweave -name '*.py')

.PHONY: demo test bench

demo: $(VENV)/.plain $(VENV)/.kernels
	$(BIN)/cellweave demo

test: $(VENV)/.test $(VENV)/.kernels
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadfile

bench: $(VENV)/.bench $(VENV)/.kernels
	$(BIN)/python -m bench

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.plain: EXTRAS :=
$(VENV)/.test: EXTRAS := [dev,deep,cellpose,dask,napari]
$(VENV)/.bench: EXTRAS := [bench,deep,cellpose,dask]
$(VENV)/.plain $(VENV)/.test $(VENV)/.bench: $(BUILD) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".$(EXTRAS)"
	touch $@

# Numba's cache does not notice a change to a function that a kernel calls from another file.
$(VENV)/.kernels: $(SOURCES) | $(BIN)/python
	find cellweave -name '*.nb[ic]' -delete
	touch $@
