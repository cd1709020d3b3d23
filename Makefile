# Each target creates .venv and installs what it needs. PYTHON picks the interpreter (3.11 or later).
# TORCH_INDEX, if set, is the package index to take torch from, such as PyTorch's index of CPU builds.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test check-install

demo: .venv/.installed
	$(BIN)/addnorm demo

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

# Builds a wheel from the committed tree, and runs its demo outside the checkout with the hub switched off.
check-install: .venv/.installed
	@scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
	$(INSTALL) --no-deps --target "$$scratch/site" "git+file://$(CURDIR)" && cd "$$scratch" && \
	export PYTHONPATH="$$scratch/site" HF_HUB_OFFLINE=1 && \
	"$(CURDIR)/$(BIN)/python" -c "import addnorm, os; assert os.environ['PYTHONPATH'] in addnorm.__file__" && \
	"$(CURDIR)/$(BIN)/python" site/bin/addnorm demo --out demo

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) torch
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(INSTALL) --editable ".[dev]"
	touch $@
