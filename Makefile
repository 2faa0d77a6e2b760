PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

AGENTS ?= hermes libraries openclaw

.PHONY: demo test test-agents lint check screenshots clean

demo: $(READY)
	$(BIN)/lastgood demo

test: $(READY)
	$(BIN)/python -m compileall -q backends console
	$(BIN)/pytest -n auto --dist loadgroup

test-agents: $(READY)
	tests/agents/run "$(AGENTS)" $(BIN)/pytest -n 2 $(AGENTS:%=tests/agents/test_%.py)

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
