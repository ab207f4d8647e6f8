"""The rare work that needs OTLP messages parsed: halving a request, and reading a partial success."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from spanloom.backends.destination import Signal
from spanloom.core.guard import lost
from spanloom.processors.limits import cut
from spanloom.semconv import attributes as A

_MESSAGES: dict[Signal, tuple[Any, Any]] = {
    "traces": (traces.ExportTraceServiceRequest, traces.ExportTraceServiceResponse),
    "metrics": (metrics.ExportMetricsServiceRequest, metrics.ExportMetricsServiceResponse),
    "logs": (logs.ExportLogsServiceRequest, logs.ExportLogsServiceResponse),
}
_NAMES = {"traces": ("spans", "spans"), "metrics": ("metrics", "metrics"), "logs": ("logs", "log_records")}
_SMALLEST_CUT = 256


def _request(signal: Signal, data: bytes) -> Any:
    return _MESSAGES[signal][0].FromString(data)


def _item_lists(signal: Signal, request: Any) -> Iterator[Any]:
    plural, items = _NAMES[signal]
    for resource in getattr(request, f"resource_{plural}"):
        for scope in getattr(resource, f"scope_{plural}"):
            yield getattr(scope, items)


def _slice(signal: Signal, body: bytes, start: int, stop: int) -> tuple[bytes, int]:
    request, seen = _request(signal, body), 0
    plural, field = _NAMES[signal]
    for items in _item_lists(signal, request):
        count = len(items)
        del items[max(stop - seen, 0) :]
        del items[: max(start - seen, 0)]
        seen += count
    resources = getattr(request, f"resource_{plural}")
    for index in reversed(range(len(resources))):
        if not any(getattr(scope, field) for scope in getattr(resources[index], f"scope_{plural}")):
            del resources[index]
    return request.SerializeToString(), stop - start


def smaller(signal: Signal, body: bytes) -> list[tuple[bytes, int]]:
    """A request's two halves, each with its item count; or its lone item, shrunk; or nothing, if it cannot shrink."""
    request = _request(signal, body)
    items = [item for group in _item_lists(signal, request) for item in group]
    if len(items) > 1:
        middle = len(items) // 2
        return [_slice(signal, body, 0, middle), _slice(signal, body, middle, len(items))]
    if signal == "metrics" or not items or not _shrink(items[0]):
        return []
    return [(request.SerializeToString(), 1)]


def _shrink(item: Any) -> bool:
    """Halve the largest values of a span or log record."""
    holders = [item, *getattr(item, "events", ()), *getattr(item, "links", ())]
    values = [pair.value for holder in holders for pair in holder.attributes]
    if hasattr(item, "body"):
        values.append(item.body)
    limit = max((value.ByteSize() for value in values), default=0) // 2
    if limit < _SMALLEST_CUT:
        return False
    for value in values:
        if (size := value.ByteSize()) > limit:
            value.string_value = cut(value.string_value, limit) or f"[{size} bytes]"
    if not any(pair.key == A.TRUNCATED for pair in item.attributes):
        item.attributes.add(key=A.TRUNCATED).value.bool_value = True
        lost("attribute", "too large for the backend")
    return True


def rejected(signal: Signal, reply: bytes) -> int | None:
    """How many items an accepting reply says were not taken, or None if it is no such message."""
    try:
        response = _MESSAGES[signal][1].FromString(reply)
    except DecodeError:
        return None
    if reply and not response.HasField("partial_success"):  # some text parses, as fields that nobody knows
        return None
    partial = response.partial_success
    return int(getattr(partial, partial.DESCRIPTOR.fields_by_number[1].name))
