# `make run` and `make test` install what they need into .venv first. Only the checks need Node.js.
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
INSTALLED := .venv/installed
NODE_INSTALLED := node_modules/.package-lock.json
NODE_VERSION := 26

.PHONY: run test test-js lint lint-js node browser postgresql bench-kernel bench-training

run: $(INSTALLED)
	$(BIN)/omnilabel run $(ARGS)

# One thread for each of the two pytest workers. Cached bytecode speeds up the many subprocesses that tests start.
test: test-js $(INSTALLED) browser postgresql
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(ARGS)

test-js: $(NODE_INSTALLED)
	npm test

lint-js: $(NODE_INSTALLED)
	npm run lint

lint: lint-js $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-canvas bench-refine bench-scale: browser

bench-%: $(INSTALLED)
	$(BIN)/python -m benchmarks.$* $(ARGS)

bench-kernel bench-training: bench-%: $(INSTALLED)
	$(BIN)/python -m detector.selfcheck --only $*

# Replace an environment that was created by another Python version.
.venv/python-$(VERSION):
	$(PYTHON) -m venv --clear .venv
	touch $@

$(INSTALLED): .venv/python-$(VERSION) requirements.txt pyproject.toml
	$(BIN)/pip install --requirement requirements.txt --editable '.[dev]'
	touch $@

$(NODE_INSTALLED): package.json package-lock.json | node
	npm ci --no-audit --no-fund

node:
	@node -e 'process.exit(parseInt(process.versions.node) < $(NODE_VERSION) ? 1 : 0)' 2>/dev/null \
	|| { echo "The JavaScript checks need Node.js $(NODE_VERSION) or later, with npm: see https://nodejs.org." \
	"Found: $$(node --version 2>/dev/null || echo none)."; exit 1; }

# Use the system's Chromium if there is one; otherwise install Debian's package, or else Playwright's build.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
browser: $(INSTALLED)
	@command -v chromium >/dev/null \
	|| command -v chromium-browser >/dev/null || command -v google-chrome >/dev/null \
	|| { grep -qx ID=debian /etc/os-release 2>/dev/null && $(SUDO) apt-get update && $(SUDO) apt-get install -y chromium; } \
	|| $(BIN)/playwright install --with-deps chromium

# The tests start their own server, so they need only the PostgreSQL binaries.
postgresql:
	@command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 \
	|| { command -v apt-get >/dev/null && $(SUDO) apt-get update && $(SUDO) apt-get install -y postgresql; } \
	|| { echo "The tests need PostgreSQL's initdb and pg_ctl on the path."; exit 1; }
