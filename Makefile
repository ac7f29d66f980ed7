PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint notebooks wheel-check benchmark benchmark-peers

demo: $(INSTALLED)
	$(BIN)/featjax run rule_space

test: $(INSTALLED)
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

notebooks: $(INSTALLED)
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python .ci/notebooks.py

wheel-check: $(INSTALLED)
	bash .ci/wheel-check $(BIN)/python

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks.one_step
	$(BIN)/python -m benchmarks.settling
	$(BIN)/python -m benchmarks.scaling

benchmark-peers: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable ".[peers]"
	for name in decoding similarity vision pretrained rule_features; do $(BIN)/python -m benchmarks.$$name || exit; done

$(INSTALLED): setup.py setup.cfg pyproject.toml $(wildcard featjax/rules/linear/backends/kernel/*)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
