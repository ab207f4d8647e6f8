"""The sink that sends spans over OTLP."""

from collections.abc import Callable, Sequence

from spanloom.backends.destination import Destination
from spanloom.backends.encoding import encode_batches
from spanloom.backends.outbox import Outbox
from spanloom.core.sink import Sink
from spanloom.semconv.record import SpanRecord


class OtlpSink:
    def __init__(
        self,
        destination: Destination,
        translate: Callable[[SpanRecord], SpanRecord] | None = None,
        fallback: Sink | None = None,
    ) -> None:
        self._outbox = Outbox(destination, fallback.accept if fallback else None)
        self._translate = translate
        self._fallback = fallback

    def accept(self, records: Sequence[SpanRecord]) -> None:
        outbox = self._outbox
        spans = map(self._translate, records) if self._translate else records
        for body, batch in encode_batches(spans, outbox.max_bytes, int(outbox.max_items)):
            outbox.put(body, len(batch), batch)

    def flush(self, deadline: float) -> bool:
        delivered = self._outbox.flush(deadline)
        return (not self._fallback or self._fallback.flush(deadline)) and delivered

    def close(self, deadline: float) -> None:
        self._outbox.close(deadline)
        if self._fallback:
            self._fallback.close(deadline)
