"""Records through any vendor's tracer provider. There is no gate there, so there is no content."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace.id_generator import IdGenerator, RandomIdGenerator
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider

from spanloom.core.recorder import Ids
from spanloom.semconv.operation import Operation, encode
from spanloom.version import __version__


class PlainRecorder:
    can_wait = False

    def __init__(self, provider: TracerProvider, redact: Callable[[Mapping[str, Any]], dict[str, Any]]) -> None:
        self._tracer = provider.get_tracer("spanloom", __version__)
        self._redact = redact
        self._ids: IdGenerator = getattr(provider, "id_generator", None) or RandomIdGenerator()

    def open(self, op: Operation, context: Context, ids: Ids, start_ns: int) -> Span:
        kind = SpanKind.CLIENT if op.client else SpanKind.INTERNAL
        return self._tracer.start_span(op.type, context, kind, start_time=start_ns)

    def enclose(self, children: Sequence[Span], op: Operation, start_ns: int) -> None:
        return None

    def take_in(self, children: Sequence[Span], task: Span, opening: Sequence[Span]) -> None:
        """Another vendor's spans stay where they began."""

    def new_trace_id(self) -> int:
        return self._ids.generate_trace_id()

    def close(self, span: Span, op: Operation, ids: Ids, end_ns: int) -> None:
        attributes = self._redact({**encode(op)[0], **ids, "name": op.name})
        span.update_name(attributes.pop("name"))
        span.set_attributes(attributes)
        if op.status == "failed":
            span.set_status(StatusCode.ERROR)
        span.end(end_ns)

    def expect(self, size: int) -> bool:
        return False

    def wants_content(self, span: Span, op: Operation) -> bool:
        return False
