PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo install test test-slow test-gpu bench docs lint

demo: $(INSTALLED)
	$(BIN)/anialign demo .

install: $(INSTALLED)

test: $(INSTALLED)
	$(BIN)/python -m compileall -q anialign/ anialign/flows/ anialign/models/ anialign/tasks/
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

# One model at a time: make test-gpu ONLY=wan2.2-5b
test-gpu: $(INSTALLED)
	ANIALIGN_FULL_SIZE=1 $(BIN)/pytest tests/gpu --capture=no -k "$(ONLY)"

bench: $(INSTALLED)
	test -d artifacts/reward || $(BIN)/anialign demo .
	$(BIN)/python benchmarks/speed.py

docs: $(INSTALLED)
	$(BIN)/python docs/write_settings.py > docs/settings.md

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev,team]"
	touch $@
