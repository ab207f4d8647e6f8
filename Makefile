PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST ?= .venv-oldest
STACKS ?= .venv-stacks
OTEL ?= 1.39.0
PYTEST := pytest -q -n auto --maxprocesses 4 --dist loadfile
# The tests start hundreds of processes, and uv compiles nothing.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-end-to-end lint test-install test-oldest test-opentelemetry test-providers test-postgres test-stacks test-real-model collector test-collector bench

demo: $(VENV)/.examples
	OTEL_TRACES_EXPORTER=$${OTEL_TRACES_EXPORTER:-tree} \
	OTEL_RESOURCE_ATTRIBUTES=$${OTEL_RESOURCE_ATTRIBUTES:-deployment.environment.name=development} \
	$(BIN)/opentelemetry-instrument $(BIN)/python examples/support_agent.py

test: $(VENV)/.test
	$(BIN)/$(PYTEST) -m 'not end_to_end' $(ARGS)

# Whole programs, servers, the browser and the manual's examples.
test-end-to-end: $(VENV)/.test
	$(BIN)/$(PYTEST) -m end_to_end $(ARGS)

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs the built wheel and a git URL into fresh venvs, outside the checkout.
test-install: $(VENV)/.test
	$(BIN)/pytest -q tests/install

# The oldest supported release of each traced library.
test-oldest: $(VENV)/.test
	$(BIN)/uv venv -q --clear --seed --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install -q --python $(OLDEST) -e . -r tests/oldest.txt
	$(OLDEST)/bin/$(PYTEST) \
		tests/models tests/loops tests/api tests/gate tests/redaction tests/policy tests/langchain tests/langgraph \
		tests/backends/test_otlp.py tests/frameworks/test_vector_stores.py tests/workbench \
		--ignore tests/workbench/test_replay.py --ignore tests/workbench/test_analysis_questions.py \
		--ignore tests/workbench/test_mcp_server.py
	$(BIN)/uv pip install -q --python $(OLDEST) -r tests/oldest-agents.txt
	$(OLDEST)/bin/pytest -q tests/frameworks/test_openai_agents.py tests/frameworks/test_mcp.py::test_version_1

# One release of OpenTelemetry, with the newest of everything else: make test-opentelemetry OTEL='1.45.*'
test-opentelemetry: $(VENV)/.test
	$(BIN)/uv venv -q --clear --seed --python $(BIN)/python .venv-otel
	$(BIN)/uv pip install -q --python .venv-otel -e '.[test]' 'opentelemetry-sdk==$(OTEL)'
	.venv-otel/bin/$(PYTEST) tests/environment tests/gate tests/launcher tests/metrics tests/logs tests/classify \
		tests/backends/test_otlp.py tests/backends/test_transport.py $(ARGS)

# Other providers' SDKs, HTTP mocks and the stock HTTP instrumentors, in an environment of their own.
test-providers: $(VENV)/.test
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-providers
	$(BIN)/uv pip install -q --python .venv-providers -e '.[test]' -r tests/providers/requirements.txt
	.venv-providers/bin/$(PYTEST) tests/providers tests/models/test_providers.py $(ARGS)

# The workbench's tests again, on a real PostgreSQL server (Debian's postgresql).
test-postgres: $(VENV)/.test
	TEST_POSTGRES=1 $(BIN)/$(PYTEST) tests/workbench --ignore tests/workbench/test_replay.py $(ARGS)

# Real agent frameworks and tracing SDKs, with the SDK and through the Collector.
test-stacks: $(VENV)/.test collector
	set -e; for each in tests/stacks/environments/*.txt; do \
		folder=$(STACKS)/$$(basename $$each .txt); \
		$(BIN)/uv venv -q --clear --python $(BIN)/python $$folder; \
		$(BIN)/uv pip install -q --python $$folder/bin/python -e . -r $$each; \
	done
	STACKS=$(STACKS) $(BIN)/pytest -q -n auto --maxprocesses 4 tests/stacks $(ARGS)

# Needs llama.cpp's llama-server on PATH, and downloads a small model; see CONTRIBUTING.md.
test-real-model: $(VENV)/.test
	$(BIN)/pip install -q -r tests/real_model/requirements.txt
	$(BIN)/pytest -q tests/real_model

collector:
	$(MAKE) -C collector-config collector

test-collector: $(VENV)/.test
	$(MAKE) -C collector-config test PYTHON=$(abspath $(BIN))/python

bench: $(VENV)/.test
	$(BIN)/python -m benchmarks.overhead $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Spanloom needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra that has been installed.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[$*]'
	@touch $@
