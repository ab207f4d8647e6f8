import gc
import logging
import os
from dataclasses import replace

import pytest
from hypothesis import settings as hypothesis_settings

# No test inherits an endpoint or a key, and no library under test reports home.
_TOOLS = ("OTEL_", "SPANLOOM_", "LANGSMITH_", "LANGCHAIN_", "LANGFUSE_", "DD_")
_PROVIDERS = ("OPENAI_", "ANTHROPIC_", "AWS_", "GOOGLE_", "GEMINI_", "MISTRAL_", "DASHSCOPE_", "OLLAMA_")
for name in list(os.environ):
    if name.startswith(_TOOLS + _PROVIDERS):
        del os.environ[name]
os.environ.update(SPANLOOM_HASH_KEY="key for tests", ANONYMIZED_TELEMETRY="False")
os.environ.update(AWS_EC2_METADATA_DISABLED="true", LITELLM_LOCAL_MODEL_COST_MAP="True")

from spanloom import settings  # noqa: E402
from spanloom.core import guard  # noqa: E402
from spanloom.runtime import runtime  # noqa: E402

# An SDK's async client that is collected after its own test tries to close on a later test's loop, traced or not.
logging.getLogger("asyncio").addFilter(lambda record: "AsyncClient.aclose()" not in record.getMessage())

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """A full collection would walk every library that has been imported, which takes a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def no_contained_faults():
    """A fault that the guard kept from the application fails the test. To expect one, clear `guard.recent_faults`."""
    guard.recent_faults.clear()
    guard._said.clear()
    yield
    assert not guard.recent_faults, "\n\n".join(guard.recent_faults)


@pytest.fixture
def configure():
    """Changes settings for one test: `configure(snapshot_rate=1)`."""
    before = settings.current()
    yield lambda **changes: settings.use(replace(settings.current(), **changes))
    settings.use(before)


@pytest.fixture
def spans(configure, monkeypatch, request):
    """The spans of this test after the gate, under default settings.

    An inferred task is not named after the test's own function, unless the test is marked `named_tasks`.
    """
    from spanloom.core.recorder import Sweep
    from spanloom.processors.prefixes import MeasureRequest
    from spanloom.processors.tool_risk import ToolRisk
    from spanloom.testing import capture_spans

    if not request.node.get_closest_marker("named_tasks"):
        monkeypatch.setattr("spanloom.instrumentation.tasks.loop.loop_function", lambda: None)
    with capture_spans() as captured:
        yield captured
        gc.collect(1)
        runtime.sweep(Sweep.EXIT)
        runtime.tasks.latest.set(None)
        runtime.tasks.by_reply.clear()
        runtime.answers.clear()
        runtime.traced_tools.clear()
        runtime.tool_routes.clear()
    stages = captured._gate.worker.stages  # these remember one test's tools and requests in the next
    stages[:] = [type(stage)() if isinstance(stage, ToolRisk | MeasureRequest) else stage for stage in stages]


@pytest.fixture(scope="session")
def packages():
    """Gives a cached folder, for PYTHONPATH, with packages that must stay out of the other tests' environment.

    It installs them, so a test that uses it is marked `end_to_end`.
    """
    from support.packages import cached

    return cached


@pytest.fixture
def provider():
    """A scripted model provider on loopback: `provider.queue(chat("Hello"))`."""
    from support.provider import Provider

    with Provider() as scripted:
        yield scripted
