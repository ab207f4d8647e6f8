"""Treats exception text in agent work as content: a provider's or a tool's error often quotes the conversation."""

import re
from typing import Any

from spanloom.core.bounded import Recent
from spanloom.processors.classify import is_agent_span
from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR, SpanRecord

OLDER_ERROR_KEYS = ("error.message", "error.stack")  # an earlier convention's, and Datadog's
_FRAME = re.compile(r'^(?: *\|)? {2,}File "[^"\n]*", line \d+, in [\w<>.]+$', re.MULTILINE)


def frames_only(stack: str, exception_type: str) -> str:
    """A stack trace without its messages and source lines."""
    return "\n".join(("Traceback (most recent call last):", *_FRAME.findall(stack), exception_type))


class WithholdExceptionText:
    def __init__(self) -> None:
        self._agent_traces: Recent[int, bool] = Recent(10_000)

    def __call__(self, record: SpanRecord) -> None:
        if record.native:
            # Code around a model call quotes the reply when it fails to parse it.
            if (record.parent_id or record.status_code == ERROR) and record.trace_id not in self._agent_traces:
                self._agent_traces.put(record.trace_id, True)
            if not record.events:
                return
        elif record.in_agent_work or is_agent_span(record):
            self._agent_traces.put(record.trace_id, True)
        elif record.trace_id not in self._agent_traces:
            return  # otherwise an exception on this span, a web request's for example, may quote the conversation
        message, record.status_message = record.status_message, ""
        if not record.native:
            message = _take_message(record.attributes) or message
        events = []
        for event in record.events:
            if A.EXCEPTION_MESSAGE in event.attributes or A.EXCEPTION_STACKTRACE in event.attributes:
                event = event._replace(attributes=dict(event.attributes))
                message = _take_message(event.attributes) or message
            events.append(event)
        record.events = tuple(events)
        if message:
            record.content.setdefault(A.EXCEPTION_MESSAGE, str(message))


def _take_message(details: dict[str, Any]) -> Any:
    if stack := details.get(A.EXCEPTION_STACKTRACE):
        details[A.EXCEPTION_STACKTRACE] = frames_only(str(stack), str(details.get(A.EXCEPTION_TYPE, "")))
    older = [details.pop(name, None) for name in OLDER_ERROR_KEYS]
    return details.pop(A.EXCEPTION_MESSAGE, older[0])
