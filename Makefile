PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench bench-regress accuracy

demo: .venv/has-examples
	$(BIN)/python examples/train_digits.py

test: .venv/has-test
	$(BIN)/python -m pytest --numprocesses auto

lint: .venv/has-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: .venv/has-bench
	$(BIN)/python -m benchmarks.peers

# Compares the checkout with a git ref, as in: make bench-regress REF=main OPS="relu tril"
REF ?= HEAD
bench-regress: .venv/has-test
	$(BIN)/python -m benchmarks.regression.compare $(REF) $(if $(OPS),--ops $(OPS))

accuracy: .venv/has-test
	$(BIN)/python -m tools.accuracy --stride 1 --samples 1000000 --results .venv/accuracy.json

.venv/has-%: pyproject.toml | .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

.venv:
	$(PYTHON) -m venv $@
