PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(shell command -v python$(PYTHON_VERSION) || command -v python3 || echo python3)
BIN := .venv/bin
WORKFLOW := Snakefile rules

# snakefmt calls shfmt by name.
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo test lint format bench bench-gpu install

demo: install
	$(BIN)/parcelwise run --configfile config/config.yaml

test: lint
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check $(WORKFLOW)
	$(BIN)/snakemake --lint

format: install
	$(BIN)/ruff check --fix --select I .
	$(BIN)/ruff format .
	$(BIN)/snakefmt $(WORKFLOW)
	$(BIN)/python tests/pipeline/reference.py

bench: install
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/run.py $(ONLY)

bench-gpu: install
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/run.py --gpu $(ONLY)

install: .venv/installed

.venv/installed: pyproject.toml envs/requirements.txt .python-version
	@"$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < tuple(map(int, "$(PYTHON_VERSION)".split("."))))' 2>/dev/null || { \
		echo "parcelwise needs Python $(PYTHON_VERSION) or later, but $(PYTHON) is $$("$(PYTHON)" --version 2>/dev/null || echo missing)." >&2; \
		echo "Install it, then run: make $(MAKECMDGOALS) PYTHON=python$(PYTHON_VERSION)" >&2; \
		exit 1; }
	@# An environment of another Python version cannot be updated in place.
	@[ "$$($(BIN)/python --version 2>&1)" = "$$("$(PYTHON)" --version)" ] && [ -x $(BIN)/pip ] || "$(PYTHON)" -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --constraint envs/requirements.txt uv
	$(BIN)/uv pip install --compile-bytecode --python $(BIN)/python --constraint envs/requirements.txt --editable '.[dev]'
	touch $@
