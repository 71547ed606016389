PYTHON ?= python3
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

.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("mmflow needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	test -x "$(BIN)/python" || $(PYTHON) -m venv .venv
	test -x "$(BIN)/uv" || "$(BIN)/python" -m pip install --quiet uv
	"$(BIN)/uv" pip install --quiet --python "$(BIN)/python" --requirements requirements.txt --editable .
	touch $@

pins: install
	"$(BIN)/uv" pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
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
