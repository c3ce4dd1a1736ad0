PYTHON ?= python3.11
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo install test docs lint

demo: $(INSTALLED)
	$(BIN)/anialign demo .

install: $(INSTALLED)

test: $(INSTALLED)
	$(BIN)/pytest

docs: $(INSTALLED)
	$(BIN)/python docs/write_settings.py > docs/settings.md

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
