# Needs only Python 3.11+, git and make. Everything is installed into .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint install sdks constraints

demo: .venv/installed-local
	$(BIN)/evalclimb demo $(ARGS)

test: .venv/installed-dev .venv/installed-math .venv/installed-remote .venv/installed-providers
	$(BIN)/pytest -q -n 2 $(ARGS)

# Long end-to-end, server, browser and real-model tests. They need Chromium, Node and SeaweedFS on the PATH.
test-slow: install sdks
	$(BIN)/pytest -q -n 2 -m "(slow or browser) and not real_model" $(ARGS)
	$(BIN)/pytest -q -m real_model $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

install: .venv/installed-dev .venv/installed-local .venv/installed-dask .venv/installed-math .venv/installed-remote \
	.venv/installed-claude-code .venv/installed-providers

# The SDKs and frameworks on which the slow tests run users' apps. They stay out of .venv.
SDK_PINS := tests/apps/capture/sdks/requirements.txt tests/apps/capture/sdks/package.json
sdks: .ci/sdks/installed

.ci/sdks/installed: $(SDK_PINS) | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	cp $(SDK_PINS) $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --compile-bytecode --requirement $(@D)/requirements.txt
	cd $(@D) && npm install --loglevel=error --no-audit --no-fund --no-package-lock --ignore-scripts
	@touch $@

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable ".[$*]"
	@touch $@
