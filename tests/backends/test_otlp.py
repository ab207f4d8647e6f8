import json
import time

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from spanloom.backends import destination_of, destinations, outbox, outboxes
from spanloom.core.guard import losses
from spanloom.semconv import attributes as A
from support.receiver import HANG

both_protocols = pytest.mark.parametrize("protocol", ["http", "grpc"])
METRICS = ExportMetricsServiceRequest(
    resource_metrics=[{"scope_metrics": [{"metrics": [{"name": "m", "gauge": {"data_points": [{"as_int": 1}]}}]}]}]
).SerializeToString()


def names(receiver):
    return [each.name for each in receiver.spans]


@pytest.mark.parametrize(
    ("variables", "protocol", "url"),
    [
        ({}, "grpc", "http://localhost:4317"),
        ({"PROTOCOL": "http/protobuf"}, "http/protobuf", "http://localhost:4318/v1/traces"),
        ({"ENDPOINT": "http://c:4317"}, "grpc", "http://c:4317"),
        ({"ENDPOINT": "c:4317"}, "grpc", "c:4317"),
        ({"ENDPOINT": " https://c/otlp/ "}, "http/protobuf", "https://c/otlp/v1/traces"),
        ({"ENDPOINT": "http://c:4317", "TRACES_ENDPOINT": "http://d/in"}, "http/protobuf", "http://d/in"),
        ({"ENDPOINT": "http://c:1", "PROTOCOL": "http/protobuf", "TRACES_PROTOCOL": "grpc"}, "grpc", "http://c:1"),
    ],
)
def test_protocol_and_url(env, variables, protocol, url):
    env(**{f"OTEL_EXPORTER_OTLP_{name}": value for name, value in variables.items()})
    to = destination_of("otlp", "traces")
    assert (to.protocol, to.url) == (protocol, url)


@both_protocols
@pytest.mark.parametrize(("prefix", "compression"), [("", "gzip"), ("TRACES_", "deflate")])
def test_headers_and_compression(serve, start, span, soon, protocol, prefix, compression):
    receiver = serve(protocol)
    options = {"HEADERS": "Authorization=other", "COMPRESSION": "none"}
    options |= {f"{prefix}HEADERS": "Authorization=Bearer%20k", f"{prefix}COMPRESSION": compression}
    sink = start("otlp", **receiver.env, **{f"OTEL_EXPORTER_OTLP_{name}": value for name, value in options.items()})
    sink.accept([span("one")])
    assert sink.flush(soon())
    assert names(receiver) == ["one"]
    assert receiver.requests[0].headers["authorization"] == "Bearer k"
    assert protocol == "grpc" or receiver.requests[0].headers["content-encoding"] == compression


@both_protocols
@pytest.mark.parametrize("variable", ["OTEL_EXPORTER_OTLP_TIMEOUT", "OTEL_EXPORTER_OTLP_TRACES_TIMEOUT"])
def test_a_request_that_hangs_is_sent_again_after_the_timeout(serve, start, span, protocol, variable):
    receiver = serve(protocol)
    receiver.script(HANG)
    sink = start("otlp", **receiver.env | {"OTEL_EXPORTER_OTLP_TIMEOUT": 600} | {variable: 0.3})
    assert sink.outbox.destination.timeout == 0.3
    sink.accept([span("one")])
    assert receiver.wait_for()[0].name == "one"


@both_protocols
def test_a_request_that_is_too_large_is_split_and_a_lone_span_shrunk(serve, start, span, soon, protocol):
    receiver = serve(protocol, max_bytes=20_000)
    sink = start("otlp", **receiver.env)
    messages = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "退" * 30_000}]}])
    records = [span(str(number), {"text": "x" * 3000}) for number in range(20)]
    records[7].attributes[A.INPUT_MESSAGES] = messages
    sink.accept(records)
    assert sink.flush(soon())
    assert names(receiver) == [str(number) for number in range(20)]
    assert [each.name for each in receiver.spans if A.TRUNCATED in each.attributes] == ["7"]
    assert json.loads(receiver.spans[7].attributes[A.INPUT_MESSAGES])[0]["parts"][0]["content"].startswith("退退")
    assert losses == {("attribute", "too large for the backend"): 1}


def test_a_span_that_cannot_shrink_enough_is_counted(serve, start, span, soon):
    receiver = serve(max_bytes=1000)
    sink = start("otlp", **receiver.env)
    sink.accept([span("wide", {f"key{number}": number for number in range(200)}), span("small")])
    assert not sink.flush(soon())
    assert names(receiver) == ["small"]
    assert losses == {("span", "too large for the backend"): 1}


def test_batches_are_bounded_before_compression(serve, start, span, soon):
    receiver = serve()
    sink = start("otlp", **receiver.env, OTEL_EXPORTER_OTLP_COMPRESSION="gzip")
    sink.accept([span(attributes={"text": "x" * 100_000}) for _ in range(100)])
    assert sink.flush(soon())
    assert len(receiver.spans) == 100
    assert max(len(request.body) for request in receiver.requests) < 4 * 2**20


@both_protocols
def test_what_is_queued_in_an_outage_arrives_once(serve, start, span, soon, warnings, protocol):
    receiver = serve(protocol, listening=False)
    sink = start("otlp", **receiver.env)
    for name in "ab":
        sink.accept([span(name)])
        assert not sink.flush(soon())
    receiver.listen()
    assert [each.name for each in receiver.wait_for(2)] == ["a", "b"]
    assert not losses
    assert len(warnings()) == 1
    assert sink.flush(soon())
    receiver.script(400)
    sink.accept([span()])
    assert not sink.flush(soon())
    assert "refused by the backend" in warnings()[1], "the old warning must not hide a new loss"


def test_a_hiccup_is_retried_in_silence_after_the_asked_delay(serve, start, span, soon, warnings):
    receiver = serve()
    receiver.script(429)
    receiver.reply_headers = {"Retry-After": "1"}
    sink = start("otlp", **receiver.env)
    began = time.monotonic()
    sink.accept([span("a")])
    assert sink.flush(soon())
    assert time.monotonic() - began >= 1
    assert (names(receiver), warnings()) == (["a"], [])


@both_protocols
@pytest.mark.parametrize("status", [400, 401, 404, 500])
def test_a_refusal_is_counted_and_reported_once(serve, start, span, soon, warnings, protocol, status):
    receiver = serve(protocol, status=status)
    sink = start("otlp", **receiver.env)
    for _ in range(3):
        sink.accept([span(), span()])
        sink.flush(soon())
    assert len(receiver.requests) == 3
    assert losses == {("span", "refused by the backend"): 6}
    assert len(warnings()) == 1


def test_a_warning_shows_no_secret_of_the_url(serve, start, span, soon, warnings):
    receiver = serve(status=401)
    url = receiver.url.replace("//", "//me:hunter2@") + "/v1/traces"
    sink = start("otlp", OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=url)
    sink.accept([span()])
    sink.flush(soon())
    assert receiver.requests[0].headers["authorization"] == "Basic bWU6aHVudGVyMg=="
    assert f"{receiver.url}/v1/traces" in warnings()[0]
    assert "hunter2" not in warnings()[0]


@both_protocols
def test_partial_success_is_counted(serve, start, span, soon, protocol):
    receiver = serve(protocol)
    receiver.reply = ExportTraceServiceResponse(partial_success={"rejected_spans": 2}).SerializeToString()
    sink = start("otlp", **receiver.env)
    sink.accept([span(), span(), span()])
    sink.flush(soon())
    assert losses == {("span", "rejected by the backend"): 2}


@both_protocols
def test_a_hanging_backend_holds_a_bounded_queue(serve, start, span, warnings, monkeypatch, protocol):
    monkeypatch.setattr(outbox, "QUEUE_BYTES", 100_000)
    receiver = serve(protocol, status=HANG)
    sink = start("otlp", **receiver.env)
    for _ in range(100):
        sink.accept([span(attributes={"text": "x" * 10_000})])
    assert losses["span", "queue full"] >= 80
    sink.close(time.monotonic() + 0.2)
    assert losses.total() == 100
    assert len(warnings()) == 1


def test_flush_needs_no_live_worker(serve, start, span, soon, monkeypatch):
    monkeypatch.setattr(outbox, "start_new_thread", lambda *_: None)
    receiver = serve()
    sink = start("otlp", **receiver.env)
    sink.accept([span("a")])
    assert sink.flush(soon())
    assert names(receiver) == ["a"]


def test_spans_are_batched_and_do_not_wait_for_the_gate_s_delay_again(serve, start, span):
    receiver = serve()
    sink = start("otlp", **receiver.env, OTEL_BSP_SCHEDULE_DELAY=600_000, OTEL_BSP_MAX_EXPORT_BATCH_SIZE=3)
    sink.accept([span() for _ in range(7)])
    receiver.wait_for(7)
    assert [len(request.items) for request in receiver.requests] == [3, 3, 1]


def test_the_default_endpoint_falls_back_batch_by_batch(default_endpoint, start, span, soon, capsys, warnings):
    sink = start("otlp")
    (metrics,) = outboxes("metrics", ["otlp"])
    for name in ("first", "second"):
        sink.accept([span(name)])
        metrics.put(METRICS, 1)
        assert sink.flush(soon()) and metrics.flush(soon())
    default_endpoint.listen()
    sink.accept([span("third")])
    assert sink.flush(soon())
    metrics.close(soon())
    printed = capsys.readouterr().err
    assert [printed.count(name) for name in ("first", "second", "third")] == [1, 1, 0]
    assert names(default_endpoint) == ["third"]
    assert len(warnings()) == 1
    assert not losses


def test_a_fallback_beside_tree_prints_once(default_endpoint, start, span, soon, capsys):
    record = span("only")
    for sink in start("otlp", "tree"):
        sink.accept([record])
        sink.flush(soon())
    assert capsys.readouterr().err.count("only") == 1


@pytest.mark.parametrize(
    ("name", "variables", "cause"),
    [
        ("zipkn", {}, "no such exporter"),
        ("langsmith", {}, "LANGSMITH_API_KEY is not set"),
        ("otlp", {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "OTEL_EXPORTER_OTLP_PROTOCOL"),
        ("otlp", {"OTEL_EXPORTER_OTLP_ENDPOINT": "collector:4318"}, "OTEL_EXPORTER_OTLP_ENDPOINT is not a URL"),
        ("otlp", {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://[::1"}, "OTEL_EXPORTER_OTLP_ENDPOINT is not a URL"),
        ("otlp", {"OTEL_EXPORTER_OTLP_CERTIFICATE": "/no/such.pem"}, "does not exist"),
    ],
)
def test_a_backend_that_cannot_start_falls_back(
    default_endpoint, start, span, capsys, warnings, name, variables, cause
):
    start(name, **variables).accept([span("printed")])
    assert outboxes("metrics", [name]) == []
    assert "printed" in capsys.readouterr().err
    (warning,) = warnings()
    assert cause in warning


@both_protocols
def test_a_backend_without_metrics_causes_no_noise(serve, env, soon, warnings, protocol):
    receiver = serve(protocol, signals=["traces"])
    env(**receiver.env)
    (box,) = outboxes("metrics", ["otlp"])
    for _ in range(3):
        box.put(METRICS, 1)
        assert box.flush(soon())
    box.close(soon())
    assert (len(receiver.requests), warnings(), dict(losses)) == (1, [], {})


def test_metrics_that_were_asked_for_are_missed_aloud(serve, env, soon, warnings):
    env(**serve(signals=["traces"]).env, OTEL_METRICS_EXPORTER="otlp")
    (box,) = outboxes("metrics", ["tree"])
    box.put(METRICS, 1)
    box.close(soon())
    assert "refuses metrics" in warnings()[0]


def test_which_backends_get_metrics(env):
    def taking(*names):
        return [to.backend for to in destinations("metrics", names)]

    env(DD_API_KEY="k")
    assert taking("tree", "local", "langfuse", "langsmith", "phoenix", "datadog", "otlp") == ["datadog", "otlp"]
    env(OTEL_EXPORTER_OTLP_TRACES_ENDPOINT="http://jaeger:4318/v1/traces")
    assert taking("otlp") == []
    env(OTEL_METRICS_EXPORTER="none")
    assert taking("datadog") == []
    env(OTEL_METRICS_EXPORTER="console, OTLP")
    assert taking("datadog") == ["otlp"]


def test_another_installed_exporter(start, span, soon, tmp_path):
    sink = start("console")
    with open(tmp_path / "out", "w") as sink._exporter.out:
        sink.accept([span("one", {"a": 1})])
        assert sink.flush(soon())
    printed = json.loads((tmp_path / "out").read_text())
    assert (printed["name"], printed["attributes"]) == ("one", {"a": 1})
