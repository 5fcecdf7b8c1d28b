PYTHON ?= python3
VENV ?= .venv
DEMO := out/demo
PYTHON_VERSION := $(shell cat .python-version)
# uv is installed from PyPI into its own environment, since it creates and replaces $(VENV).
UV := .uv/bin/uv
SYNC := UV_PROJECT_ENVIRONMENT=$(VENV) $(UV) sync --frozen --inexact
EXPORT := $(UV) export --frozen --quiet --all-extras --no-emit-project --no-hashes --no-annotate --no-header
# JAX's build for the accelerator, if there is one. Pass ACCELERATOR=tpu for a TPU, or ACCELERATOR= for none.
ACCELERATOR ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda12)

# Paths reach the shell as variables, so that spaces and quotes in them stay as typed.
override SEQ := $(value SEQ)
override OUT := $(value OUT)
export SEQ OUT

# A shared default would let one clip's result replace another's.
$(if $(SEQ),$(if $(OUT),,$(error Pass OUT=DIR too, for the results)))

.PHONY: track view test test-peers lint lock ablations bench

track: $(VENV)/.installed $(if $(SEQ),,$(DEMO)/input/meta.npz)
	$(VENV)/bin/hi4d track "$${SEQ:-$(DEMO)/input}" --out "$${OUT:-$(DEMO)/result}" $(ARGS)

view: $(VENV)/.installed-view
	$(VENV)/bin/hi4d view "$${OUT:-$(DEMO)/result}" $(ARGS)

test: $(VENV)/.installed-dev
	$(VENV)/bin/pytest -n 2 --dist loadgroup $(ARGS)

test-peers: $(VENV)/.installed-dev $(VENV)/.installed-peers
	$(VENV)/bin/pytest tests/peers $(ARGS)

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-logo
	$(UV) lock --check --quiet
	$(EXPORT) | diff requirements.txt -

lock: $(UV)
	$(UV) lock $(ARGS)
	$(EXPORT) > requirements.txt

ablations: $(VENV)/.installed-experiments
	$(VENV)/bin/python -m experiments.ablations out/ablations $(ARGS)

bench: $(VENV)/.installed-view
	$(VENV)/bin/python -m experiments.bench out/bench $(ARGS)

$(DEMO)/input/meta.npz: | $(VENV)/.installed
	$(VENV)/bin/hi4d generate hug --out $(DEMO) --frames 26 --rig sparse

# Outside the checkout, because there pyenv would obey .python-version, and fail if that version is not installed.
$(UV):
	@echo "Installing uv"
	@directory="$$PWD/.uv" && cd / && $(PYTHON) -m venv "$$directory" || { \
		echo "Cannot create a virtual environment with $(PYTHON). Install Python with its venv module." >&2; exit 1; }
	.uv/bin/pip install --quiet --only-binary :all: --constraint requirements.txt uv

# --no-build refuses to compile a dependency. It would refuse this package too, so that is a second step.
# Without --compile-bytecode, every start would parse JAX's source where PYTHONDONTWRITEBYTECODE is set.
$(VENV)/.installed: pyproject.toml uv.lock .python-version | $(UV)
	@$(UV) python find --quiet >/dev/null 2>&1 || { \
		echo "Downloading Python $(PYTHON_VERSION)"; $(UV) python install --no-bin 2>/dev/null; } || { \
		echo "Python $(PYTHON_VERSION) was not found and cannot be downloaded. Install it, and put python$(PYTHON_VERSION) on PATH." >&2; \
		exit 1; }
	$(SYNC) --no-build --no-install-project
	$(SYNC) --compile-bytecode
	$(if $(ACCELERATOR),$(UV) pip install --python $(VENV) --no-build --constraint requirements.txt 'jax[$(ACCELERATOR)]')
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(SYNC) --no-build --no-install-project --extra $*
	touch $@
