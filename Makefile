PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo paper test lint docs gpu

install: .venv/.installed

# The product alone, which is all that the demo needs.
.venv/.product: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable .
	touch $@

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.product

demo: .venv/.product
	$(BIN)/mdm study --config studies/demo

# Its three arms run at once, so that neither of two cores is left idle.
paper: .venv/.product
	$(BIN)/mdm study --config studies/small_once --jobs 3

# It installs nothing, so it needs no network. Without .venv it takes the Python that mdm is installed in.
gpu:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu $(if $(STAGES),--stages $(STAGES))

docs: install
	$(BIN)/mkdocs build --strict

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
