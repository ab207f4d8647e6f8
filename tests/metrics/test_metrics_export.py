"""Metrics as a backend gets them from an application under the launcher."""

import socket
import time
from importlib.metadata import version

import pytest
from metrics.launched import run

from support.provider import Provider, chat
from support.receiver import HANG, Receiver

pytestmark = pytest.mark.end_to_end

CALLS = """
from opentelemetry import metrics, trace
def call(times=1, **more):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 3}
    for _ in range(times):
        trace.get_tracer("app").start_span("chat m", attributes=attributes | more).end()
"""


def points(receiver, name):
    return [point for metric in receiver.metrics if metric.name == name for point in metric.points]


def by_instance(receiver, name):
    found = {m.resource["service.instance.id"]: m.points[0].proto.as_int for m in receiver.metrics if m.name == name}
    return sorted(found.values())


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_real_calls_are_counted_exactly_while_traces_are_sampled(protocol):
    app = """
import openai, os
client = openai.OpenAI(base_url=os.environ["PROVIDER"] + "/v1", api_key="test")
for _ in range(40):
    client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "MARKER"}], user="u-77")
from opentelemetry import trace
trace.get_tracer_provider().force_flush()
"""
    sampler = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.5"}
    with Receiver(protocol) as receiver, Provider(default=lambda request: chat()) as provider:
        run(app, receiver, PROVIDER=provider.url, SPANLOOM_TENANT_ID="ann@example.com", **sampler)
    traces = {span.trace_id for span in receiver.spans}
    assert 0 < len(traces) < 40
    tokens = {p.attributes["gen_ai.token.type"]: p.proto.sum for p in points(receiver, "gen_ai.client.token.usage")}
    assert tokens == {"input": 40 * 12, "output": 40 * 5}
    duration = points(receiver, "gen_ai.client.operation.duration")[0]
    assert duration.proto.count == 40
    assert duration.proto.exemplars and {e.trace_id.hex() for e in duration.proto.exemplars} <= traces
    assert duration.attributes["spanloom.tenant.id"] == receiver.spans[0].attributes["spanloom.tenant.id"]
    assert points(receiver, "spanloom.llm.cost")[0].proto.as_double > 0
    assert not points(receiver, "spanloom.tasks")
    assert b"MARKER" not in receiver.raw and b"ann@example.com" not in receiver.raw
    assert all(b"u-77" not in request.body for request in receiver.requests if request.signal == "metrics")


def test_the_applications_metrics_are_redacted_for_every_reader():
    app = """
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from spanloom.api.metrics import MetricsCollector
own = MeterProvider([PeriodicExportingMetricReader(ConsoleMetricExporter())])
own.get_meter("app", attributes={"by": "a@example.com"}).create_counter("own").add(1, {"to": "b@example.com"})
for name in "cd":
    MetricsCollector().increment("mails", 2, {"to": name + "@example.com"})
private = {"user.id": "e@example.com", "password": "MARKER", "gen_ai.tool.call.result": "MARKER"}
MetricsCollector().increment("logins", 1, private)
"""
    with Receiver() as receiver:
        done = run(app, receiver, OTEL_METRICS_EXPORTER="otlp, console", OTEL_RESOURCE_ATTRIBUTES="owner=f@example.com")
    assert [(p.attributes, p.proto.as_int) for p in points(receiver, "mails")] == [({"to": "[REDACTED:email]"}, 4)]
    assert '"own"' in done.stdout and '"mails"' in done.stdout and points(receiver, "logins")
    for private in ("@example.com", "MARKER"):
        assert private.encode() not in receiver.raw and private not in done.stdout


@pytest.mark.parametrize(("preference", "expected"), [("cumulative", [2, 5]), ("Delta", [2, 3])])
def test_temporality(preference, expected):
    with Receiver() as receiver:
        app = CALLS + "call(2); assert trace.get_tracer_provider().force_flush(); call(3)"
        run(app, receiver, OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE=preference)
    assert [point.proto.as_int for point in points(receiver, "spanloom.llm.calls")] == expected


def test_datadog_gets_delta_beside_a_cumulative_backend():
    with Receiver() as receiver, Receiver() as datadog:
        env = {"OTEL_TRACES_EXPORTER": "otlp,datadog", "DD_API_KEY": "k", "SPANLOOM_DATADOG_ENDPOINT": datadog.url}
        run(CALLS + "call(2); trace.get_tracer_provider().force_flush(); call(3)", receiver, **env)
    counts = [[point.proto.as_int for point in points(each, "spanloom.llm.calls")] for each in (receiver, datadog)]
    assert counts == [[2, 5], [2, 3]]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_have_their_own_series_and_count_nothing_twice(method):
    if method == "spawn" and version("opentelemetry-instrumentation") < "0.63":
        pytest.skip("this release's launcher does not reach a new interpreter")
    app = f"""{CALLS}
import multiprocessing
from spanloom.core.guard import lost
def work(times):
    call(times)
    metrics.get_meter("app").create_counter("jobs").add(times)
    lost("thing", "test", times)
if __name__ == "__main__":
    work(1)
    trace.get_tracer_provider().force_flush()
    work(1)
    for times in (10, 100):
        child = multiprocessing.get_context("{method}").Process(target=work, args=(times,))
        child.start()
        child.join()
"""
    with Receiver() as receiver:
        run(app, receiver, OTEL_RESOURCE_ATTRIBUTES="service.instance.id=pod-1")
    for name in ("spanloom.llm.calls", "jobs", "spanloom.dropped"):
        assert by_instance(receiver, name) == [2, 10, 100], name


def test_faults_are_counted_and_the_interval_is_honoured():
    app = """
import time
from spanloom.core.guard import contained
with contained:
    1 / 0
time.sleep(1.5)
"""
    with Receiver() as receiver:
        run(app, receiver, OTEL_METRIC_EXPORT_INTERVAL="100", faults=True)
    found = points(receiver, "spanloom.faults")
    assert len(found) > 1
    assert (found[-1].attributes, found[-1].proto.as_int) == ({"spanloom.place": "__main__.<module>"}, 1)


def test_a_provider_that_exists_is_joined():
    app = f"""{CALLS}
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from spanloom import startup
metrics.set_meter_provider(provider := MeterProvider([reader := InMemoryMetricReader()]))
startup.start()
call(2)
metrics.get_meter("app").create_counter("mails").add(1, {{"to": "ann@example.com"}})
trace.get_tracer_provider().force_flush()
assert metrics.get_meter_provider() is provider
print(reader.get_metrics_data().to_json())
"""
    with Receiver() as receiver:
        printed = run(app, receiver, launcher=False).stdout
    assert "spanloom.llm.calls" in printed and "[REDACTED:email]" in printed and "ann@" not in printed
    assert receiver.spans and not receiver.metrics


def test_prometheus():
    pytest.importorskip("opentelemetry.exporter.prometheus")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    app = f"""{CALLS}
import urllib.request
call(2, **{{"spanloom.tenant.id": "ann@example.com"}})
trace.get_tracer_provider().force_flush()
print(urllib.request.urlopen("http://127.0.0.1:{port}/metrics").read().decode())
"""
    env = {"OTEL_EXPORTER_PROMETHEUS_PORT": port, "OTEL_EXPORTER_PROMETHEUS_HOST": "127.0.0.1"}
    with Receiver() as receiver:
        page = run(app, receiver, OTEL_METRICS_EXPORTER="prometheus", **env).stdout
    [calls] = [line for line in page.splitlines() if line.startswith("spanloom_llm_calls_total")]
    assert calls.endswith(" 2.0") and "ann@" not in page
    assert not receiver.metrics


def test_wrong_settings_are_named_and_stop_nothing():
    env = {"OTEL_METRICS_EXPORTER": "otlp,nope", "OTEL_METRIC_EXPORT_INTERVAL": "0"}
    with Receiver() as receiver:
        done = run(CALLS + "call()", receiver, **env)
    assert all(name in done.stderr for name in env)
    assert points(receiver, "spanloom.llm.calls")


def test_none_sends_none():
    with Receiver() as receiver:
        run(CALLS + "call()", receiver, OTEL_METRICS_EXPORTER="none")
    assert receiver.spans and not receiver.metrics


@pytest.mark.parametrize(("status", "stuck"), [(HANG, 0), (200, 600)])
def test_exit_waits_neither_for_a_hanging_backend_nor_for_a_hanging_callback(status, stuck):
    app = f"""{CALLS}
import logging, time
metrics.get_meter("app").create_observable_gauge("stuck", [lambda options: time.sleep({stuck}) or []])
call()
logging.warning("bye")
print(time.time())
"""
    with Receiver(status=status) as receiver:
        done = run(app, receiver, SPANLOOM_EXPORT_LOGS="true")
    assert time.time() - float(done.stdout) < 9  # less than one export's timeout
    assert done.stderr.count("spanloom: ") == 1 and "Traceback" not in done.stderr
