# Needs Python 3.11 or later, git and make. Everything is installed inside this folder, from uv.lock.
PYTHON ?= python3
UV := .uv/bin/uv
SYNC := $(UV) sync --quiet --locked --compile-bytecode --no-python-downloads --python .uv/bin/python

.PHONY: run test test-workloads lint bench setup

run: $(UV)
	@$(SYNC) --no-dev --inexact
	@.venv/bin/python examples/kill_and_resume.py

# Many tests wait for processes, so three workers keep two cores busy.
test: setup
	.venv/bin/pytest -q --numprocesses 3 --dist loadfile -m "not workloads"

# Every benchmark once, at a tiny size, to see that it still does its work.
test-workloads: setup
	.venv/bin/pytest -q --numprocesses 3 -m workloads tests/test_benchmarks.py

lint: setup
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: setup
	PATH="$(CURDIR)/.uv/bin:$$PATH" .venv/bin/python -m benchmarks

setup: $(UV)
	@$(SYNC) --all-extras

$(UV):
	@echo "Setting up, once." >&2
	@$(PYTHON) -m venv .uv
	@.uv/bin/pip install --quiet --disable-pip-version-check "uv>=0.14,<0.15"
