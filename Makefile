# Each target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint bench

demo: $(VENV)/.runs
	$(BIN)/streamflow demo

test: $(VENV)/.develops
	$(BIN)/python -m pytest -n auto --dist worksteal $(TESTS)

lint: $(VENV)/.develops
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	grep -rlE --include='*.py' '(async|await) ' streamflow apps | xargs -P2 -n30 $(BIN)/flake8-async

# trackeval's own requirements would replace the headless OpenCV.
bench: $(VENV)/.develops
	$(BIN)/python -m pip install --quiet --no-deps scipy trackeval
	$(BIN)/python -m benchmarks $(TOPICS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runs: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.develops: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]' $(PINS)
	touch $@
