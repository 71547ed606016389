PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
export UV_COMPILE_BYTECODE := 1
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: repro test lint install pins benchmark

# Without DVC's own lines. The report is forced, so that every run ends with the results.
repro: install
	@"$(BIN)/dvc" repro --quiet prepare train || ! echo "For DVC's own messages, run: dvc repro"
	@"$(BIN)/dvc" repro --quiet --single-item --force report

# Two files at once, a thread each: threads that wait for each other crawl on shared cores.
test: install
	OMP_NUM_THREADS=1 "$(BIN)/pytest" --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

install: .venv/installed

.venv/installed: requirements.txt pyproject.toml .python-version
	@$(PYTHON) -c '' || ! echo "mmflow needs Python $(PYTHON_VERSION). Name yours: make PYTHON=/path/to/python"
	"$(BIN)/python" -V 2>/dev/null | grep -qF "$$($(PYTHON) -V)" || $(PYTHON) -m venv --clear .venv
	test -x "$(BIN)/uv" || "$(BIN)/python" -m pip install --quiet uv
	"$(BIN)/uv" pip install --quiet --python "$(BIN)/python" --requirements requirements.txt --editable .
	touch $@

pins: install
	"$(BIN)/uv" pip compile --quiet pyproject.toml --extra dev --universal --python-version $(PYTHON_VERSION) \
		--no-header --no-annotate --output-file requirements.txt

# The peers get an environment of their own, so that they never hold back mmflow's pins.
.venv-peers/installed: benchmarks/peers.txt .venv/installed
	"$(BIN)/uv" venv --quiet --allow-existing --python "$(BIN)/python" .venv-peers
	"$(BIN)/uv" pip install --quiet --python .venv-peers --overrides requirements.txt \
		--requirements requirements.txt --requirements $< --editable .
	touch $@

# For some parts only: make benchmark PARTS="readers steps"
benchmark: .venv-peers/installed
	.venv-peers/bin/python benchmarks/run.py $(PARTS)
