"""Which traces are kept, where they go, and that none is lost or split on the way."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from collector.programs import Collector, Jaeger, Kafka, get, until
from collector.traffic import CHAT, NODE, SPANLOOM, ids, log, send, send_counter, send_logs, span

DECIDED = "otelcol_processor_tail_sampling_global_count_traces_sampled"
AGENT = {"gen_ai.operation.name": "invoke_agent"}


def run(last_attributes=None, error=None):
    """A trace in the order that its spans end: the one that matters is not the first, and the root is last."""
    root = span("invoke_agent", AGENT)
    return [span("chat", CHAT, parent=root), span("step", last_attributes, parent=root, error=error), root]


def test_traces_that_matter_are_kept_whole_and_metrics_count_the_rest_too(pipe):
    collector, backend = pipe("features/sampling.yaml", SPANLOOM_KEEP_PERCENT=0)
    dull = [run() for _ in range(20)]
    kept = [
        run(error="boom"),
        run({"spanloom.span.type": "security_event"}),
        run({"spanloom.span.type": "approval"}),
        run({"spanloom.high_risk": True}),
    ]
    for moment in zip(*dull, *kept, strict=True):
        send(collector, moment)
    backend.wait_for(12)
    until(lambda: collector.total("spanloom_llm_calls_total") == 24)
    collector.stop()
    assert ids(backend.spans) == ids(each for trace in kept for each in trace)


def test_a_share_of_the_rest_is_kept_whole(pipe):
    collector, backend = pipe("features/sampling.yaml")
    traces = [run() for _ in range(2000)]
    for moment in zip(*traces, strict=True):
        send(collector, moment)
    until(lambda: sum(each.name == "invoke_agent" for each in backend.spans) > 120)
    collector.stop()
    kept = {each.trace_id for each in backend.spans}
    assert 120 < len(kept) < 280  # six standard deviations around 10%
    assert len(backend.spans) == 3 * len(kept)


def test_a_run_that_fails_after_the_stock_30_seconds_is_kept_whole(pipe):
    collector, backend = pipe("features/sampling.yaml", SPANLOOM_KEEP_PERCENT=0)
    first, *rest = run(error="boom")
    send(collector, [first])
    time.sleep(35)
    send(collector, rest)
    assert ids(backend.wait_for(3)) == ids([first, *rest])


def test_a_run_that_fails_after_even_our_wait_is_kept_from_the_failure_on(pipe):
    collector, backend = pipe("features/sampling.yaml", SPANLOOM_KEEP_PERCENT=0, SPANLOOM_LONGEST_RUN="1s")
    first, *rest = run(error="boom")
    send(collector, [first])
    until(lambda: collector.total(DECIDED, 'sampled="false"', "TELEMETRY"))
    for each in rest:
        send(collector, [each])
    assert ids(backend.wait_for(2)) == ids(rest)


def test_a_finished_trace_stops_waiting_soon_after_its_root(pipe):
    collector, _ = pipe("features/sampling.yaml", SPANLOOM_KEEP_PERCENT=0, SPANLOOM_WAIT_AFTER_ROOT="1s")
    send(collector, [*run(), run()[0]])
    assert until(lambda: collector.total(DECIDED, 'sampled="false"', "TELEMETRY")) == 1


def test_an_agent_that_sends_its_own_metrics_too_is_counted_once(pipe):
    collector, _ = pipe()
    send_counter(collector, "spanloom.llm.calls", 1, {"from": "their instrumentation"})
    send_counter(collector, "orders", 3)
    send(collector, [span("chat", CHAT)])
    until(lambda: collector.total("gen_ai_client_token_usage_count"))
    assert (collector.total("spanloom_llm_calls_total"), collector.total("orders_total")) == (1, 3)


def test_concurrent_requests_are_all_counted(pipe):
    collector, _ = pipe()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: send(collector, [span("chat", CHAT)]), range(400)))
    until(lambda: collector.total("spanloom_llm_calls_total") == 400)
    assert collector.total("gen_ai_client_token_usage_sum", 'gen_ai_token_type="input"') == 40_000
    assert collector.total("gen_ai_client_token_usage_sum", 'gen_ai_token_type="output"') == 8_000


def test_a_tenant_gets_its_whole_traces_and_the_shared_backend_none_of_them(pipe, new_receiver):
    own = new_receiver()
    collector, shared = pipe(
        "features/tenant.yaml",
        "backends/tenant.yaml",
        SPANLOOM_TENANT="1042",
        SPANLOOM_TENANT_ENDPOINT=own.url,
        SPANLOOM_TENANT_WAIT="3s",
    )
    by_span, by_resource = run({"spanloom.tenant.id": "1042"}), run()
    others = run({"spanloom.tenant.id": "7"}) + run()
    send(collector, by_span + others)
    send(collector, by_resource, resource=NODE | {"spanloom.tenant.id": "1042"})
    send_logs(collector, [log("theirs", {"spanloom.tenant.id": "1042"}), log("shared")])
    own.wait_for(6), shared.wait_for(6), shared.wait_for(1, "logs")
    collector.stop()
    assert ids(own.spans) == ids(by_span + by_resource)
    assert ids(shared.spans) == ids(others)
    assert [each.body for each in shared.logs] == ["shared"]


def test_no_queued_span_is_lost_when_jaeger_stops_and_the_collector_is_killed(start):
    jaeger = start(Jaeger)
    collector = start(Collector, "backends/jaeger.yaml", JAEGER_OTLP_ENDPOINT=jaeger.otlp_url)

    def stored():
        traces = json.loads(get(f"{jaeger.api}/traces?service=node-agent&limit=5000"))["data"]
        return {each["spanID"] for trace in traces for each in trace["spans"]}

    send(collector, [span("chat", CHAT)])
    until(stored)
    jaeger.kill()
    batches = [[span("chat", CHAT) for _ in range(50)] for _ in range(40)]
    for batch in batches[:20]:
        send(collector, batch)
    until(lambda: "Will retry" in collector.log)  # some are now in mid-retry, and the rest will be waiting
    for batch in batches[20:]:
        send(collector, batch)
    collector.kill()

    jaeger.start()
    collector.start()
    until(lambda: stored() >= ids(each for batch in batches for each in batch))


def test_a_dead_backend_does_not_hold_up_another(pipe, new_receiver):
    dead = new_receiver(listening=False)
    collector, backend = pipe("backends/jaeger.yaml", JAEGER_OTLP_ENDPOINT=dead.url)
    for _ in range(30):
        send(collector, [span("chat", CHAT)])
    assert len(backend.wait_for(30)) == 30


def test_two_gateways_behind_kafka_split_no_trace(start, new_receiver):
    kafka = start(Kafka)
    kafka.create_topics()
    brokers = {"SPANLOOM_KAFKA_BROKERS": f"[{kafka.address}]"}
    backends = [new_receiver(), new_receiver()]
    files = ("features/kafka-in.yaml", "features/sampling.yaml", "backends/otlp.yaml")
    gateways = [
        start(Collector, *files, SPANLOOM_OTLP_ENDPOINT=each.url, SPANLOOM_KEEP_PERCENT=0, **brokers)
        for each in backends
    ]
    intakes = [start(Collector, "features/kafka-out.yaml", **brokers) for _ in range(2)]

    def both_gateways_read():
        send(intakes[0], [span("probe", error="") for _ in range(20)])
        time.sleep(0.5)
        return all(each.spans for each in backends)

    until(both_gateways_read)

    failed, dull = [run(error="boom") for _ in range(100)], [run() for _ in range(100)]
    for number, moment in enumerate(zip(*failed, *dull, strict=True)):
        send(intakes[number % 2], moment)
    expected = ids(each for trace in failed for each in trace)
    until(lambda: ids(each for backend in backends for each in backend.spans if each.name != "probe") == expected)
    left, right = ({each.trace_id for each in backend.spans if each.name != "probe"} for backend in backends)
    assert left and right and not left & right
    until(lambda: sum(each.total("spanloom_llm_calls_total") for each in intakes + gateways) == 200)

    # One process's running total, sent through each intake in turn, is served once.
    for total, intake in enumerate(intakes, 1):
        send_counter(intake, "spanloom.tasks.probe", total, resource=SPANLOOM)
    until(lambda: sorted(each.total("spanloom_tasks_probe_total") for each in intakes + gateways) == [0, 0, 0, 2])
