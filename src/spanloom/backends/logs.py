"""Log records over OTLP, through a backend's outbox, which batches them and is bounded in bytes."""

import time
from typing import Any

from opentelemetry.sdk.resources import Resource

from spanloom.backends.outbox import Outbox
from spanloom.core.guard import contained
from spanloom.processors.engine.otel import log_encoder, sdk_logs


class OutboxProcessor(sdk_logs.LogRecordProcessor):
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._encode = log_encoder().encode_logs

    def on_emit(self, log_record: sdk_logs.ReadWriteLogRecord) -> None:
        with contained:
            resource = log_record.resource or Resource.get_empty()
            readable = sdk_logs.ReadableLogRecord(log_record.log_record, resource, log_record.instrumentation_scope)
            self._outbox.put(self._encode([readable]).SerializeToString(), 1)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self._outbox.flush(time.monotonic() + timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000, **kwargs: Any) -> None:
        """The outbox stays open: it is closed at exit, after the last spans' events were sent."""
