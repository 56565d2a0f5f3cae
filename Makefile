PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test notebooks lint gallery install

demo: install
	$(BIN)/qswm suite --quick

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto

notebooks: install
	printf '%s\n' notebooks/*.ipynb | OMP_NUM_THREADS=1 xargs -n 1 -P 2 $(BIN)/jupyter execute --timeout=180

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gallery: install
	$(BIN)/python circuits/gallery.py

install: .venv/installed

# torch comes first and pinned, so that nothing else pulls in another build of it.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch==2.13.0
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
