PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test test-lowest lint notebooks wheel-check benchmark benchmark-peers

demo: $(INSTALLED)
	$(BIN)/featjax run rule_space

test: $(INSTALLED)
	$(BIN)/python -m pytest -q -n 2 --dist loadgroup

# With every dependency at the least version that setup.py allows.
test-lowest:
	$(PYTHON) -m venv --clear build/lowest
	sed -nE 's/^ {8}"([a-z0-9-]+)(\[.*\])?>=([0-9.]+)",$$/\1==\3/p' setup.py > build/lowest/pins.txt
	build/lowest/bin/python -m pip install --quiet -c build/lowest/pins.txt --editable . pytest pytest-xdist
	build/lowest/bin/python -m pytest -W ignore::DeprecationWarning -q -n 2 --dist loadgroup

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

notebooks: $(INSTALLED)
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python .ci/notebooks.py

wheel-check: $(INSTALLED)
	bash .ci/wheel-check $(BIN)/python

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks.one_step
	$(BIN)/python -m benchmarks.settling
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.inference
	$(BIN)/python -m benchmarks.families $(PCX_PYTHON)

benchmark-peers: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable ".[peers]"
	for name in evaluation decoding similarity vision pretrained rule_features; do $(BIN)/python -m benchmarks.$$name || exit; done

$(INSTALLED): setup.py setup.cfg pyproject.toml $(wildcard featjax/rules/linear/backends/kernel/*)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
