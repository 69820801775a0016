PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench

demo: .venv/has-report
	$(BIN)/mastaba demo

test: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2

# make bench TABLES=folder also runs on that folder's Parquet files.
bench: .venv/has-bench
	$(BIN)/python benchmarks/run.py $(if $(TABLES),--tables $(TABLES))

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
