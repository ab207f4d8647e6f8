import math
import random
from dataclasses import replace

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanloom.backends import encoding
from spanloom.backends.encoding import encode_batches, encode_request
from spanloom.core import guard
from spanloom.processors.engine.sdk_spans import to_readable
from spanloom.semconv.record import ERROR, Event, Link, Scope, SpanRecord
from support.receiver import decode

LOOKALIKES = [True, 1, 1.0, "1", b"1", False, 0, 0.0, -0.0, "", b"", None, ("1",), ["1"], (1,), (True,), (1.0,), ()]


def text(rng):
    return "".join(rng.choices('ab \n"退款😀\x00é', k=rng.choice([0, 1, 5, 96, 97, 127, 128, 300, 17_000])))


def value(rng, depth=0):
    match rng.randrange(8 if depth < 3 else 6):
        case 0 | 1:
            return rng.choice(LOOKALIKES)
        case 2:
            return rng.choice([-(2**63), 2**63 - 1, -1, 127, 128, 16383, 16384, rng.getrandbits(rng.randrange(1, 63))])
        case 3:
            return rng.choice([math.nan, math.inf, rng.random()])
        case 4:
            return text(rng)
        case 5:
            return rng.randbytes(rng.randrange(200))
        case 6:
            return [value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return attributes(rng, depth + 1)


def attributes(rng, depth=0):
    return {rng.choice(["a", "b", "c", "键", "k" * 200]): value(rng, depth) for _ in range(rng.randrange(6))}


def record(rng, resources):
    parent, status = rng.choice([0, rng.getrandbits(64)]), rng.randrange(3)
    return SpanRecord(
        rng.getrandbits(128),
        rng.getrandbits(64),
        parent,
        text(rng),
        rng.getrandbits(62),
        rng.getrandbits(62),
        attributes(rng),
        rng.choice(resources),
        rng.choice([Scope("a"), Scope("a", "1"), Scope("b", "2", "https://example.com/1")]),
        kind=rng.randint(1, 5),
        events=tuple(Event(text(rng), rng.getrandbits(62), attributes(rng)) for _ in range(rng.randrange(3))),
        links=tuple(Link(rng.getrandbits(128), rng.getrandbits(64), attributes(rng)) for _ in range(rng.randrange(3))),
        status_code=status,
        status_message=text(rng) if status == ERROR else "",
        trace_state=rng.choice(["", "a=1,b=2"]),
        remote_parent=bool(parent) and rng.random() < 0.5,
        dropped=rng.choice([(0, 0, 0), (1, 0, 200)]),
    )


def test_equals_the_stock_encoder():
    for seed in range(150):
        rng = random.Random(seed)
        resources = [{"service.name": "a"}, {"service.name": "b", "pid": 7}]
        records = [record(rng, resources) for _ in range(rng.randrange(6))]
        ours = ExportTraceServiceRequest.FromString(encode_request(records))
        stock = encode_spans([to_readable(each) for each in records])
        assert ours.SerializeToString() == stock.SerializeToString(), seed


def test_values_that_otlp_cannot_hold_cost_no_span(span):
    loop = []
    loop.append(loop)
    nested = {"end": 1}
    for _ in range(200):
        nested = {"k": nested}
    odd = {"text": "a\ud800b", "k\udfff": 1, "big": 2**70, "vast": 10**5000, "object": object(), "loop": loop}
    first = span("bad\ud83d", odd | {"nested": nested}, status_code=ERROR, status_message="\ud800")
    bad, good = decode("traces", encode_request([first, span("good")]))
    assert (bad.name, bad.status_message, good.name) == ("bad?", "?", "good")
    assert [bad.attributes[key] for key in ("text", "k?", "big", "object")] == ["a?b", 1, str(2**70), "<object>"]
    assert int(bad.attributes["vast"], 16) == 10**5000


def test_a_span_that_cannot_be_encoded_is_counted_and_spares_the_rest(span):
    spans = decode("traces", encode_request([replace(span(), start_ns=-1), span("good")]))
    assert [each.name for each in spans] == ["good"]
    assert guard.losses == {("span", "not encodable"): 1}
    guard.recent_faults.clear()


def test_the_cache_is_bounded(span):
    encode_request([span(attributes={"id": number, f"key{number}": 0.5}) for number in range(20_000)])
    assert max(len(encoding._pairs), len(encoding._prefixes)) <= encoding._CACHE_ENTRIES


def test_batches_are_bounded_in_bytes_and_spans(span):
    records = [span(attributes={"text": "x" * size}) for size in (400, 400, 400, 5000, 1, 1, 1, 1)]
    assert [len(batch) for _, batch in encode_batches(records, 1000, 3)] == [2, 1, 1, 3, 1]
