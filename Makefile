PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --constraint requirements-dev.txt

.PHONY: demo test test-agents check docs bench bench-parts runtimes requirements

demo: .venv/core
	$(BIN)/retape demo

test: .venv/dev
	if command -v npm >/dev/null; then npm install --silent --no-audit --no-fund --no-package-lock --no-update-notifier --prefix tests/node; fi
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

# Third-party agents, each in an environment of its own. It needs bubblewrap.
test-agents: .venv/dev runtimes
	$(BIN)/pytest -v tests/real_agents/test_agents.py $(ARGS)

check: .venv/dev docs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The manual, as a site in site/. A broken link, or a page that mkdocs.yml does not list, fails it.
docs: .venv/dev
	$(BIN)/mkdocs build --strict

bench: .venv/bench/installed
	.venv/bench/bin/python benchmarks/table.py $(ARGS)

bench-parts: .venv/dev
	for part in diff importing workflow viewer batch entries; do echo "$$part"; $(BIN)/python benchmarks/$$part.py || exit; done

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
	$(INSTALL) --python .venv --editable .
	touch $@

.venv/dev: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(INSTALL) --python .venv --group dev --editable '.[all]'
	touch $@

# An environment of its own: the other recorders' pytest plugins clash, and what is installed slows Python's start.
.venv/bench/installed: pyproject.toml requirements-dev.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/bench
	$(INSTALL) --python .venv/bench --group bench --editable .
	touch $@
