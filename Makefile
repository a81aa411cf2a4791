PYTHON ?= python3
BIN := .venv/bin
# The newest Python for which every dependency has wheels.
NEWEST ?= 3.14
# Not transformers, which would raise floors. The tests that compare with it are skipped.
TEST_TOOLS := hypothesis playwright pycocotools pytest pytest-xdist

.PHONY: install demo test lint bench-speed bench-accuracy bench-labelling gpu-check
.PHONY: test-floors test-newest test-windows doctor-arm

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/maskwright demo

# With TESTS=..., each target that runs the tests runs only those.
PYTEST := -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile \
	--no-loadscope-reorder $(TESTS)

test: install
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST)

# The next four install into .venvs, with uv and micromamba.
test-floors:
	micromamba create --quiet --yes --prefix ./.venvs/floors --channel conda-forge python=3.11
	uv pip install --quiet --python .venvs/floors --resolution lowest-direct --only-binary :all: \
		--requirements pyproject.toml --extra instruments --extra onnx \
		--extra tensorboard --extra video
	uv pip install --quiet --python .venvs/floors --editable . $(TEST_TOOLS)
	OMP_NUM_THREADS=1 .venvs/floors/bin/python $(PYTEST) -rs

test-newest:
	micromamba create --quiet --yes --prefix ./.venvs/newest --channel conda-forge python=$(NEWEST)
	uv pip install --quiet --python .venvs/newest --upgrade --editable ".[dev]"
	OMP_NUM_THREADS=1 .venvs/newest/bin/python $(PYTEST) -rs

# Under Wine 8, two nodes that torchrun starts wait for each other for ever.
test-windows:
	.ci/windows -m maskwright doctor
	.ci/windows -m maskwright demo --out .venvs/windows/demo
	OMP_NUM_THREADS=1 .ci/windows $(PYTEST) -rs -k "not two_nodes"

# `doctor` leaves out the ordinary convolutions. Emulation is too slow for their largest cases.
doctor-arm:
	.ci/arm -m maskwright doctor
	OMP_NUM_THREADS=1 .ci/arm -m pytest tests/ops/test_dense.py -k "not many_chunks"

# With DETECTRON2=..., a Python that has it, that peer runs too.
bench-speed: install
	$(BIN)/python benchmarks/yardstick/step_race.py $(if $(DETECTRON2),--detectron2 $(DETECTRON2))
	$(BIN)/python benchmarks/prediction/predict_race.py
	for case in paper fast label-maps; do $(BIN)/python benchmarks/training/step_profile.py $$case || exit; done

bench-accuracy: install
	$(if $(DATA),,$(error Give DATA=..., a folder laid out as benchmarks/yardstick/splits.py says))
	$(BIN)/python benchmarks/accuracy/public_sets.py $(DATA)
	$(BIN)/python benchmarks/accuracy/inspector.py

# SET is a folder that benchmarks/yardstick/splits.py wrote, such as nuclei.
bench-labelling: install
	$(if $(SET),,$(error Give SET=..., a set that benchmarks/yardstick/splits.py wrote))
	$(BIN)/python benchmarks/labelling/browser.py $(SET)
	$(BIN)/python benchmarks/labelling/effort.py $(SET)
	$(BIN)/python benchmarks/labelling/status.py

# With PYTHON=..., that Python is used as it is, and nothing is installed.
ifeq ($(origin PYTHON),file)
gpu-check: install
	$(BIN)/python benchmarks/gpu/check.py
else
gpu-check:
	$(PYTHON) benchmarks/gpu/check.py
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
