"""Spans by hand, and the ids that they carry."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from opentelemetry.context import Context, attach, get_current

from spanloom import settings
from spanloom.api.span import Span, one_of
from spanloom.core.recorder import IDS_KEY, SPAN_KEY, TRACE_KEY, ids_in
from spanloom.instrumentation import driver
from spanloom.runtime import runtime
from spanloom.semconv.types import STATUSES, SpanType, Status


class Tracer:
    def new_trace(self, **ids: object) -> str:
        """Put the spans that this thread or asyncio task starts from now on into one new trace, and return its id.

        `ids` are those of `context`, and hold until the next call.
        """
        if runtime.recorder is None:
            return secrets.token_hex(16)
        trace_id, now = runtime.recorder.new_trace_id(), get_current()
        pinned: Any = now.get(TRACE_KEY)
        around = pinned[1] if pinned else ids_in(now)
        kept = {key: value for key, value in now.items() if key not in (SPAN_KEY, driver.CALL_KEY)}
        attach(Context({**kept, TRACE_KEY: (trace_id, around), IDS_KEY: {**around, **driver.correlation_ids(ids)}}))
        return f"{trace_id:032x}"

    def start_span(
        self,
        name: str,
        span_type: SpanType = "custom",
        input_snapshot: Any = None,
        metadata: Mapping[str, Any] | None = None,
        *,
        parent: Span | None = None,
        plan: bool = False,
    ) -> Span:
        """Start a span under the current one. It becomes current itself only inside `with`."""
        fields = {"operation": "plan", "step_kind": "plan"} if plan else {}
        span = Span(
            name, "agent_step" if plan else span_type, input_snapshot, parent.context if parent else None, **fields
        )
        span.metadata.update(metadata or {})
        return span

    span = start_span
    """`with tracer.span(...) as span:` ends it with the block, as failed if an exception leaves."""

    def end_span(
        self,
        span: Span,
        status: Status | None = None,
        output_snapshot: Any = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        span.status = status or span.status
        if output_snapshot is not None:
            span.output_snapshot = output_snapshot
        span.metadata.update(metadata or {})
        span.end()
        one_of("status", span.status, STATUSES)


_tracer = Tracer()


def get_tracer() -> Tracer:
    return _tracer


@contextmanager
def context(
    *,
    session_id: object = None,
    user_id: object = None,
    workflow_id: object = None,
    tenant_id: object = None,
    prompt_version: object = None,
    agent_version: object = None,
    propagate: bool = False,
) -> Iterator[None]:
    """Give these ids to every span and log record in a block. `propagate` also puts them into outgoing baggage."""
    given = driver.correlation_ids(locals())
    if runtime.recorder is None:
        yield
        return
    ids = {**ids_in(get_current()), **given}
    inside = Context({**get_current(), IDS_KEY: ids})
    with driver.Attached(driver.with_baggage(inside, ids) if propagate or settings.current().propagate_ids else inside):
        yield
