"""The sinks that queue spans: for OTLP, and for any other installed exporter."""

from collections.abc import Callable, Sequence

from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from spanloom.backends.destination import Destination
from spanloom.backends.encoding import encode_batches
from spanloom.backends.outbox import Outbox
from spanloom.backends.transport import Delivery, DeliveryReceipt, untraced
from spanloom.core.errors import UserError
from spanloom.core.sink import Sink
from spanloom.processors.engine.sdk_spans import to_readable
from spanloom.semconv.record import SpanRecord


class OtlpSink:
    def __init__(self, destination: Destination, translate: Callable[[SpanRecord], SpanRecord] | None = None) -> None:
        self.outbox = Outbox(destination)
        self._translate = translate
        self._tree: Sink | None = None

    def fall_back_to(self, tree: Sink | None) -> None:
        """Print what the endpoint does not take, and do not retry it. None means that all is printed anyway."""
        self._tree = tree
        self.outbox.fallback = tree.accept if tree else lambda records: None

    def accept(self, records: Sequence[SpanRecord]) -> None:
        outbox = self.outbox
        spans = map(self._translate, records) if self._translate else records
        for body, batch in encode_batches(spans, outbox.destination.max_bytes, int(outbox.max_items)):
            outbox.put(body, len(batch), batch)

    def prepare(self) -> None:
        self.outbox.prepare()

    def flush(self, deadline: float) -> bool:
        delivered = self.outbox.flush(deadline)
        return (not self._tree or self._tree.flush(deadline)) and delivered

    def close(self, deadline: float) -> None:
        self.outbox.close(deadline)
        if self._tree:
            self._tree.close(deadline)


class ExporterSink(OtlpSink):
    """Feeds a SpanExporter from the same queue. A span's encoded size stands for the memory that it holds."""

    def __init__(self, name: str, exporter: SpanExporter) -> None:
        super().__init__(Destination(name, "traces", url=""))
        self._exporter = exporter
        self.outbox.export = self._export

    def _export(self, records: Sequence[SpanRecord]) -> DeliveryReceipt:
        spans = [to_readable(record) for record in records]
        try:
            with untraced():
                failed = self._exporter.export(spans) is SpanExportResult.FAILURE
        except Exception as error:
            return DeliveryReceipt(Delivery.REFUSED, type(error).__name__)
        return DeliveryReceipt(Delivery.REFUSED, "its export failed") if failed else DeliveryReceipt(Delivery.ACCEPTED)

    def close(self, deadline: float) -> None:
        super().close(deadline)
        self._exporter.shutdown()


def load_exporter(name: str) -> SpanExporter:
    from importlib.metadata import entry_points

    for entry in entry_points(group="opentelemetry_traces_exporter"):
        if entry.name.lower() == name:
            try:
                exporter: SpanExporter = entry.load()()
            except Exception as error:
                raise UserError(f"{entry.value} raised {type(error).__name__}") from error
            return exporter
    raise UserError("no such exporter is installed; check OTEL_TRACES_EXPORTER")
