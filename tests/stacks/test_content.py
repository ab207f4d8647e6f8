"""Real agent stacks, with every private text marked `zebra`. The raw bytes of all three signals are searched."""

import re

import pytest
from collector.programs import Collector
from collector.traffic import post
from stacks.running import with_spanloom, without_spanloom
from stacks.table import STACKS

from spanloom.processors.classify.labels import WITHHELD
from support.receiver import Receiver

pytestmark = pytest.mark.parametrize("stack", STACKS, ids=lambda stack: stack.app)
EMAIL = b"ann@example.com"


def markers(data):
    return set(re.findall(rb"zebra[a-z]{1,12}", data.lower()))


def shown(spans, names):
    return [
        pair for span in spans for part in (span, *span.events) for pair in part.attributes.items() if pair[0] in names
    ]


def assert_is_useful(stack, backend, note="two are left"):
    theirs = shown([span for span in backend.spans if span.scope != "spanloom"], stack.metadata)
    assert [pair for pair in stack.metadata.items() if pair not in theirs] == []
    assert ("note", note) in shown(backend.spans, ["note"])
    assert any(record.body.endswith("the shelf was checked") for record in backend.logs if record.scope == "shop")


def test_no_content_leaves_by_default(stack, tmp_path):
    with Receiver() as backend:
        with_spanloom(stack, tmp_path, backend.env | {"SPANLOOM_SNAPSHOT_RATE": "0"})
    assert not markers(backend.raw)
    assert_is_useful(stack, backend)
    assert ("gen_ai.usage.input_tokens", 12) in shown(backend.spans, ["gen_ai.usage.input_tokens"])
    assert [metric.points[0].attributes for metric in backend.metrics if metric.name == "checks"][-1] == {
        "shelf": "top left"
    }


def test_a_snapshot_keeps_it_redacted(stack, tmp_path):
    with Receiver() as backend:
        with_spanloom(stack, tmp_path, backend.env | {"SPANLOOM_SNAPSHOT_RATE": "1"})
    theirs = repr([span for span in backend.spans if span.scope != "spanloom"])
    assert "zebra" in theirs and EMAIL not in backend.raw
    assert not markers(b"".join(request.body for request in backend.requests if request.signal == "metrics"))


def test_no_content_leaves_the_collector_of_a_service_without_spanloom(stack, tmp_path):
    with Receiver() as sent:
        without_spanloom(stack, tmp_path, sent.env)
    assert b"zebraquestion" in sent.raw
    with (
        Receiver() as backend,
        Collector(tmp_path / "collector", "backends/otlp.yaml", SPANLOOM_OTLP_ENDPOINT=backend.url) as collector,
    ):
        for request in sent.requests:
            post(collector.url + request.path, request.body)
        backend.wait_for(len(sent.spans))
        backend.wait_for(len(sent.logs), "logs")
        assert collector.total("checks_total", 'shelf="top left"')
        assert not markers(backend.raw + collector.scrape().encode())
    # The gateway cannot tell the application's spans from those of a library that borrows its tracer.
    assert_is_useful(stack, backend, WITHHELD if stack.app == "haystack_agent" else "two are left")
