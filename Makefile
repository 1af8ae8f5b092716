PYTHON ?= python3
BIN := .venv/bin
INSTALLED := scheduling devices gangs volumes preemption registrar enforcer

.PHONY: demo test long-test guest-test deploy-test upgrade-test lint format ebpf schema manifests recording loadtest busy-test compiled

demo: .venv/.installed
	$(BIN)/moorage demo

test: lint compiled
	sh scripts/install-test-programs.sh
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not long"

long-test: compiled
	sh scripts/install-test-programs.sh
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m long

guest-test: .venv/.installed
	sh scripts/install-test-programs.sh guest
	$(BIN)/pytest --capture=no tests/cluster/guest.py tests/enforcer/old_kernel.py
	$(BIN)/pytest --capture=no tests/deploy/server.py

deploy-test: compiled
	sh scripts/install-test-programs.sh
	$(BIN)/pytest tests/deploy
	$(BIN)/pytest --installed $(INSTALLED:%=tests/cluster/test_%.py)

upgrade-test: compiled
	sh scripts/install-test-programs.sh
	$(BIN)/pytest tests/cluster/upgrade.py

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

ebpf: .venv/.installed
	$(BIN)/python -m tests.support.ebpf

schema: .venv/.installed
	$(BIN)/python -m moorage.planner.configuration.schema > deploy/config.schema.json
	$(BIN)/python -m moorage.bus.asyncapi > docs/asyncapi.json

manifests: .venv/.installed
	$(BIN)/python -m deploy.k8s.render

recording: .venv/.installed
	$(BIN)/python -m tests.support.recording

loadtest: compiled
	$(BIN)/python -m loadtests.race

busy-test: compiled
	$(BIN)/python -m loadtests.busy

# Hundreds of processes start, and under PYTHONDONTWRITEBYTECODE each would compile the source again.
compiled: .venv/.installed
	$(BIN)/python -m compileall -q libs services loadtests

.venv/.installed: pyproject.toml constraints.txt
	sh scripts/make-venv.sh "$(PYTHON)" .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[lab,dev]'
	touch $@
