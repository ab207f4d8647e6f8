"""Applies a provider's span limits last, so that redaction and metrics see whole spans."""

from collections.abc import Mapping
from inspect import signature
from itertools import islice
from typing import Any, TypeVar

from opentelemetry.sdk.trace import SpanLimits

from spanloom.core.guard import lost
from spanloom.processors.limits import cut
from spanloom.semconv import attributes as A
from spanloom.semconv.record import Event, Link, SpanRecord

Part = TypeVar("Part", Event, Link)


class ApplySpanLimits:
    """On other libraries' spans the SDK has applied the counts, and what the gate adds is not held against them."""

    def __init__(self) -> None:
        self.limits = SpanLimits(**dict.fromkeys(signature(SpanLimits).parameters, SpanLimits.UNSET))

    def __call__(self, record: SpanRecord) -> None:
        limits = self.limits
        count, length = limits.max_span_attributes, limits.max_span_attribute_length
        if length is not None:
            whole = record.attributes
            record.attributes = {name: _fit(name, value, length) for name, value in whole.items()}
            if any(name in A.REGISTRY and value != whole[name] for name, value in record.attributes.items()):
                record.attributes[A.TRUNCATED] = True
                lost("value", "over the span attribute length limit")
        if record.native and count is not None and (excess := len(record.attributes) - count) > 0:
            record.attributes = dict(islice(record.attributes.items(), count))
            record.dropped = (record.dropped[0] + excess, *record.dropped[1:])
            lost("attribute", "over the span attribute count limit", excess)
        if record.events or record.links:
            length = limits.max_attribute_length
            record.events = tuple([_within(each, limits.max_event_attributes, length) for each in record.events])
            record.links = tuple([_within(each, limits.max_link_attributes, length) for each in record.links])


def _within(part: Part, count: int | None, length: int | None) -> Part:
    if length is None and (count is None or len(part.attributes) <= count):
        return part
    kept = {name: _sliced(value, length) for name, value in islice(part.attributes.items(), count)}
    return part._replace(attributes=kept, dropped=part.dropped + len(part.attributes) - len(kept))


def _fit(name: str, value: Any, length: int) -> Any:
    """Our own JSON stays valid."""
    if name in A.REGISTRY and isinstance(value, str) and len(value) > length and value[0] in "[{":
        value = cut(value, length)
    return _sliced(value, length)


def _sliced(value: Any, length: int | None) -> Any:
    if isinstance(value, str):
        return value[:length]
    if isinstance(value, Mapping):
        return {key: _sliced(item, length) for key, item in value.items()}
    return tuple([_sliced(item, length) for item in value]) if isinstance(value, list | tuple) else value
