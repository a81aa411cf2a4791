PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench-speed bench-accuracy bench-labelling gpu-check

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/maskwright demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

# With DETECTRON2=..., a Python that has it, that peer runs too.
bench-speed: install
	$(BIN)/python benchmarks/yardstick/step_race.py $(if $(DETECTRON2),--detectron2 $(DETECTRON2))
	$(BIN)/python benchmarks/predict_race.py
	for case in paper fast label-maps; do $(BIN)/python benchmarks/step_profile.py $$case || exit; done

bench-accuracy: install
	$(if $(DATA),,$(error Give DATA=..., a folder laid out as benchmarks/yardstick/splits.py says))
	$(BIN)/python benchmarks/accuracy.py $(DATA)
	$(BIN)/python benchmarks/inspector.py

# SET is a folder that benchmarks/yardstick/splits.py wrote, such as nuclei.
bench-labelling: install
	$(if $(SET),,$(error Give SET=..., a set that benchmarks/yardstick/splits.py wrote))
	$(BIN)/python benchmarks/labelling/browser.py $(SET)
	$(BIN)/python benchmarks/labelling/effort.py $(SET)

# With PYTHON=..., that Python is used as it is, and nothing is installed.
ifeq ($(origin PYTHON),file)
gpu-check: install
	$(BIN)/python benchmarks/gpu_check.py
else
gpu-check:
	$(PYTHON) benchmarks/gpu_check.py
endif

# Only the checks of the labelling app's page need Node.
node_modules: package-lock.json
	npm ci --no-audit --no-fund
	touch $@

lint: install node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint
