PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: demo test check bench runtimes requirements

demo: .venv/core
	$(BIN)/retape demo

test: .venv/dev
	if command -v npm >/dev/null; then npm install --silent --no-audit --no-fund --no-package-lock --no-update-notifier --prefix tests/node; fi
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

check: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/dev
	for benchmark in benchmarks/*.py; do echo "$$benchmark"; $(BIN)/python "$$benchmark" || exit; done

# Pi and Codex, for `retape drift`.
runtimes:
	scripts/install-runtimes

# A lock file would record download addresses, so the pins are kept without them.
requirements: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev --group bench pyproject.toml -o requirements-dev.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/core: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(INSTALL) --constraint requirements-dev.txt --editable .
	touch $@

.venv/dev: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(INSTALL) --requirement requirements-dev.txt --editable .
	touch $@
