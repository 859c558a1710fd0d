PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test check bench

# make demo ARGS=--keep
demo: .venv/sandbox.installed
	@$(BIN)/shardwatch demo $(ARGS)

test: .venv/dev.installed
	$(BIN)/pytest --numprocesses=2 --dist=loadfile $(ARGS)

check: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench ARGS=--short
bench: .venv/bench.installed
	$(BIN)/python -m bench $(ARGS)

.venv/%.installed: pyproject.toml
	@echo "Installing shardwatch[$*] into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
