"""The SDK's `custom_span`. Its other spans show what the run loop has told already."""

from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from opentelemetry.context import attach

from spanloom.instrumentation import driver, failures
from spanloom.instrumentation.adapters.openai_agents import traces
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.hooks import Hook
from spanloom.semconv.operation import Operation

_wanted: WeakSet[Any] = WeakSet()
_open: WeakKeyDictionary[Any, tuple[Call, object]] = WeakKeyDictionary()


def created(_: Any, span_data: Any, span_id: Any = None, parent: Any = None, disabled: bool = False, **__: Any) -> Hook:
    if span_data.type == "custom" and not disabled:  # the SDK hides its callers' spans behind disabled ones
        span, _error = yield None
        if span is not None:
            _wanted.add(span)


def started(span: Any, mark_as_current: bool = False) -> None:
    if span in _wanted:
        _wanted.discard(span)
        op = Operation(type="custom", name=str(span.span_data.name))
        call = driver.start(op, traces.context_in(traces.current_trace()))
        # The SDK holds a context variable of its own from here to `finish`.
        _open[span] = call, attach(call.context) if mark_as_current else None


def marked(span: Any, error: Any) -> None:
    if found := _open.get(span):
        op = found[0].op
        op.status, op.error_type = "failed", "SpanError"
        failures.keep_message(op, str(error.get("message")))


def left(span: Any, _kind: Any, error: BaseException | None, _frames: Any) -> None:
    if error is not None and (found := _open.get(span)):
        if traces.is_tripwire(error):
            found[0].op.status = "blocked"
        else:
            found[0].fail(error)


def finished(span: Any, *_: Any, **__: Any) -> None:
    if found := _open.pop(span, None):
        call, token = found
        if token is not None:
            driver.restore(token)
        call.op.input = call.keep(span.span_data.data or None)
        call.end()
