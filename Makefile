PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

AGENTS ?= hermes libraries openclaw

.PHONY: demo test test-agents torture bench lint check screenshots clean

demo: $(READY)
	$(BIN)/lastgood demo

test: $(READY)
	$(BIN)/python -m compileall -q backends console
	$(BIN)/pytest -n auto --dist loadgroup

test-agents: $(READY)
	tests/agents/run "$(AGENTS)" $(BIN)/pytest -n 2 $(AGENTS:%=tests/agents/test_%.py)

BENCH ?= against_others

bench: $(READY)
	$(BIN)/python -m compileall -q backends console
	PYTHONPATH=tests $(BIN)/python bench/$(BENCH).py $(if $(STATE),--state '$(STATE)') $(if $(DAY),--day '$(DAY)') $(ARGS)

torture: $(READY)
	cd tests && ../$(BIN)/python -m torture.everything $(ONLY)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint test

screenshots: $(READY)
	$(BIN)/python screenshots/draw.py

clean:
	rm -rf .venv dist

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
