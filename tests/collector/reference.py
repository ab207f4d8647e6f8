"""Hands the SDK's own stages the spans that the Collector gets, so that both can be held to the same cases."""

from collector.traffic import span_request

from spanloom.semconv.record import Event, Scope, SpanRecord
from support.receiver import decode


def as_record(sent, scope="agent"):
    """The span as the SDK's stages take it."""
    [plain] = decode("traces", span_request([sent]))
    return SpanRecord(
        trace_id=int(plain.trace_id, 16),
        span_id=int(plain.span_id, 16),
        parent_id=int(plain.parent_id or "0", 16),
        name=plain.name,
        start_ns=plain.start_ns,
        end_ns=plain.end_ns,
        attributes=plain.attributes,
        resource=plain.resource,
        scope=Scope(scope),
        events=tuple(Event(event.name, 0, event.attributes) for event in plain.events),
        status_code=plain.status_code,
        status_message=plain.status_message,
    )
