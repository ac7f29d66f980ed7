PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# Without bytecode, each process that a test starts would compile all its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-newest test-lowest torch lint docs notebooks wheel-check benchmark benchmark-peers

demo: $(INSTALLED)
	$(BIN)/featjax run rule_space

# Each worker has one core, on which idle threads of BLAS would only spin.
test: $(INSTALLED)
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadgroup

# Python 3.11 gets an older JAX than later Pythons do. These tests touch JAX's internals, or run
# every smoke preset. Their machine code is optimised, as a user's is and `make test`'s is not.
test-newest: build/newest/.installed
	build/newest/bin/python -c 'import jax; print("JAX", jax.__version__)'
	JAX_DISABLE_MOST_OPTIMIZATIONS=0 build/newest/bin/python -m pytest -q -n 2 -m newest --dist load
	@# JAX's own libraries must work beside it at the least versions that setup.py allows.
	build/newest/bin/python -m pip install --quiet --no-deps --upgrade --target build/newest/floors \
		$$(sed -nE 's/^ {8}"(flax|optax|jaxtyping)>=([0-9.]+)",$$/\1==\2/p' setup.py)
	PYTHONPATH=build/newest/floors build/newest/bin/python -m pytest -q -W ignore::DeprecationWarning \
		--doctest-modules featjax/families/kolen_pollack.py

build/newest/.installed: $(INSTALLED)
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge python=3.13 pip
	$(@D)/bin/python -m pip install --quiet --editable . pytest pytest-xdist
	touch $@

# Without it, `make test` skips the models that run in PyTorch.
torch: $(INSTALLED)
	$(BIN)/python -m pip install --quiet torch==2.14.1 torchvision==0.29.1 timm transformers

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

# A broken link is a warning, and so fails the build.
docs: $(INSTALLED)
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs --doctree-dir build/docs/.doctrees . build/docs
	cp build/docs/README.html build/docs/index.html
	@echo "The manual: $(abspath build/docs/index.html)"

# As on Colab: a notebook's first cell installs an uploaded wheel beside what Colab has.
notebooks: build/colab/.installed
	rm -rf build/colab/upload
	$(BIN)/python -m build --outdir build/colab/upload . > build/colab/build.log 2>&1
	build/colab/bin/python -m pip uninstall --quiet --yes featjax
	PATH="$(abspath build/colab/bin):$$PATH" python .ci/notebooks.py build/colab/upload/*.whl

build/colab/.installed: $(INSTALLED) .ci/colab.txt
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge python=3.12 pip
	@# Colab has gcsfs too. Flax needs it, and its newest version would replace requests.
	$(@D)/bin/python -m pip install --quiet --requirement .ci/colab.txt gcsfs ipykernel nbclient
	touch $@

wheel-check: $(INSTALLED)
	bash .ci/wheel-check $(BIN)/python

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks.core
	$(BIN)/python -m benchmarks.one_step
	$(BIN)/python -m benchmarks.settling
	$(BIN)/python -m benchmarks.online
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.inference
	$(BIN)/python -m benchmarks.behaviour
	$(BIN)/python -m benchmarks.families $(PCX_PYTHON)

benchmark-peers: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable ".[peers]"
	for name in evaluation decoding similarity vision pretrained rule_features; do $(BIN)/python -m benchmarks.$$name || exit; done

$(INSTALLED): setup.py setup.cfg pyproject.toml $(wildcard featjax/kernels/*.[ch])
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
