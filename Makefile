PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of proxies, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test soak check bench

# make demo ARGS=--keep
demo: .venv/sandbox.installed
	@$(BIN)/shardwatch demo $(ARGS)

# Many tests mostly wait for Leases, so there are more workers than a small machine has cores.
# GOGC trades the API servers' memory for CPU.
test: .venv/dev.installed
	GOGC=400 $(BIN)/pytest --numprocesses=4 --dist=loadfile --no-loadscope-reorder $(ARGS)

# make soak ARGS="--duration=1h --seed=7"
soak: .venv/dev.installed
	$(BIN)/python -m tests.soak $(ARGS)

check: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench ARGS=--short
bench: .venv/bench.installed
	$(BIN)/python -m bench $(ARGS)

# The pip that comes with Python 3.11 takes twice as long.
.venv/%.installed: pyproject.toml
	@echo "Installing shardwatch[$*] into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check 'pip>=25'
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.[$*]'
	@touch $@
