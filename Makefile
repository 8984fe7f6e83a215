PYTHON ?= python3
EXTRA ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo gpu || echo cpu)
BIN := .venv/bin
INSTALLED := .venv/.installed-$(EXTRA)

.PHONY: demo test test-quick test-slow lint install stubs constraints

demo: install
	$(BIN)/finer demo

test: lint test-quick

test-quick: install
	$(BIN)/pytest --numprocesses 3 --dist loadgroup -m "not slow"

test-slow: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$(EXTRA),dev,slow]'
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/stubs.py --check
	@released=c0cfe14; \
	if ! command -v buf >/dev/null; then echo "Skipped buf breaking: buf is not installed."; \
	elif ! git cat-file -e $$released 2>/dev/null; then echo "Skipped buf breaking: no commit $$released here."; \
	else echo "buf breaking, against $$released"; \
	  git archive $$released buf.yaml proto | buf breaking --against '-#format=tar'; fi

install: $(INSTALLED)

# onnxruntime and onnxruntime-gpu share their files, so a change of extra removes both first.
$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "FINER needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	test -e $@ || $(BIN)/pip uninstall --quiet --quiet --yes onnxruntime onnxruntime-gpu
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[$(EXTRA),dev]'
	$(BIN)/python -m compileall -qq -j 0 .venv/lib || true  # on all cores; some packages ship files for other Pythons
	rm -f .venv/.installed-* && touch $@

stubs: install
	$(BIN)/python scripts/stubs.py

# Pins what is installed now. Local version labels such as +cpu are cut, so that any build of a version fits.
constraints:
	{ echo '# The versions that CI tests. Written by `make constraints`.'; \
	  $(BIN)/pip freeze --exclude-editable | sed 's/+.*//'; \
	  $(BIN)/pip freeze | sed -n 's/^onnxruntime==/onnxruntime-gpu==/p'; } > constraints.txt
