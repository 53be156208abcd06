PYTHON ?= python3
BIN := .venv/bin
# Four workers on two cores too, since many tests wait for a process or a poll.
PYTEST_ARGS ?= -n 4 --dist worksteal
# The markers, explained in pyproject.toml, of the tests that only `make test-all` runs.
FURTHER := peer or whole_corpus or slow

# The tests start hundreds of processes, and compiling the package anew doubles the cost of each.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-clients test-oldest test-windows lint bench

demo: .venv/runtime.stamp
	$(BIN)/gametrace demo

# Needs only Python.
test: .venv/dev.stamp
	$(BIN)/pytest -m 'not ($(FURTHER) or windows or client)' $(PYTEST_ARGS)

test-all: test
	scripts/build-peers.sh
	$(BIN)/pytest -m '($(FURTHER)) and not client' $(PYTEST_ARGS)

# The C# client on Mono and .NET, and the Godot addon.
test-clients: .venv/dev.stamp
	scripts/install-csharp.sh
	scripts/install-godot.sh
	scripts/build-peers.sh jaeger
	$(BIN)/pytest -m client $(PYTEST_ARGS)

# Each dependency of the library at the lowest version that pyproject.toml allows.
test-oldest: .venv/dev.stamp
	scripts/build-peers.sh
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/oldest
	$(BIN)/uv pip compile --quiet --resolution lowest-direct --no-deps --extra dask --extra parquet \
		--python .venv/oldest pyproject.toml > .venv/oldest/pins.txt
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv/oldest --override .venv/oldest/pins.txt \
		--editable '.[dev]' pip
	.venv/oldest/bin/pytest $(PYTEST_ARGS)

# The parts that touch files, locks, sockets and processes, on Windows Python under Wine.
test-windows: .venv/dev.stamp
	scripts/test-windows.sh -m 'not peer' $(PYTEST_ARGS) \
		$(addprefix tests/,journal recording export/following bridge cli) \
		$(addprefix tests/reruns/,test_remember.py test_command.py)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/gdlint clients/godot tests/clients/godot
	$(BIN)/gdformat --check clients/godot tests/clients/godot
	scripts/lint-report.sh

bench: .venv/dev.stamp
	scripts/build-peers.sh otelcol jaeger
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/bench
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv/bench --editable '.[bench]'
	.venv/bench/bin/python -m compileall -q otel_gametrace # As any installer would.
	.venv/bench/bin/python -m benchmarks $(BENCH_ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/runtime.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# With uv, since pip takes minutes to resolve the agent frameworks that the tests run.
.venv/dev.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --editable '.[dev]'
	touch $@
