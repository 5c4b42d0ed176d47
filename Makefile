# The first of these that is new enough, unless you choose: make demo PYTHON=/path/to/python
PYTHON ?= python3 python3.14 python3.13 python3.12 python3.11
BIN := .venv/bin
LOCK := requirements.lock
# Without bytecode, the first start of torch and transformers takes several times as long.
INSTALL := $(BIN)/uv pip install --python $(BIN)/python --compile-bytecode \
	--constraints $(LOCK) --build-constraints $(LOCK)
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --dist loadfile --no-loadscope-reorder

export DO_NOT_TRACK := 1
export HF_HUB_DISABLE_TELEMETRY := 1
export UV_HTTP_TIMEOUT ?= 300

.PHONY: help demo test test-quick test-collector test-platforms lint services generate lock fuzz

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-15s %s\n", $$1, $$2}' Makefile

demo: .venv/.app ## Score three example apps' answers, and show which to doubt
	$(BIN)/sidecar demo $(ARGS)

# A third process fills the time that the others spend waiting for servers.
test: lint ## Run lint and all tests (ARGS goes to pytest)
	$(PYTEST) --numprocesses 3 $(ARGS)

# The tests of the local engine are not even collected, since that imports torch.
test-quick: .venv/.dev ## Run the tests that need no server or model and are not slow
	$(PYTEST) --numprocesses 2 -m "not (server or model or slow)" --ignore tests/providers/local $(ARGS)

test-collector: .venv/.dev ## Send traces through a real Collector, which Go builds the first time
	CI=true $(BIN)/pytest tests/deploy/collector_run.py --timeout 3600 $(ARGS)

test-platforms: .venv/.dev .venv/platforms/.done ## Import from and write back to a real Phoenix, and check Langfuse's types
	SIDECAR_TEST_PLATFORMS=.venv/platforms $(BIN)/pytest tests/platforms/*_run.py $(ARGS)

lint: .venv/.dev ## Check style, types and import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

services: .venv/.dev ## Run PostgreSQL, Kafka and Prometheus until Ctrl-C
	@$(BIN)/python -m tests.support.services $(ARGS)

generate: .venv/.dev ## Rewrite the files that are generated from the code
	$(BIN)/python -m sidecar.web.schemas
	$(BIN)/python -m tools.settings_reference
	$(BIN)/python -m tools.signals_reference
	$(BIN)/python -m tools.metrics_reference docs/metrics.md
	$(BIN)/python -m grafana.source

lock: | $(BIN)/uv ## Pin what pyproject.toml asks for (ARGS=--upgrade for newer versions)
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev --group fuzz --universal \
		--python-version 3.11 --no-annotate --custom-compile-command "make lock" \
		--quiet --output-file $(LOCK) $(ARGS)

fuzz: .venv/fuzz/.done ## Fuzz the parsers and the API, on Linux (ARGS="--seconds 600 otlp_json")
	nice .venv/fuzz/bin/python -m fuzz $(ARGS)

# Apart from the tests' packages, since pytest would load schemathesis at every start.
.venv/fuzz/.done: $(LOCK) | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/fuzz
	$(BIN)/uv pip install --python .venv/fuzz/bin/python --constraints $(LOCK) \
		--build-constraints $(LOCK) --editable . --group fuzz
	@touch $@

# Other people's programs, with dependencies of their own.
.venv/platforms/.done: | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/platforms
	$(BIN)/uv pip install --python .venv/platforms/bin/python \
		arize-phoenix==20.26.1 langfuse==5.4.0 'opentelemetry-sdk<1.46'
	@touch $@

.venv/.app: $(LOCK) | $(BIN)/uv
	$(INSTALL) --editable ".[local]"
	@touch $@

.venv/.dev: .venv/.app
	$(INSTALL) --editable ".[anthropic,bedrock,gemini,grpc,parquet]" --group dev
	@touch $@

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint $(LOCK) uv

$(BIN)/pip:
	@for python in $(PYTHON); do \
		if "$$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then \
			echo "$$python -m venv .venv"; exec "$$python" -m venv .venv; \
		fi; \
	done; \
	echo "Python 3.11 or newer is needed, and is not among: $(PYTHON)." >&2; \
	echo "Install it, or name it: make $(MAKECMDGOALS) PYTHON=/path/to/python" >&2; \
	exit 1
