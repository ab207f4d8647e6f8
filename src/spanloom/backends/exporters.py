"""Our backends as SpanExporters, for another distro's configurator or a TracerProvider built by hand."""

import time
from collections.abc import Sequence
from typing import ClassVar

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from spanloom.backends import build_sinks
from spanloom.backends.sinks import OtlpSink
from spanloom.processors.engine.sdk_spans import from_readable

_PATIENCE = 0.9  # the last export and the shutdown together stay within two seconds


class _BackendExporter(SpanExporter):
    backend: ClassVar[str]

    def __init__(self) -> None:
        (self._sink,) = build_sinks([self.backend])

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._sink.accept([from_readable(span) for span in spans])
        if isinstance(self._sink, OtlpSink):  # a processor's flush ends here; a tree waits for the rest of its task
            self._sink.flush(time.monotonic() + _PATIENCE)
        return SpanExportResult.SUCCESS

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self._sink.flush(time.monotonic() + timeout_millis / 1000)

    def shutdown(self) -> None:
        self._sink.close(time.monotonic() + _PATIENCE)


class TreeExporter(_BackendExporter):
    backend = "tree"


class LangfuseExporter(_BackendExporter):
    backend = "langfuse"


class LangSmithExporter(_BackendExporter):
    backend = "langsmith"


class DatadogExporter(_BackendExporter):
    backend = "datadog"


class PhoenixExporter(_BackendExporter):
    backend = "phoenix"
