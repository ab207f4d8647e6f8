"""The gate: every span passes it before any exporter, the application's own included, sees it."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

from opentelemetry.context import Context, get_current
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, SynchronousMultiSpanProcessor, TracerProvider
from opentelemetry.sdk.trace import Span as SdkSpan
from opentelemetry.sdk.trace.sampling import Sampler

from spanloom.core.guard import contained
from spanloom.core.recorder import SPAN_KEY, Sweep, catch_ups, ending, foreign_tools, ids_in
from spanloom.core.sink import Sink, Stage
from spanloom.processors import correlate, pipeline
from spanloom.processors.classify import note_start
from spanloom.processors.classify.kinds import kind_of
from spanloom.processors.engine.light_span import SAMPLED, LightSpan
from spanloom.processors.engine.sdk_spans import from_readable, resource_attributes, to_readable
from spanloom.processors.engine.worker import SPAN_BYTES, Worker, side_by_side
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord

EXIT_SECONDS = 1.3


class _Downstream(SpanProcessor):
    """The processors behind another gate. That gate's own provider shuts them down."""

    def __init__(self, gate: "Gate") -> None:
        self._gate = gate

    def on_start(self, span: SdkSpan, parent_context: Context | None = None) -> None:
        SynchronousMultiSpanProcessor.on_start(self._gate, span, parent_context)

    def on_end(self, span: ReadableSpan) -> None:
        if not self._gate._closed:
            SynchronousMultiSpanProcessor.on_end(self._gate, span)

    def shutdown(self) -> None:
        if not self._gate._closed:  # at SIGTERM and `os._exit`, their provider's own exit hook does not run
            side_by_side([self.force_flush], monotonic() + EXIT_SECONDS)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return SynchronousMultiSpanProcessor.force_flush(self._gate, timeout_millis)


class Gate(SynchronousMultiSpanProcessor):
    """Pass it as a provider's `active_span_processor`, or put it into an existing provider with `Gate.install`."""

    def __init__(self, stages: Sequence[Stage] | None = None, sinks: Sequence[Sink] = ()) -> None:
        SynchronousMultiSpanProcessor.__init__(self)
        self.worker = Worker(self._to_record, pipeline.default_stages() if stages is None else stages, sinks)
        self.after_root: Callable[[], object] | None = None
        """Called when a local root span has ended; a serverless handler flushes there."""
        self.companions: list[Sink] = []
        """Flushed and closed with the sinks: the metrics and logs that are made from them."""
        self.provider: Any = None
        self._upstream: Gate | None = None
        self._watcher: Callable[[SpanProcessor], None] = lambda processor: None
        self._plain_sampler = self._closed = False

    @classmethod
    def install(cls, provider: TracerProvider) -> "Gate":
        """The provider's gate. If it has none, its processors are moved behind a new one."""
        active = provider._active_span_processor
        gate = active if isinstance(active, cls) else getattr(active, "gate", None)
        if gate is None:
            # Tracers that exist hold this very object, so it is rewired, not replaced.
            gate = cls()
            for processor in active._span_processors:
                gate.add_span_processor(processor)
            vars(active).update(_span_processors=(gate,), add_span_processor=gate.add_span_processor, gate=gate)
        gate.provider = provider
        # The SDK's own samplers look at neither a span's name nor its attributes.
        gate._plain_sampler = (
            type(getattr(provider.sampler, "sampler", provider.sampler)).__module__ == Sampler.__module__
        )
        return gate

    def add_span_processor(self, span_processor: SpanProcessor) -> None:
        super().add_span_processor(span_processor)
        self.worker.listener = self._hand_over
        with contained:
            self._watcher(span_processor)

    def watch_processors(self, watcher: Callable[[SpanProcessor], None]) -> None:
        """Show `watcher` each processor behind this gate, now and as they are added."""
        self._watcher = watcher
        for processor in self._span_processors:
            watcher(processor)

    def share_with(self, other: "Gate") -> None:
        """Hand this gate's spans to another provider's processors too, those that it gets later included."""
        if other is not self:
            self.add_span_processor(_Downstream(other))
            other._upstream = self

    @property
    def has_processors(self) -> bool:
        return bool(self._span_processors)

    def _hand_over(self, records: list[SpanRecord]) -> None:
        for record in records:
            if record.flags & SAMPLED:
                with contained:
                    super().on_end(to_readable(record))

    def _to_record(self, span: LightSpan | ReadableSpan) -> SpanRecord:
        if type(span) is LightSpan:
            return span.to_record(resource_attributes(self.provider.resource))
        return from_readable(span)  # type: ignore[arg-type]

    # Spans of other instrumentations

    def on_start(self, span: SdkSpan, parent_context: Context | None = None) -> None:
        with contained:
            context = get_current() if parent_context is None else parent_context
            if ids := ids_in(context):
                span.set_attributes({name: value for name, value in ids.items() if name not in (span.attributes or ())})
            if type(parent := context.get(SPAN_KEY)) is LightSpan:
                parent.is_parent = True
            note_start(span.context.span_id, context.get(SPAN_KEY))
            correlate.read_baggage(span.context.trace_id, context)
        super().on_start(span, parent_context)

    def on_end(self, span: ReadableSpan) -> None:
        with contained:
            ending(span.context.span_id, None if span.status.is_ok else _error_type(span))
        with contained:
            attributes = span.attributes or {}
            if (tool := attributes.get(A.TOOL_NAME) or attributes.get("tool.name")) is not None:
                foreign_tools.append((span.context.trace_id, tool, span.start_time or 0))
            # It may be a copy of a call of ours, which must pass first.
            if A.REQUEST_MODEL in attributes or kind_of(attributes)[0] != "custom":
                for catch_up in catch_ups:
                    catch_up()
            size = sum([len(value) for value in attributes.values() if type(value) is str])
            self.worker.put(span, SPAN_BYTES + size)
            if self.after_root is not None and (span.parent is None or span.parent.is_remote):
                self.after_root()

    # Spans of the driver

    @property
    def can_wait(self) -> bool:
        """Whether nothing looks at a span between its start and the next sweep."""
        return not self._span_processors and self.after_root is None and not self._closed and self._plain_sampler

    def announce(self, span: Any, context: Context) -> None:
        if self._span_processors and span.flags & SAMPLED:
            span.resource = self.provider.resource
            super().on_start(span, context)

    # Both

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        deadline = monotonic() + timeout_millis / 1000
        self._collect_upstream(Sweep.FLUSH)
        delivered = self.worker.flush(timeout_millis / 1000, Sweep.FLUSH, self.companions)
        return super().force_flush(max(int((deadline - monotonic()) * 1000), 1)) and delivered

    def shutdown(self) -> None:
        if not self._closed:
            self._collect_upstream(Sweep.EXIT)
            self._closed = True
            self.worker.flush(EXIT_SECONDS, Sweep.EXIT, self.companions)
            super().shutdown()

    def _collect_upstream(self, level: Sweep) -> None:
        """The application flushes the provider that it built, whose exporters are owed the open tasks."""
        if self._upstream is not None:
            self._upstream.worker.settle(level)


def _error_type(span: ReadableSpan) -> str:
    raised = [(event.attributes or {}).get(A.EXCEPTION_TYPE) for event in span.events]
    return str(next(filter(None, (*reversed(raised), (span.attributes or {}).get(A.ERROR_TYPE))), "_OTHER"))
