# Each target sets up what it needs in $(VENV). Choose an interpreter with `make test PYTHON=...`.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint soak check-deploy benchmark-tools

demo: $(VENV)/.has-core
	$(BIN)/l1dist demo

# Tests start many processes, and wait for them. Idle BLAS threads would spin on the others' cores.
test soak: export OMP_NUM_THREADS = 1

test: $(VENV)/.has-test
	$(BIN)/python -m compileall -q l1dist
	$(BIN)/l1dist warmup
	$(BIN)/python -m pytest -n 3 --dist loadfile

soak: $(VENV)/.has-test
	$(BIN)/python -m pytest -m soak -n 2

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

check-deploy:
	bash deploy/validate.sh

benchmark-tools: $(VENV)/.has-benchmarks
	$(BIN)/l1dist warmup

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "l1dist needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.$(if $(filter-out core,$*),[$*])'
	touch $@
