PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo docs test test-slow lint benchmark calibrate

demo: $(VENV)/.examples
	$(BIN)/python models/gdp_volatility.py

docs: $(VENV)/.docs
	$(BIN)/mkdocs build

# Compiling is most of the tests' work, so they optimise it less.
test test-slow: export XLA_FLAGS ?= --xla_backend_optimization_level=1
test test-slow: export OPENBLAS_NUM_THREADS ?= 1
test: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2 --dist loadfile -m "not slow"

test-slow: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2 --dist loadfile -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/.benchmarks
	$(BIN)/python -m benchmarks

calibrate: $(VENV)/.dev
	$(BIN)/python -m validation calibrate

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each set of extras in pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
