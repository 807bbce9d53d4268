# Needs only Python 3.11 or later. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint benchmark

install: .venv/installed

demo: .venv/installed
	$(BIN)/sweep run demo

test: .venv/installed-for-tests
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# s3fs pins botocore and moto needs boto3; left to itself, pip takes minutes to match the two.
.venv/installed-for-tests: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[s3]'
	$(BIN)/python -m pip install --quiet \
		boto3==$$($(BIN)/python -c 'import botocore; print(botocore.__version__)')
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	touch $@ .venv/installed
