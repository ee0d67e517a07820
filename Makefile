PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
INSTALL := .venv/bin/python -m pip install --disable-pip-version-check --constraint constraints.txt

.PHONY: run test lint

run: .venv/run.ready
	.venv/bin/tsallis check
	.venv/bin/tsallis runs import
	.venv/bin/dvc repro

test: lint
	.venv/bin/pytest --numprocesses 2 --dist loadgroup

lint: .venv/test.ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

.venv/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/run.ready: pyproject.toml constraints.txt | .venv/bin/pip
	$(INSTALL) --editable .
	touch $@

.venv/test.ready: pyproject.toml constraints.txt | .venv/bin/pip
	$(INSTALL) --editable ".[test]"
	touch $@ .venv/run.ready
