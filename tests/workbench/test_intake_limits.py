"""What one request may cost."""

import gzip
import sys

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from spanloom.workbench.intake import limits, otlp
from spanloom.workbench.intake.ingest import ingest
from spanloom.workbench.intake.stages import Stages
from support.workbench import PROTOBUF, send, span


def field(*numbers_then_data):
    """Bytes inside protobuf fields of these numbers, the outermost first."""
    *numbers, data = numbers_then_data
    for number in reversed(numbers):
        size, length = len(data), bytearray()
        while size > 127:
            length.append(size & 127 | 128)
            size >>= 7
        data = bytes([number << 3 | 2, *length, size]) + data
    return data


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "MAX_PARTS", 1000)
    monkeypatch.setattr(limits, "MAX_VALUES", 20_000)


MANY = 30_000
SPAN, VALUE = (1, 2, 2), (1, 2, 2, 9, 2)
SWELLING = {
    "resources": field(1, b"") * MANY,
    "resources with long tags": b"\x8a\x00\x00" * MANY,
    "scopes": field(1, field(2, b"") * MANY),
    "spans": field(1, 2, field(2, b"") * MANY),
    "events": field(*SPAN, field(11, b"") * MANY),
    "links": field(*SPAN, field(13, b"") * MANY),
    "attributes": field(*SPAN, field(9, b"") * MANY),
    "items": field(*VALUE, 5, field(1, b"") * MANY),
    "maps": field(*VALUE, 5, field(1, 6, b"") * (MANY // 3)),
    "one value, set again and again": field(*VALUE, (field(5, b"") + field(6, b"")) * MANY),
    "JSON in text": field(*VALUE, 1, b"[" + b"{}," * (MANY // 3) + b"1]"),
}


def test_a_body_that_would_swell_is_refused_before_it_is_parsed(client, small_limits, monkeypatch):
    monkeypatch.setattr(otlp, "TracesData", None)
    for name, body in SWELLING.items():
        TracesData.FromString(body)
        reply = client.post("/v1/traces", content=gzip.compress(body), headers=PROTOBUF | {"content-encoding": "gzip"})
        assert reply.status_code == 413, name
        assert Status.FromString(reply.content).message.endswith("; send smaller batches")


def test_a_field_that_claims_more_than_its_message_does_not_end_the_count(small_limits):
    unknown_group = b"\x7b" + field(1, b"\x7a\xff\xff\xff\x7f") + b"\x7c"
    with pytest.raises(limits.NotProtobuf):
        limits.check_body(unknown_group + SWELLING["resources"], is_protobuf=True)


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"resourceSpans": [{}] * MANY}, "20,000 values"),
        ({"resourceSpans": [], "other": [[]] * MANY}, "20,000 values"),
        ({"resourceSpans": [{"scopeSpans": [{"spans": [{}] * 1000}]}]}, "1,000 spans"),
    ],
)
def test_json_has_the_same_limits(client, small_limits, request_, cause):
    reply = client.post("/v1/traces", json=request_)
    assert reply.status_code == 413 and cause in reply.json()["message"]


def test_the_limit_is_on_what_a_request_holds_and_not_on_how_its_text_looks(client, store, small_limits):
    root = span("agent_step", "agent", task=True, extra={"note": '"JZj2*\n' * MANY})
    spans = [root, *(span("custom", "step", root) for _ in range(997))]  # with their resource and scope, 1,000
    assert send(client, [*spans, span("custom", "step", root)]).status_code == 413
    assert send(client, spans).status_code == 200
    assert [task.spans for task in store.find()] == [998]


@pytest.mark.parametrize("root_first", [False, True])
def test_the_work_for_a_trace_is_linear_in_its_spans(store, root_first):
    def calls_for(count):
        root, calls, stages = span("agent_step", "agent", end=count, task=True), 0, Stages()
        spans = [span("tool_call", "look", root, at, at + 1, tool_name="look") for at in range(count)]
        spans.insert(0 if root_first else count, root)

        def count_call(*_):
            nonlocal calls
            calls += 1

        sys.setprofile(count_call)
        try:
            for start in range(0, len(spans), 20):
                ingest(store, spans[start : start + 20], stages=stages)
            assert store.locate(f"{root.trace_id:032x}").spans == count + 1
        finally:
            sys.setprofile(None)
        return calls

    calls_for(1)
    assert calls_for(2000) < 11 * calls_for(200)
