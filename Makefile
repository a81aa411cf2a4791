PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint gpu-check

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/maskwright demo

test: install
	$(BIN)/python -m pytest

# With PYTHON=..., that Python is used as it is, and nothing is installed.
ifeq ($(origin PYTHON),file)
gpu-check: install
	$(BIN)/python benchmarks/gpu_check.py
else
gpu-check:
	$(PYTHON) benchmarks/gpu_check.py
endif

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
