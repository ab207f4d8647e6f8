"""What can be known of another instrumentation's span only as it starts: who made it, and within what work."""

from collections.abc import Mapping
from typing import Any
from weakref import ref

from opentelemetry.context import get_current
from opentelemetry.trace import INVALID_SPAN

from spanloom.core.bounded import Recent
from spanloom.processors.classify import authors
from spanloom.processors.classify import tables as T
from spanloom.processors.classify.kinds import is_ordinary, names_agent_work
from spanloom.runtime import runtime
from spanloom.runtime.traces import RivalCall, RivalSpan
from spanloom.semconv.record import Author, SpanRecord


class Origins:
    def __init__(self) -> None:
        self._authors: Recent[int, Author] = Recent(50_000)  # of spans that have not passed the gate yet
        self._agent_traces: Recent[int, bool] = Recent(10_000)
        self._agent_scopes: Recent[str, bool] = Recent(1000)

    def note(self, span: Any, parent: Any) -> None:
        """Call it on the thread that starts the span. `parent` is the span, if any, in its context."""
        scope, context = _scope_of(span), span.context
        author = self._authors.put(context.span_id, authors.of_caller(scope))
        if T.RIVAL_CLIENTS.get(scope) in runtime.adapters:
            _note_rival(span, parent)
        elif T.RIVAL_SCOPES.get(scope) in runtime.adapters:
            noted = RivalSpan(ref(span), ref(parent or INVALID_SPAN), ref(get_current()))
            runtime.traces.rival_spans.put(context.span_id, noted)
        is_under_ours = hasattr(parent, "op")
        if not is_under_ours and (attributes := getattr(parent, "attributes", None)):  # it may have gained some
            above = self._authors.get(parent.get_span_context().span_id)
            self._read(attributes, _scope_of(parent), above, context.trace_id)
        self._read(span.attributes, scope, author, context.trace_id)
        if (
            is_under_ours
            or context.trace_id in self._agent_traces  # so that a long trace is not forgotten
            or authors.is_ai_library(author, scope)
            or runtime.implied_context() is not None
        ):
            self.note_agent_work(context.trace_id)

    def note_agent_work(self, trace_id: int) -> None:
        self._agent_traces.put(trace_id, True)

    def stamp(self, record: SpanRecord) -> SpanRecord:
        record.author = self._authors.pop(record.span_id, None)
        self._read(record.attributes, record.scope.name, record.author, record.trace_id)
        record.in_agent_work = record.trace_id in self._agent_traces
        record.in_agent_scope = record.scope.name in self._agent_scopes
        return record

    def _read(self, attributes: Mapping[str, Any], scope: str, author: Author | None, trace_id: int) -> None:
        # An AI library's span says nothing of its scope, which the application may have lent it.
        if author != "ai library" and names_agent_work(attributes):
            self.note_agent_work(trace_id)
            if not is_ordinary(attributes):  # a cloud's client makes model calls among all its other requests
                self._agent_scopes.put(scope, True)


def _note_rival(span: Any, parent: Any) -> None:
    span_ids, outer = (span.context.span_id,), runtime.traces.rival_call.get()
    if outer is not None and outer.is_around(parent) and _scope_of(outer.span()) != _scope_of(span):
        runtime.traces.rival_call.set(RivalCall(ref(span), span_ids + outer.span_ids, outer.parent))
    else:
        runtime.traces.rival_call.set(RivalCall(ref(span), span_ids, parent))


def _scope_of(span: Any) -> str:
    return getattr(getattr(span, "instrumentation_scope", None), "name", "")
