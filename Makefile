PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
PIP := $(BIN)/python $(INSTALL)

.PHONY: install demo test lint bench soak pins

install: .venv/installed

demo: .venv/installed
	$(BIN)/trackerd demo $(ARGS)

test: .venv/dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/bench .venv/dev .venv-peers/installed
	$(BIN)/python -m benchmarks.startup
	$(BIN)/python -m benchmarks.replay
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.scans
	$(BIN)/python -m benchmarks.crossings
	$(BIN)/python -m benchmarks.watching

# A hundred kills, ten million observations, and a minute of fuzzing for each reader.
soak: .venv/dev
	KILLS=34 $(BIN)/pytest tests/test_crashes.py -k kill -rP
	$(BIN)/python -m benchmarks.soak
	$(PIP) atheris
	for reader in messages journal; do $(BIN)/python -m tests.fuzz $$reader -max_total_time=60 || exit; done

# Resolves pyproject.toml again; needs uv.
COMPILE := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
pins:
	$(COMPILE) pyproject.toml -o requirements/base.txt
	$(COMPILE) --group dev -c requirements/base.txt -o requirements/dev.txt
	$(COMPILE) pyproject.toml --extra bench -c requirements/base.txt -o requirements/bench.txt
	$(COMPILE) --group peers -o requirements/peers.txt

.venv/installed: pyproject.toml requirements/base.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "needs Python 3.11 or newer: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(PIP) -r requirements/base.txt -e .
	touch $@

.venv/dev .venv/bench: .venv/%: requirements/%.txt .venv/installed
	$(PIP) -r $<
	touch $@

.venv-peers/installed: requirements/peers.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(INSTALL) -r $<
	touch $@
