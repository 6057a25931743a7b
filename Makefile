PYTHON ?= python3
BIN := .venv/bin
FLOORS ?= .venv-floors

.PHONY: demo test test-floors pins docs lint bench cluster-test

demo: .venv/installed
	$(BIN)/patchsweep run specs/quick.yaml

test: .venv/installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

# The tests on the lowest version of each dependency that pyproject.toml allows. The test tools have no floors.
test-floors:
	$(PYTHON) -m venv $(FLOORS)
	$(FLOORS)/bin/pip install --quiet uv
	$(FLOORS)/bin/uv pip compile --quiet --python $(FLOORS) --resolution lowest-direct pyproject.toml > $(FLOORS)/floors.txt
	$(FLOORS)/bin/uv pip install --quiet --python $(FLOORS) --constraint $(FLOORS)/floors.txt --editable '.[dev]'
	$(FLOORS)/bin/pytest $(ARGS)

# After a change to workers/, stages or kinds: see docs/extending.md.
pins: .venv/installed
	$(BIN)/python -m workers.pins
	$(BIN)/python -m orchestrator.recording.glossary

# After a change to results/reference or to a method's description.
docs: .venv/installed
	$(BIN)/python docs/generate.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# About 90 minutes on 2 cores. ARGS names parts; ARGS=--help lists them.
bench: .venv/installed
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks $(ARGS)

# Needs root, iproute2, OpenSSH, rsync and SeaweedFS's `weed`. Every process ends with its namespaces.
cluster-test: .venv/installed
	unshare --net --pid --mount --fork --kill-child --mount-proc $(BIN)/pytest -o addopts=--import-mode=importlib tests/cluster $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
