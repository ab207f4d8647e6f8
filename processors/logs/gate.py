"""The gate that every log record passes before any processor sees it."""

import sys
from collections.abc import Callable
from copy import copy

from opentelemetry.context import Context, create_key
from opentelemetry.trace import NonRecordingSpan, get_current_span, set_span_in_context

from spanloom import settings
from spanloom.core.guard import contained, lost
from spanloom.core.recorder import Ids, ids_in, implied_contexts
from spanloom.processors import redaction, snapshots
from spanloom.processors.engine.otel import change_emitted, exception_of, logs, sdk_logs
from spanloom.processors.logs.bridge import current_record, is_from_export_path, plain
from spanloom.processors.logs.content import is_only_content, without_content
from spanloom.processors.logs.origin import clean_resource, clean_scope
from spanloom.semconv import attributes as A

ALREADY_CLEAN = create_key("spanloom-already-clean")
"""Set in the context of an event that is made from a span that has passed the span gate."""

IdsFor = Callable[[int], Ids | None]


def join(provider: sdk_logs.LoggerProvider, ids_for: IdsFor, limits: sdk_logs.LogRecordLimits | None = None) -> None:
    """Put the gate before all of a provider's processors, present or future. `limits` apply after redaction."""

    def cleaned(log_record: sdk_logs.ReadWriteLogRecord) -> sdk_logs.ReadWriteLogRecord | None:
        if sys.is_finalizing():  # a destructor logs after the backends have closed, when nothing can be imported
            return None
        with contained:
            return _cleaned(log_record, ids_for, limits or log_record.limits)
        lost("log record", "redaction failed")
        return None

    change_emitted(provider, cleaned)


def _cleaned(
    item: sdk_logs.ReadWriteLogRecord, ids_for: IdsFor, limits: sdk_logs.LogRecordLimits
) -> sdk_logs.ReadWriteLogRecord | None:
    record, scope = copy(item.log_record), item.instrumentation_scope
    if not record.context.get(ALREADY_CLEAN):
        if (standard := current_record.get()) and is_from_export_path(standard.name):
            return None
        if not record.trace_id:
            _adopt_implied_task(record)
        ids = {**(ids_for(record.trace_id) or {} if record.trace_id else {}), **ids_in(record.context)}
        scope_name = scope.name if scope else ""
        captured = _captured(record.trace_id, ids)
        if not captured and is_only_content(record, scope_name):
            return None
        body, attributes = plain((record.body, record.attributes or {}))
        if not captured:
            body, attributes = without_content(record, scope_name, body, attributes)
        if A.SESSION_ID in ids:
            ids.setdefault(A.CONVERSATION_ID, ids[A.SESSION_ID])
        redactor = redaction.current()
        record.body = redactor.attributes({A.OUTPUT: body})[A.OUTPUT]  # by the rules for content
        record.attributes = redactor.attributes({**ids, **attributes})
        record.event_name = record.event_name and redactor.label(record.event_name)
        record.severity_text = record.severity_text and redactor.label(record.severity_text)
        if exception_of(record) is not None:
            record.exception = None
        # A processor could read raw ids or a live span out of the context.
        span = NonRecordingSpan(get_current_span(record.context).get_span_context())
        record.context = set_span_in_context(span, Context())
    return sdk_logs.ReadWriteLogRecord(
        record, item.resource and clean_resource(item.resource), scope and clean_scope(scope), limits
    )


def _adopt_implied_task(record: logs.LogRecord) -> None:
    """A hand-written loop's tools run with no current span, though they serve its task."""
    for find in implied_contexts:
        if (context := find()) is not None:
            span = get_current_span(context).get_span_context()
            record.context = context
            record.trace_id, record.span_id, record.trace_flags = span.trace_id, span.span_id, span.trace_flags
            return


def _captured(trace_id: int, ids: Ids) -> bool:
    """A log line may quote either side of a call, so it needs both to be allowed."""
    config = settings.current()
    return config.capture_input and config.capture_output and snapshots.captured(trace_id, ids)
