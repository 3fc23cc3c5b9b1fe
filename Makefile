# Each target makes the environment that it needs. Choose the interpreter with PYTHON=python3.13.
PYTHON ?= python3
VENV := .venv-$(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
BIN := $(VENV)/bin
PYTEST := pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test lint docs bench lowest

demo: $(VENV)/has-all
	$(BIN)/bigpca demo --report bigpca-demo/report.html

test: $(VENV)/has-test
	$(BIN)/$(PYTEST)

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/has-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning docs docs/_site

# The tests, on the oldest release of each dependency that pyproject.toml allows.
lowest: $(VENV)/has-lint
	$(BIN)/uv venv --quiet --clear --python 3.11 .venv-lowest
	$(BIN)/uv pip compile --quiet --python .venv-lowest --resolution lowest-direct --only-binary :all: --extra all \
		--output-file .venv-lowest/pins.txt pyproject.toml
	$(BIN)/uv pip install --quiet --python .venv-lowest --constraint .venv-lowest/pins.txt --editable '.[test]'
	.venv-lowest/bin/$(PYTEST)

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "bigpca needs Python 3.11 or newer: set PYTHON=")'
	$(PYTHON) -m venv $(VENV)
