PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo quick test benchmarks notebooks lint docs gallery install

demo: .venv/runtime
	$(BIN)/qswm suite --quick

quick: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto -m "not slow"

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto

benchmarks: install
	OMP_NUM_THREADS=1 $(BIN)/pytest benchmarks

notebooks: install
	printf '%s\n' notebooks/*.ipynb | OMP_NUM_THREADS=1 xargs -n 1 -P 2 $(BIN)/jupyter execute --timeout=180

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict

gallery: install
	$(BIN)/python circuits/gallery.py

install: .venv/tools

# What running needs. torch comes first and pinned, so that nothing else pulls in another build of it.
.venv/runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) torch==2.13.0
	$(INSTALL) --editable .
	touch $@

# What the checks and the manual need besides.
.venv/tools: .venv/runtime
	$(INSTALL) --editable ".[dev]"
	touch $@
