PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD := pyproject.toml setup.py $(wildcard cellweave/engine/solve/*.pyx)

.PHONY: demo test bench figures

demo: $(VENV)/.plain
	$(BIN)/cellweave demo

test: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadfile

# The peers hold NumPy back, so they get an environment of their own.
bench:
	$(MAKE) VENV=.venv-bench figures

figures: $(VENV)/.bench
	$(BIN)/python -m bench $(TABLES)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.plain: EXTRAS :=
$(VENV)/.test: PIP_FLAGS := --no-compile
$(VENV)/.test: EXTRAS := [dev,deep,cellpose,dask,formats,napari]
$(VENV)/.bench: EXTRAS := [bench,deep,cellpose,dask]
$(VENV)/.plain $(VENV)/.test $(VENV)/.bench: $(BUILD) | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --editable ".$(EXTRAS)"
	touch $@
