"""The gate's stage that sends the GenAI conventions' events."""

from typing import Any

from opentelemetry.context import Context, set_value
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags, set_span_in_context

from spanloom import settings
from spanloom.core.frozen import parsed
from spanloom.processors.engine.otel import logs
from spanloom.processors.logs.gate import ALREADY_CLEAN
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.version import __version__

_MESSAGES = (A.INPUT_MESSAGES, A.OUTPUT_MESSAGES, A.SYSTEM_INSTRUCTIONS, A.TOOL_DEFINITIONS)
_CLEAN = set_value(ALREADY_CLEAN, True, Context())


class Events:
    """Runs after redaction, on the attributes that the span would leave with."""

    def __init__(self, provider: logs.LoggerProvider) -> None:
        self._logger = provider.get_logger("spanloom", __version__)

    def __call__(self, record: SpanRecord) -> None:
        attributes = record.attributes
        kind = attributes.get(A.SPAN_TYPE)
        if kind == "evaluation" and not attributes.get(A.DUPLICATE):
            # The conventions hang the event on the span that was judged.
            self._emit(A.EVALUATION_EVENT, record, record.parent_id or record.span_id, dict(attributes))
        mode = settings.current().content_mode
        if mode in ("EVENT_ONLY", "SPAN_AND_EVENT"):
            if kind == "llm_call" and not attributes.get(A.DUPLICATE):
                messages = {key: parsed(attributes[key]) for key in _MESSAGES if key in attributes}
                if messages:
                    self._emit(A.DETAILS_EVENT, record, record.span_id, attributes | messages)
            if mode == "EVENT_ONLY":
                _strip_content(record)

    def _emit(self, name: str, record: SpanRecord, span_id: int, attributes: dict[str, Any]) -> None:
        span = NonRecordingSpan(SpanContext(record.trace_id, span_id, False, TraceFlags(record.flags & 0xFF)))
        self._logger.emit(
            timestamp=record.end_ns,
            context=set_span_in_context(span, _CLEAN),
            severity_number=logs.SeverityNumber.INFO,
            attributes=attributes,
            event_name=name,
        )


def _strip_content(record: SpanRecord) -> None:
    def metadata(attributes: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in attributes.items() if _is_metadata(key, value, record.native)}

    if A.SNAPSHOT in record.attributes:
        record.attributes = metadata(record.attributes)
        record.events = tuple(event._replace(attributes=metadata(event.attributes)) for event in record.events)
        record.status_message = ""


def _is_metadata(key: str, value: Any, native: bool) -> bool:
    if key in A.REGISTRY:
        return key not in A.CONTENT and key != A.OUTPUT_SCHEMA  # a snapshot has the schema's descriptions too
    # Another instrumentation's content may stand under any name.
    return native or isinstance(value, int | float) or key.startswith(A.METADATA_PREFIX)
