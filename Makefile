# Needs only Python 3.11 or later. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin
# An older wheel is better than a newer source archive, which would need a compiler.
INSTALL := $(BIN)/python -m pip install --quiet --prefer-binary
TOO_OLD := $(PYTHON) is Python %d.%d; rfsweep needs 3.11 or later. Name one: make PYTHON=python3.12

.PHONY: install demo test lint docs benchmark

install: .venv/installed

demo: .venv/installed
	$(BIN)/sweep run demo

# In the order of the folders, the long tests of clusters come first and the doctests last.
test: .venv/installed-for-tests
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Strict mode makes an error of any broken link or anchor. The site is build/site/index.html.
docs: .venv/installed-for-docs
	$(BIN)/python -m mkdocs build --strict

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

# Not .venv/bin/python, which a half-made environment has too.
.venv/created:
	@$(PYTHON) -c 'import sys; v = sys.version_info[:2]; v >= (3, 11) or sys.exit("$(TOO_OLD)" % v)'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }
	touch $@

.venv/installed: pyproject.toml .venv/created
	$(INSTALL) --editable .
	touch $@

.venv/installed-for-docs: pyproject.toml .venv/created
	$(INSTALL) --editable '.[docs]'
	touch $@ .venv/installed

# s3fs pins botocore and moto needs boto3; left to itself, pip takes minutes to match the two.
.venv/installed-for-tests: pyproject.toml .venv/created
	$(INSTALL) --editable '.[s3]'
	$(INSTALL) boto3==$$($(BIN)/python -c 'import botocore; print(botocore.__version__)')
	$(INSTALL) --editable '.[test,lint]'
	touch $@ .venv/installed
