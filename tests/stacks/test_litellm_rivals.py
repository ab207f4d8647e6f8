"""Other vendors' spans around LiteLLM's calls leave an inferred task as it is without them."""

from collections import Counter

from stacks.running import APPS, ENVIRONMENTS, _instrumentors, _variables
from stacks.scripted import reply

from spanloom.semconv import attributes as A
from support.launch import launch
from support.provider import USAGE, Provider
from support.receiver import Receiver


def test_each_loop_is_one_trace_and_each_call_counts_once(tmp_path):
    with Receiver() as backend, Provider(default=reply) as provider:
        env = _variables(provider, tmp_path) | backend.env | {"ANTHROPIC_BASE_URL": provider.url}
        env["OTEL_PYTHON_DISABLED_INSTRUMENTATIONS"] = ",".join(_instrumentors("most"))
        vendors = "openinference", "opentelemetry"
        launch(tmp_path, APPS / "litellm_loop.py", *vendors, env=env, bin_dir=ENVIRONMENTS / "most/bin", timeout=600)
    spans = backend.spans
    types = Counter(span.attributes[A.SPAN_TYPE] for span in spans if A.INFERRED not in span.attributes)
    assert (types["llm_call"], types["tool_call"], sum(A.DUPLICATE in span.attributes for span in spans)) == (12, 8, 12)
    assert sum(span.attributes.get(A.INPUT_TOKENS, 0) for span in spans) == 12 * USAGE.input
    assert len({span.trace_id for span in spans}) == sum(A.TASK in span.attributes for span in spans) == 4
    assert {span.parent_id for span in spans} <= {"", *(span.span_id for span in spans)}
    assert b"zebra" not in backend.raw
