"""OTLP over HTTP, against a real server."""

import gzip
import json
import zlib
from dataclasses import replace

import pytest
from google.protobuf.json_format import MessageToDict
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from spanloom.backends.encoding import encode_request
from spanloom.semconv import attributes as A
from spanloom.semconv.record import Event, Link, Scope, ScopeAttributes
from spanloom.workbench.intake.limits import MAX_BYTES
from spanloom.workbench.intake.otlp import decode_protobuf
from spanloom.workbench.intake.otlp_json import decode_json
from support.stores import stored_bytes
from support.workbench import PROTOBUF, otlp_json, refund_task, send, span

JSON = {"content-type": "application/json; charset=utf-8"}


def test_another_instrumentations_spans_are_classified_priced_and_redacted(client, store, db):
    provider = TracerProvider(shutdown_on_exit=False)
    exporter = OTLPSpanExporter(f"{client.base_url}/v1/traces", compression=Compression.Gzip)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("openinference.instrumentation.openai")
    call = {
        "openinference.span.kind": "LLM",
        "llm.provider": "openai",
        "llm.model_name": "gpt-4o-mini",
        "llm.token_count.prompt": 1000,
        "llm.token_count.completion": 100,
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.content": "Write to mei@example.com",
        "llm.prompt_template.variables": "the violet parcel",
    }
    with tracer.start_as_current_span("agent", attributes={"openinference.span.kind": "AGENT"}):
        tracer.start_span("ChatCompletion", attributes=call).end()
    provider.shutdown()
    (task,) = store.find()
    assert (task.name, task.status, task.tokens, task.cost) == ("agent", "success", 1100, pytest.approx(0.00021))
    assert store.task(task.id, content=True).conversation()[0].text.startswith("Write to [REDACTED")
    assert b"mei@example.com" not in stored_bytes(db)
    # Content that keeps a foreign name is content all the same.
    for content in (False, True):
        assert ("violet" in repr([each.record for each in store.task(task.id, content).spans])) == content


def test_every_encoding_decodes_to_the_records_that_were_sent():
    values = {"text": "退款", "empty": "", "int": -5, "zero": 0, "real": 0.5, "no": False, "bytes": b"\xff\xfe"}
    root = span("agent_step", "agent", status="failed", extra=values | {"list": (1, "a"), "map": {"k": (True,)}})
    root.status_message, root.trace_state, root.dropped = "broken", "a=b", (1, 2, 3)
    child = replace(span("llm_call", "chat", root), remote_parent=True, kind=3)
    child.events = (Event("first", child.start_ns, {"a": 1}, 4), Event("undated", 0, {}))
    child.links = (Link(2**127, 2**63, {"b": 2}, "c=d", remote=True, dropped=5),)
    for record in (root, child):
        record.scope = Scope("library", "1", "https://example.com/scope", ScopeAttributes(key="public"))
        record.resource_schema_url = "https://example.com/resource"
    request = ExportTraceServiceRequest.FromString(body := encode_request([root, child]))
    assert decode_protobuf(body).records == [root, child]
    for document in (
        otlp_json([root, child]),
        MessageToDict(request),
        MessageToDict(request, preserving_proto_field_name=True),
    ):
        assert decode_json(document).records == [root, child]


@pytest.mark.parametrize(
    ("encoding", "pack"), [("identity", bytes), ("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_json_is_answered_in_json(client, store, encoding, pack):
    body = pack(json.dumps(otlp_json(refund_task())).encode())
    reply = client.post("/v1/traces", content=body, headers=JSON | {"content-encoding": encoding})
    assert (reply.status_code, reply.json()) == (200, {})
    assert store.find()[0].tokens == 330


def test_a_bad_span_costs_only_itself(client, store):
    nested = "x"
    for _ in range(26):
        nested = {"kvlistValue": {"values": [{"key": "k", "value": nested if nested != "x" else {}}]}}
    request = otlp_json(refund_task())
    spans = request["resourceSpans"][0]["scopeSpans"][0]["spans"]
    faults = [{"traceId": "xyz"}, {"spanId": "0" * 16}, {"name": 5}, {"startTimeUnixNano": str(2**63)}]
    faults += [{"attributes": [{"key": "deep", "value": nested}]}]
    spans += [spans[0] | {"spanId": f"{number + 1:016x}"} | fault for number, fault in enumerate(faults)]
    partial = client.post("/v1/traces", json=request).json()["partialSuccess"]
    assert partial["rejectedSpans"] == "5"
    for cause in ("traceId is not 32 hex", "spanId is missing", "name is not text", "2000 and 2262", "nested deeper"):
        assert cause in partial["errorMessage"]
    reply = send(client, [*refund_task(), replace(span("custom", "x"), span_id=0)])
    assert ExportTraceServiceResponse.FromString(reply.content).partial_success.rejected_spans == 1
    assert [task.spans for task in store.find()] == [4, 4]


@pytest.mark.parametrize(("unit", "scale"), [("seconds", 10**9), ("milliseconds", 10**6), ("microseconds", 10**3)])
def test_a_time_in_another_unit_is_named_with_its_span(client, store, unit, scale):
    root, first, second, third = refund_task()
    first.start_ns //= scale
    second.end_ns //= scale
    third.events = (Event("late", third.end_ns // scale, {}),)
    spans = [root, first, second, third]
    in_protobuf = ExportTraceServiceResponse.FromString(send(client, spans).content).partial_success.error_message
    assert client.post("/v1/traces", json=otlp_json(spans)).json()["partialSuccess"]["errorMessage"] == in_protobuf
    fields = ("startTimeUnixNano", "endTimeUnixNano", "events.timeUnixNano")
    for cause, field, record in zip(in_protobuf.split("; "), fields, spans[1:], strict=True):
        assert f"1 whose {field} is in {unit}, " in cause and f"span '{record.span_id:016x}'" in cause
    assert [task.spans for task in store.find()] == [1]


def test_a_bad_resource_or_scope_costs_only_its_own_spans(client, store):
    large_resource = [replace(record, resource={"a": "x" * 2**18}) for record in refund_task()]
    large_scope = [replace(record, scope=Scope("x" * 2**12)) for record in refund_task()]
    spans = [*large_resource, *large_scope, *refund_task()]
    in_protobuf = ExportTraceServiceResponse.FromString(send(client, spans).content).partial_success.error_message
    assert client.post("/v1/traces", json=otlp_json(spans)).json()["partialSuccess"]["errorMessage"] == in_protobuf
    assert "4 whose resource is larger than 256 KiB" in in_protobuf and "4 whose scope is larger" in in_protobuf
    assert [task.spans for task in store.find()] == [4]


def test_bad_requests_are_refused_with_their_cause(client, store):
    good, zipped = encode_request(refund_task()), PROTOBUF | {"content-encoding": "gzip"}
    for body, headers, status, cause in [
        (good[:-9], PROTOBUF, 400, "not OTLP protobuf"),
        (good, zipped, 400, "not valid gzip"),
        (gzip.compress(good)[:-9], zipped, 400, "cut short"),
        (gzip.compress(bytes(2**20)) * 2000, zipped, 413, "unpacks to more than 20 MiB"),
        (bytes(MAX_BYTES + 1), PROTOBUF, 413, "larger than"),
        (iter([bytes(2**20)] * 21), PROTOBUF, 413, "larger than"),
        (good, PROTOBUF | {"content-encoding": "br"}, 415, "gzip"),
        (good, {"content-type": "text/plain"}, 415, "Content-Type must be"),
        (b'{"resourceSpans": [', JSON, 400, "not JSON"),
        (b"[" * 100_000, JSON, 400, "not JSON"),
        (b'{"spans": []}', JSON, 400, "no `resourceSpans`"),
        (b'{"resourceSpans": [7]}', JSON, 400, "`resourceSpans` is not a list of objects"),
        (b'{"resourceSpans": [{"scopeSpans": [{"spans": [{}]}]}]}', JSON, 400, "startTimeUnixNano is missing"),
    ]:
        reply = client.post("/v1/traces", content=body, headers=headers)
        in_protobuf = headers["content-type"] == PROTOBUF["content-type"]
        message = Status.FromString(reply.content).message if in_protobuf else reply.json()["message"]
        assert reply.status_code == status and cause in message, message
    assert store.count() == 0
    assert send(client, refund_task()).status_code == 200


def test_attributes_of_any_type_under_any_name_are_survived(client, store):
    for value in ("text", 7, -1.5, True, ("a", "b"), {"k": 1}, b"\x00"):
        root, *rest = refund_task()
        for record in (root, *rest):
            record.attributes = dict.fromkeys(A.REGISTRY, value) | {A.SPAN_TYPE: record.attributes[A.SPAN_TYPE]}
        assert store.add([root, *rest]).stored == 4
        store.task(store.locate(f"{root.trace_id:032x}").id, content=True).conversation()


@pytest.mark.parametrize("signal", ["traces", "metrics", "logs"])
def test_empty_requests_and_other_signals_are_acknowledged(client, signal):
    assert client.post(f"/v1/{signal}", content=b"", headers=PROTOBUF).status_code == 200
    assert client.post(f"/v1/{signal}", json={}).json() == {}
