"""The gate that every log record passes before any processor sees it."""

import sys
from copy import copy

from opentelemetry.context import Context, create_key
from opentelemetry.trace import NonRecordingSpan, get_current_span, set_span_in_context

from spanloom import settings
from spanloom.core.guard import contained, lost
from spanloom.core.recorder import Ids, ids_in
from spanloom.processors import correlate, redaction, snapshots
from spanloom.processors.engine import otel
from spanloom.processors.engine.otel import logs, sdk_logs
from spanloom.processors.logs.bridge import handling, is_from_export_path, plain
from spanloom.processors.logs.content import is_only_content, without_content
from spanloom.processors.logs.origin import clean_resource, clean_scope
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A

ALREADY_CLEAN = create_key("spanloom-already-clean")
"""Set in the context of an event that is made from a span that has passed the span gate."""


def join(provider: sdk_logs.LoggerProvider) -> None:
    """Put the gate before all of a provider's processors, present or future. Its limits apply after redaction."""

    def cleaned(log_record: sdk_logs.ReadWriteLogRecord) -> sdk_logs.ReadWriteLogRecord | None:
        if sys.is_finalizing():  # a destructor logs after the backends have closed, when nothing can be imported
            return None
        with contained:
            return _cleaned(log_record)
        lost("log record", "redaction failed")
        return None

    otel.keep_log_attributes_uncut()
    otel.change_emitted(provider, cleaned)


def _cleaned(item: sdk_logs.ReadWriteLogRecord) -> sdk_logs.ReadWriteLogRecord | None:
    record, scope = copy(item.log_record), item.instrumentation_scope
    if not record.context.get(ALREADY_CLEAN):
        if (standard := handling.record) and is_from_export_path(standard.name):
            return None
        if not record.trace_id and (context := runtime.implied_context()) is not None:
            _put_under(record, context)
        ids = {**(correlate.ids_for(record.trace_id) if record.trace_id else {}), **ids_in(record.context)}
        scope_name = scope.name if scope else ""
        captured = _captured(record.trace_id, ids)
        if not captured and is_only_content(record, scope_name):
            return None
        body, attributes = plain((record.body, otel.uncut_attributes(item)))
        if not captured:
            body, attributes = without_content(record, scope_name, body, attributes)
        if A.SESSION_ID in ids:
            ids.setdefault(A.CONVERSATION_ID, ids[A.SESSION_ID])
        redactor = redaction.current()
        record.body = redactor.attributes({A.OUTPUT: body})[A.OUTPUT]  # by the rules for content
        record.attributes = redactor.attributes({**ids, **attributes})
        record.event_name = record.event_name and redactor.label(record.event_name)
        record.severity_text = record.severity_text and redactor.label(record.severity_text)
        if otel.exception_of(record) is not None:
            record.exception = None
        # A processor could read raw ids or a live span out of the context.
        span = NonRecordingSpan(get_current_span(record.context).get_span_context())
        record.context = set_span_in_context(span, Context())
    return sdk_logs.ReadWriteLogRecord(
        record, item.resource and clean_resource(item.resource), scope and clean_scope(scope), item.limits
    )


def _put_under(record: logs.LogRecord, context: Context) -> None:
    span = get_current_span(context).get_span_context()
    record.context = context
    record.trace_id, record.span_id, record.trace_flags = span.trace_id, span.span_id, span.trace_flags


def _captured(trace_id: int, ids: Ids) -> bool:
    """A log line may quote either side of a call, so it needs both to be allowed."""
    config = settings.current()
    return config.capture_input and config.capture_output and snapshots.captured(trace_id, ids)
