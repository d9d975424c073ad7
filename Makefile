PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint gpu-check gpu-values gpu-times

demo: $(VENV)/installed
	$(BIN)/mocostream demo --force

test: $(VENV)/installed-test
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# mypy does not follow the mapping of folders into the package, so it gets a link named like the package.
lint: $(VENV)/installed-lint $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/typing/mocostream
	for part in core models gadgets chains tools; do ln -sfn ../../../$$part build/typing/mocostream/$$part; done
	cd build/typing && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml -p mocostream
	PYTHONPATH=build/typing $(BIN)/lint-imports --no-cache

gpu-check: $(VENV)/installed-gpu $(VENV)/installed-test
	$(MAKE) gpu-values PYTHON=$(BIN)/python
	$(MAKE) gpu-times PYTHON=$(BIN)/python

# These two install nothing, so they work offline with the packages that $(PYTHON) has.
gpu-values:
	$(PYTHON) -c "from mocostream.chains.device import choose_device; choose_device('cuda')"
	$(PYTHON) -m pytest -m gpu tests/core tests/models tests/gadgets/prepare tests/chains tests/tools/test_register.py

gpu-times:
	$(PYTHON) -m mocostream.tools.cli benchmark gpu

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[$*]"
	touch $@
