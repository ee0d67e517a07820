# Prints the real path of a Python that is 3.14 or newer.
PROBE := import os, sys; sys.version_info >= (3, 14) and print(os.path.realpath(sys.executable))
WANTED := $(shell cat .python-version)
PYENV_ROOT ?= $(HOME)/.pyenv
# `make PYTHON=python3.15` chooses another.
CANDIDATES := $(or $(PYTHON),python$(WANTED) $(wildcard $(PYENV_ROOT)/versions/$(WANTED)*/bin/python) python3)
FOUND := $(shell for each in $(CANDIDATES); do $$each -c '$(PROBE)' 2>/dev/null | grep . && break; done)
MADE_BY := $(shell .venv/bin/python -c '$(PROBE)' 2>/dev/null)

export PATH := $(CURDIR)/.venv/bin:$(PATH)
# The tests import a small part of what they install, so Python compiles only that, as it goes.
unexport PYTHONDONTWRITEBYTECODE
# antlr4, which DVC needs, is pure Python and has no wheel.
INSTALL := .venv/bin/python -m pip install --disable-pip-version-check --constraint constraints.txt \
	--only-binary :all: --no-binary antlr4-python3-runtime

.PHONY: run test pytest lint golden another-python

run: .venv/run.ready
	.venv/bin/tsallis runs fill
	.venv/bin/dvc repro

test: .venv/test.ready
	$(MAKE) --no-print-directory --jobs 2 lint pytest

# One more than two cores, since many tests wait on other processes.
pytest: .venv/test.ready
	.venv/bin/pytest --numprocesses 3 --dist loadgroup

# After an edit to the trainer: see docs/extending.md.
golden: .venv/test.ready
	PYTHONPATH=tests .venv/bin/python -m training.golden

lint: .venv/test.ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

.venv/pyvenv.cfg: $(shell [ -n "$(FOUND)" ] && [ "$(FOUND)" = "$(MADE_BY)" ] || echo another-python)
	$(if $(FOUND),,$(error Python 3.14 or newer is needed. Name yours: make PYTHON=/path/to/python))
	"$(FOUND)" -m venv --clear .venv

.venv/run.ready: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) --editable .
	touch $@

.venv/test.ready: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) --no-compile --editable ".[test]"
	touch $@ .venv/run.ready
