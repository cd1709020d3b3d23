# Each target creates .venv and installs what it needs. PYTHON picks the interpreter (3.11 or later).
# TORCH_INDEX, if set, is the package index to take torch from, such as PyTorch's index of CPU builds.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
INSTALL_TORCH := $(INSTALL) $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) torch

.PHONY: demo test messages check-install

demo: .venv/.installed
	$(BIN)/addnorm demo

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist worksteal

# Compiles the catalogues. The .mo files are committed, so that running addnorm needs only Python's own gettext.
messages: .venv/.installed-dev
	$(BIN)/pybabel --quiet compile --domain "addnorm errors data_errors cli" --directory src/addnorm/core/messages/locales

# Installs the committed tree as a user would, with the newest libraries that pyproject.toml allows. Then, outside
# the checkout and with the hub switched off, trains a table, a forecast, a text model, a BERT and a translator.
check-install:
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && $(PYTHON) -m venv "$$scratch/.venv" && \
	cp constraints.txt "$$scratch" && cd "$$scratch" && $(INSTALL_TORCH) && \
	$(BIN)/pip install --quiet "git+file://$(CURDIR)" && export HF_HUB_OFFLINE=1 && \
	cp -R "$(CURDIR)/src/addnorm/samples" demo && cp "$(CURDIR)/tests/released/format-7/unfinished-by-time/sales.csv" . && \
	$(BIN)/addnorm fit sales.csv --target sales --steps 2 --out table && \
	$(BIN)/addnorm fit sales.csv --target sales --horizon 3 --steps 2 --set holidays=true --out forecaster && \
	$(BIN)/addnorm fit demo/reviews_zh.csv --base "$(CURDIR)/tests/released/format-1/text-classify" --steps 2 && \
	ADDNORM_CACHE=cache $(BIN)/addnorm pretrain demo/reviews_zh.csv --set whole_word=true --steps 2 --out bert && \
	$(BIN)/addnorm fit demo/reviews_zh.csv --task translate --target label --steps 2 --out translator

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL_TORCH)
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(INSTALL) --editable ".[dev]"
	touch $@
