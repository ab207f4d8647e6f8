"""Treats exception text on agent spans as content: a provider's or a tool's error often quotes the conversation."""

import re

from spanloom.core.bounded import Recent
from spanloom.processors.classify import is_agent_span
from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR, Event, SpanRecord

_FRAME = re.compile(r'^(?: *\|)? {2,}File "[^"\n]*", line \d+, in [\w<>.]+$', re.MULTILINE)


def frames_only(stack: str, exception_type: str) -> str:
    """A stack trace without its messages and source lines."""
    return "\n".join(("Traceback (most recent call last):", *_FRAME.findall(stack), exception_type))


class WithholdExceptionText:
    def __init__(self) -> None:
        self._agent_traces: Recent[int, bool] = Recent(10_000)

    def __call__(self, record: SpanRecord) -> None:
        if record.native:
            if record.status_code == ERROR:
                self._agent_traces.put(record.trace_id, True)
            if not record.events:
                return
        elif is_agent_span(record):
            self._agent_traces.put(record.trace_id, True)
        elif record.trace_id not in self._agent_traces:
            return  # otherwise the same exception may have escaped to this span, a web request's for example
        message = record.status_message
        record.status_message = ""
        events = []
        for event in record.events:
            if A.EXCEPTION_MESSAGE in event.attributes or A.EXCEPTION_STACKTRACE in event.attributes:
                details = dict(event.attributes)
                message = details.pop(A.EXCEPTION_MESSAGE, None) or message
                if stack := details.get(A.EXCEPTION_STACKTRACE):
                    details[A.EXCEPTION_STACKTRACE] = frames_only(str(stack), str(details.get(A.EXCEPTION_TYPE, "")))
                event = Event(event.name, event.time_ns, details)
            events.append(event)
        record.events = tuple(events)
        if message:
            record.content.setdefault(A.EXCEPTION_MESSAGE, str(message))
