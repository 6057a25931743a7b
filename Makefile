PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench cluster-test

demo: .venv/installed
	$(BIN)/patchsweep run specs/quick.yaml

test: .venv/installed
	$(BIN)/pytest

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
