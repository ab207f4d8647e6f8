"""The gate: every span passes it before any exporter, the application's own included, sees it."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, NamedTuple

from opentelemetry.context import Context, get_current
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, SynchronousMultiSpanProcessor, TracerProvider
from opentelemetry.sdk.trace import Span as SdkSpan
from opentelemetry.sdk.trace.sampling import Sampler

from spanloom.core.guard import contained
from spanloom.core.recorder import SPAN_KEY, Sweep, ids_in
from spanloom.core.sink import Sink, Stage
from spanloom.processors import correlate, pipeline, redaction
from spanloom.processors.classify import note_start
from spanloom.processors.classify.kinds import kind_of
from spanloom.processors.classify.origins import Origins
from spanloom.processors.engine import otel
from spanloom.processors.engine.light_span import LightSpan
from spanloom.processors.engine.sampling import DROPPED, unwrapped
from spanloom.processors.engine.sdk_spans import from_readable, to_readable, weigh_span
from spanloom.processors.engine.span_limits import ApplySpanLimits
from spanloom.processors.engine.worker import SPAN_BYTES, Worker
from spanloom.processors.limits import drop_content
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord

EXIT_SECONDS = 1.3


class Gate(otel.CallsOnEnding, SynchronousMultiSpanProcessor):
    """Pass it as a provider's `active_span_processor`, or put it into an existing provider with `Gate.install`."""

    def __init__(self, stages: Sequence[Stage] | None = None, sinks: Sequence[Sink] = ()) -> None:
        SynchronousMultiSpanProcessor.__init__(self)
        self.origins = Origins()
        self.span_limits = ApplySpanLimits()
        stages = pipeline.default_stages() if stages is None else stages
        self.worker = Worker(self._to_record, [*stages, drop_content, self.span_limits], sinks)
        self.worker.listener = self._hand_over
        self.after_root: Callable[[], object] | None = None
        """Called when a local root span has ended; a serverless handler flushes there."""
        self.companions: list[Any] = []
        """Flushed and closed with the sinks: the metrics and logs that are made from them."""
        self.provider: Any = None
        self.is_shut_down = False
        self._behind = otel.Processors(self, SynchronousMultiSpanProcessor)
        self.processors = self.worker.is_urgent = self._behind.listed
        """Returns the application's processors."""
        self._watcher: Callable[[SpanProcessor], None] = lambda processor: None
        self._plain_sampler = False

    @classmethod
    def install(cls, provider: TracerProvider) -> "Gate":
        """The provider's gate. If it has none, a new one is put in front of its processors."""
        holder = otel.Processors.of(provider).holder
        gate: Gate = getattr(holder, "gate", None) or (holder if isinstance(holder, cls) else cls())
        if gate.provider is None:
            gate.serve(provider)
        return gate

    def serve(self, provider: TracerProvider) -> None:
        """Be this provider's gate from now on, in place of any that it was given. Earlier processors come along."""
        behind, earlier = otel.Processors.of(provider), self.processors()
        if (replaced := getattr(behind.holder, "gate", None)) is not None:
            replaced.worker.flush(0, Sweep.EXIT, ())
        self.span_limits.limits = replaced.span_limits.limits if replaced else otel.take_limits(provider)
        self.provider = provider
        # The SDK's own samplers look at neither a span's name nor its attributes.
        self._plain_sampler = type(unwrapped(provider.sampler)).__module__ == Sampler.__module__
        if behind.holder is not self:
            for processor in earlier:
                behind.add(processor)
            self._behind = behind
            self.processors = self.worker.is_urgent = behind.listed
            behind.put_behind(self)
            self.watch_processors(self._watcher)

    def add_stages(self, stages: Sequence[Stage]) -> None:
        """They see each span as it will leave, but for the provider's span limits."""
        self.worker.stages[-1:-1] = stages

    def add_span_processor(self, span_processor: SpanProcessor) -> None:
        self._behind.add(span_processor)
        with contained:
            self._watcher(span_processor)

    def watch_processors(self, watcher: Callable[[SpanProcessor], None]) -> None:
        """Show `watcher` each processor behind this gate, now and as they are added."""
        self._watcher = watcher
        for processor in self.processors():
            watcher(processor)

    def _hand_over(self, records: list[SpanRecord]) -> None:
        for record in records:
            if record.recorded:
                with contained:
                    self._behind.on_end(to_readable(record))

    def _to_record(self, span: LightSpan | ReadableSpan) -> SpanRecord:
        if type(span) is LightSpan:
            return span.hand_in(self.provider.resource)
        return self.origins.stamp(from_readable(span))

    # Spans of other instrumentations

    def on_start(self, span: SdkSpan, parent_context: Context | None = None) -> None:
        with contained:
            context = get_current() if parent_context is None else parent_context
            if ids := ids_in(context):
                otel.attach_note(span, ids)  # as attributes, they would use up the span's limit before its own did
            if type(parent := context.get(SPAN_KEY)) is LightSpan:
                parent.is_parent = True
            self.origins.note(span, parent)
            note_start(span.context.span_id, context.get(SPAN_KEY))
            correlate.read_baggage(span.context.trace_id, context)
            redaction.prepare()
        if self.processors() and DROPPED not in (span.attributes or ()):
            self._behind.on_start(span, parent_context)

    def on_end(self, span: ReadableSpan) -> None:
        with contained:
            runtime.tasks.span_ending(span.context.span_id, None if span.status.is_ok else _error_type(span))
        with contained:
            attributes = span.attributes or {}
            if (tool := attributes.get(A.TOOL_NAME) or attributes.get("tool.name")) is not None:
                runtime.foreign_tools.append((span.context.trace_id, tool, span.start_time or 0))
            # It may be a copy of a call of ours, which must pass first.
            if A.REQUEST_MODEL in attributes or kind_of(attributes)[0] != "custom":
                runtime.catch_up()
            self.worker.put(span, SPAN_BYTES + weigh_span(span))
            if self.after_root is not None and (span.parent is None or span.parent.is_remote):
                self.after_root()

    # Spans of the driver

    @property
    def can_wait(self) -> bool:
        """Whether nothing looks at a span between its start and the next sweep."""
        return not self.processors() and self.after_root is None and not self.worker.closed and self._plain_sampler

    def announce(self, span: LightSpan, context: Context) -> None:
        """Show the application's processors a span that has started."""
        if span.recorded:
            span.source, span.announced = self.provider.resource, True
            self._behind.on_start(span, context)

    # Both

    def on_ending(self, span: Any) -> None:
        if type(span) is LightSpan or (self.processors() and DROPPED not in span.attributes):
            self._behind.on_ending(span)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        deadline = monotonic() + timeout_millis / 1000
        flushed = True
        if self.processors():  # first, so that a backend of ours that hangs takes none of their time
            self.worker.settle(Sweep.FLUSH)
            flushed = self._behind.force_flush(timeout_millis)
        return self.worker.flush(max(deadline - monotonic(), 0), Sweep.FLUSH, self.companions) and flushed

    def close(self) -> None:
        """The process is ending. The application's processors are only flushed: their provider shuts them down."""
        theirs = [_Flushed(self._behind)] if self.processors() and not self.is_shut_down else []
        self.worker.flush(EXIT_SECONDS, Sweep.EXIT, [*self.companions, *theirs])

    def shutdown(self) -> None:
        """Ends the export of spans. Metrics and logs go on, as they would without us."""
        self.is_shut_down = True
        self.worker.flush(EXIT_SECONDS, Sweep.EXIT, ())
        self._behind.shutdown()


class _Flushed(NamedTuple):
    processors: otel.Processors

    def close(self, deadline: float) -> None:
        self.processors.force_flush(max(int((deadline - monotonic()) * 1000), 1))


def _error_type(span: ReadableSpan) -> str:
    raised = [(event.attributes or {}).get(A.EXCEPTION_TYPE) for event in span.events]
    return str(next(filter(None, (*reversed(raised), (span.attributes or {}).get(A.ERROR_TYPE))), "_OTHER"))
