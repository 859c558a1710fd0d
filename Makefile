PYTHON ?= python3
BIN := .venv/bin
# Many tests mostly wait for Leases, so there are more workers than a small machine has cores.
# GOGC and GOMAXPROCS save the API servers CPU: they collect less often, and no idle thread spins.
PYTEST := GOGC=400 GOMAXPROCS=1 $(BIN)/pytest --numprocesses=6 --dist=loadfile --no-loadscope-reorder --ignore=tests/e2e
# The tests start hundreds of proxies, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test e2e e2e-cluster e2e-local soak check lowest bench

# make demo ARGS=--keep
demo: .venv/sandbox.installed
	@$(BIN)/shardwatch demo $(ARGS)

test: .venv/dev.installed
	$(PYTEST) -m "not e2e" $(ARGS)

e2e: e2e-cluster e2e-local

# KUBECONFIG=FILE make e2e IMAGE=NAME:TAG. tests/e2e/__init__.py says what the cluster needs.
e2e-cluster: .venv/dev.installed
	$(BIN)/pytest tests/e2e $(if $(SHORT),-m short) $(ARGS)

# Packaging and the long tests, which start their own API servers.
e2e-local: .venv/dev.installed
	$(PYTEST) -m e2e $(ARGS)

# make soak ARGS="--duration=1h --seed=7"
soak: .venv/dev.installed
	$(BIN)/python -m tests.soak $(ARGS)

check: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The main job, on the oldest version of each dependency that pyproject.toml allows.
LOWEST := .tools/lowest
lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) tests/lowest_versions.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --disable-pip-version-check --no-compile \
		--constraint $(LOWEST)/constraints.txt --editable '.[sandbox]' \
		hypothesis pytest pytest-asyncio pytest-timeout
	$(LOWEST)/bin/pytest -m "not e2e" tests/contract/test_encodings.py tests/clients/test_kubectl.py \
		tests/faults/test_forwarding.py tests/operations/test_top.py $(ARGS)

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
