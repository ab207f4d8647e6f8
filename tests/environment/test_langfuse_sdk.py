"""The Langfuse SDK adds a processor to the global provider, which keeps a span by its scope's attributes."""

import pytest

from support.launch import launch
from support.receiver import Receiver

pytest.importorskip("langfuse")

APP = """
    import sys
    from langfuse import Langfuse

    client = Langfuse(public_key="pk-lf-1234", secret_key="sk-lf-1234", base_url=sys.argv[1])
    with client.start_as_current_observation(name="handle_ticket"):
        client.start_observation(name="draft", as_type="generation", model="gpt-4o-mini").end()
    client.flush()
"""


def test_it_exports_beside_us(tmp_path):
    with Receiver() as ours, Receiver() as langfuse:
        launch(tmp_path, APP, langfuse.env["OTEL_EXPORTER_OTLP_ENDPOINT"], env=ours.env)
    assert {request.path for request in langfuse.requests} == {"/api/public/otel/v1/traces"}
    for receiver in (ours, langfuse):
        assert sorted(span.name for span in receiver.spans) == ["draft", "handle_ticket"]
    (draft,) = [span for span in langfuse.spans if span.name == "draft"]
    assert draft.attributes["langfuse.observation.type"] == "generation"
    assert draft.attributes["langfuse.observation.model.name"] == "gpt-4o-mini"
