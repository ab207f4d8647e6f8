"""Sends results on to the backends in SPANLOOM_EVALUATION_EXPORTER, as spans and events, without explanations."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from spanloom.backends.destination import variable
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.store.model import DEFAULT_TENANT

if TYPE_CHECKING:
    from spanloom.backends.outbox import Outbox
    from spanloom.core.sink import Sink

_FLUSH_SECONDS = 10


def send(spans: Sequence[SpanRecord], owner: str | None) -> None:
    """Queue spans that have been redacted. It does not wait for the network."""
    sinks, outboxes = _backends(variable("SPANLOOM_EVALUATION_EXPORTER"))
    if not sinks:
        return
    tenant = {A.TENANT_ID: owner} if owner not in (None, DEFAULT_TENANT) else {}
    bare = [
        replace(
            span, attributes={key: value for key, value in span.attributes.items() if key not in A.CONTENT} | tenant
        )
        for span in spans
    ]
    for sink in sinks:
        sink.accept(bare)
    if outboxes:
        _send_events(bare, outboxes)


def flush() -> bool:
    sinks, outboxes = _backends(variable("SPANLOOM_EVALUATION_EXPORTER"))
    deadline = time.monotonic() + _FLUSH_SECONDS
    delivered = [sink.flush(deadline) for sink in sinks]
    for outbox in outboxes:  # a backend may take no logs
        outbox.flush(deadline)
    return all(delivered)


@cache
def _backends(setting: str) -> tuple[list["Sink"], list["Outbox"]]:
    from spanloom import backends

    names = [name.strip() for name in setting.lower().split(",") if name.strip() not in ("", "none")]
    return (backends.build_sinks(names), backends.outboxes("logs", names)) if names else ([], [])


def _send_events(spans: list[SpanRecord], outboxes: list["Outbox"]) -> None:
    from opentelemetry.sdk.resources import Resource

    from spanloom.backends.logs import OutboxProcessor
    from spanloom.processors.engine.otel import sdk_logs
    from spanloom.processors.logs.events import Events

    emitters: dict[int, Events] = {}
    for span in spans:
        if id(span.resource) not in emitters:
            provider = sdk_logs.LoggerProvider(Resource(span.resource), shutdown_on_exit=False)
            for outbox in outboxes:
                provider.add_log_record_processor(OutboxProcessor(outbox))
            emitters[id(span.resource)] = Events(provider)
        emitters[id(span.resource)](span)
