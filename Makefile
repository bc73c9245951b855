# Needs Python 3.10+ and a C compiler. Everything else is installed into $(VENV).
PYTHON ?= python3
VENV ?= .venv
PREFIX ?= /usr/local

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest --numprocesses 4 --dist worksteal
SOURCES := pyproject.toml setup.py scripts/apex $(wildcard scripts/*.py) $(shell find native -type f)
C_FILES = $(shell find native tests apex -name '*.[ch]' -o -name '*.cu')
LIBRARY := $(DESTDIR)$(PREFIX)/lib/libapex.so
SHIM := apex/apex_gpu/native/libapex.so

.PHONY: build bytecode demo test test-all lint wheel install uninstall clean
.NOTPARALLEL:

build: $(VENV)/.built

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: $(SOURCES) $(SHIM) | $(BIN)/python
	$(PIP) install --editable .
	touch $@

# Built by the rule above, which must run again if the file has gone.
$(SHIM):

# Installing an extra builds everything too, so targets name theirs before `build`.
$(VENV)/.with-%: pyproject.toml | $(BIN)/python
	$(PIP) install --editable '.[$*]'
	touch $@ $(VENV)/.built $(if $(filter lint,$*),$(VENV)/.with-test)

demo: build
	$(BIN)/apex demo

# The tests start Python thousands of times, and it may be set to write no bytecode by itself.
bytecode: $(VENV)/.with-test build
	$(BIN)/python -m compileall -q apex

test: bytecode
	$(PYTEST) -m 'not slow' $(TESTS)

test-all: bytecode
	$(PYTEST) $(TESTS)

lint: $(VENV)/.with-lint build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/python scripts/tidy_native.py

wheel: $(VENV)/.with-wheel
	$(BIN)/python scripts/build_wheel.py dist

# Puts the shim on the loader's path, so that `LD_PRELOAD=libapex.so CMD` works.
install: build
	install -D -m 755 $(SHIM) $(LIBRARY)
	$(if $(DESTDIR),,ldconfig || echo "Add $(PREFIX)/lib to LD_LIBRARY_PATH.")

uninstall:
	rm -f $(LIBRARY)
	$(if $(DESTDIR),,-ldconfig)

clean:
	rm -rf build dist apex/*.egg-info apex/apex_gpu/native apex/apex_gpu/*.so
