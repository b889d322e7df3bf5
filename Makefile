PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check $(PIP_FLAGS)
PIP := $(BIN)/python $(INSTALL)
UV := $(BIN)/uv --quiet
# Files run in the order that tests/conftest.py gives. Every core has a worker, so BLAS's threads would only spin.
PYTEST = OPENBLAS_NUM_THREADS=1 $(1)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)
# The tests start hundreds of processes, and each would parse the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-lowest test-newest test-cluster lint bench soak pins

install: .venv/installed

demo: .venv/installed
	$(BIN)/trackerd demo $(ARGS)

test: .venv/dev
	$(call PYTEST,$(BIN))

# The lowest and the newest versions that pyproject.toml allows on $(PYTHON), each in a new venv.
test-lowest: RESOLUTION := lowest-direct
test-newest: RESOLUTION := highest
test-lowest test-newest: test-%: .venv/dev
	$(UV) venv --clear --python $(PYTHON) .venv-$*
	$(UV) pip compile --python .venv-$* --resolution $(RESOLUTION) pyproject.toml --extra cluster --extra plot \
		> .venv-$*/versions.txt
	$(UV) pip install --python .venv-$* -r .venv-$*/versions.txt --group dev -e .
	$(call PYTEST,.venv-$*/bin)

# Needs nats-server. Three rounds of each fault, and the limit on a takeover.
test-cluster: .venv/dev
	ROUNDS=3 CI=true $(BIN)/pytest tests/test_cluster.py -rP

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# About half an hour, on two cores with nothing else running. Fails if any target is missed.
bench: .venv/bench .venv/dev .venv-peers/installed
	missed=0; for each in "" .latency .memory .cores .width .startup .commands .scans .crossings .watching .cluster; do \
		$(BIN)/python -um benchmarks$$each || missed=1; done; exit $$missed

# A hundred kills, ten million observations, and a minute of fuzzing for each reader.
soak: .venv/dev
	KILLS=34 $(BIN)/pytest tests/test_crashes.py -k kill -rP
	$(BIN)/python -m benchmarks.soak
	$(PIP) atheris
	for reader in messages journal; do $(BIN)/python -m tests.fuzz $$reader -max_total_time=60 || exit; done

# Resolves pyproject.toml again.
COMPILE := $(UV) pip compile --universal --python-version 3.11 --no-header --no-annotate
pins: .venv/dev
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
