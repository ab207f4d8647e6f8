"""The gate: every span passes it before any exporter, the application's own included, sees it."""

import os
import random
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

from opentelemetry import baggage
from opentelemetry.context import Context, get_current
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, SynchronousMultiSpanProcessor, TracerProvider
from opentelemetry.sdk.trace import Span as SdkSpan
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import DEFAULT_ON, Sampler
from opentelemetry.trace import SpanKind

from spanloom import settings
from spanloom.core.frozen import Frozen
from spanloom.core.guard import contained
from spanloom.core.recorder import SPAN_KEY, TRACE_KEY, Ids, Sweep, ending, foreign_tools, ids_in
from spanloom.core.sink import Sink, Stage
from spanloom.processors import correlate, pipeline, snapshots
from spanloom.processors.classify import covered, note_start
from spanloom.processors.conveyor import SPAN_BYTES, Conveyor, side_by_side
from spanloom.processors.live import LiveSpan
from spanloom.processors.readable import from_readable, resource_attributes, to_readable
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation
from spanloom.semconv.record import SpanRecord

EXIT_SECONDS = 1.3
_SAMPLED, _RANDOM_ID = 1, 2
# Not the global generator: an application that seeds that one must get its own numbers, and no repeated ids.
_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


class PrivateIdGenerator(RandomIdGenerator):
    def generate_span_id(self) -> int:
        return _random.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return _random.getrandbits(128) or 1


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
    """Pass it as a provider's `active_span_processor`, or put it into an existing provider with `Gate.install`.

    It is also the driver's recorder: Spanloom's own spans skip the SDK's span objects, but follow the provider's
    sampler, id generator and resource, and reach its processors.
    """

    def __init__(self, stages: Sequence[Stage] | None = None, sinks: Sequence[Sink] = ()) -> None:
        super().__init__()
        self.conveyor = Conveyor(self._to_record, pipeline.default_stages() if stages is None else stages, sinks)
        self.after_root: Callable[[], object] | None = None
        """Called when a local root span has ended; a serverless handler flushes there."""
        self.companions: list[Sink] = []
        """Flushed and closed with the sinks: the metrics and logs that are made from them."""
        self._provider: Any = None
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
        gate._provider = provider
        # The SDK's own samplers look at neither a span's name nor its attributes.
        gate._plain_sampler = (
            type(getattr(provider.sampler, "sampler", provider.sampler)).__module__ == Sampler.__module__
        )
        return gate

    def add_span_processor(self, span_processor: SpanProcessor) -> None:
        super().add_span_processor(span_processor)
        self.conveyor.listener = self._hand_over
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
            if record.flags & _SAMPLED:
                with contained:
                    super().on_end(to_readable(record))

    def _to_record(self, span: LiveSpan | ReadableSpan) -> SpanRecord:
        if type(span) is LiveSpan:
            return span.to_record(resource_attributes(self._provider.resource))
        return from_readable(span)  # type: ignore[arg-type]

    # Spans of other instrumentations

    def on_start(self, span: SdkSpan, parent_context: Context | None = None) -> None:
        with contained:
            context = get_current() if parent_context is None else parent_context
            if ids := ids_in(context):
                span.set_attributes({name: value for name, value in ids.items() if name not in (span.attributes or ())})
            if type(parent := context.get(SPAN_KEY)) is LiveSpan:
                parent.is_parent = True
            note_start(span.context.span_id, context.get(SPAN_KEY))
            self._read_baggage(span.context.trace_id, context)
        super().on_start(span, parent_context)

    def on_end(self, span: ReadableSpan) -> None:
        with contained:
            ending(span.context.span_id, None if span.status.is_ok else _error_type(span))
        with contained:
            attributes = span.attributes or {}
            if (tool := attributes.get(A.TOOL_NAME) or attributes.get("tool.name")) is not None:
                foreign_tools.append((span.context.trace_id, tool, span.start_time or 0))
            size = sum([len(value) for value in attributes.values() if type(value) is str])
            self.conveyor.put(span, SPAN_BYTES + size)
            if self.after_root is not None and (span.parent is None or span.parent.is_remote):
                self.after_root()

    # Spans of the driver

    def open(self, op: Operation, context: Context, ids: Ids, start_ns: int) -> LiveSpan:
        provider = self._provider
        generator = provider.id_generator
        is_ours = type(generator) is PrivateIdGenerator  # then its two calls are saved
        span_id = (is_ours and _random.getrandbits(64)) or generator.generate_span_id()
        parent: Any = context.get(SPAN_KEY)
        if type(parent) is LiveSpan:
            span = LiveSpan(op, ids, parent.trace_id, span_id, parent.flags, start_ns)
            span.parent_id, span.trace_state, parent.is_parent = parent.span_id, parent.trace_state, True
        elif parent is not None and (above := parent.get_span_context()).is_valid:
            span = LiveSpan(op, ids, above.trace_id, span_id, int(above.trace_flags), start_ns)
            span.parent_id, span.remote_parent, span.trace_state = above.span_id, above.is_remote, above.trace_state
            covered.put(above.span_id, op.type)
            note_start(span.span_id, parent)
            self._read_baggage(span.trace_id, context)
        else:
            flags = _SAMPLED | (_RANDOM_ID if is_ours or generator.is_trace_id_random() else 0)
            pinned: Any = context.get(TRACE_KEY)
            trace_id = pinned[0] if pinned else (is_ours and _random.getrandbits(128)) or generator.generate_trace_id()
            span = LiveSpan(op, ids, trace_id, span_id, flags, start_ns)
        if provider.sampler is not DEFAULT_ON:
            self._sample(span, context)
        if ids and span.parent_id and (type(parent) is not LiveSpan or ids is not parent.ids or not parent.parent_id):
            correlate.learn(span.trace_id, ids)
        if self._span_processors:
            self._announce(span, context)
        return span

    def enclose(self, children: Sequence[Any], op: Operation, start_ns: int) -> LiveSpan:
        first: LiveSpan = next((child for child in reversed(children) if child.is_parent), children[-1])
        span = LiveSpan(op, {}, first.trace_id, self._provider.id_generator.generate_span_id(), first.flags, start_ns)
        span.parent_id, span.remote_parent, span.trace_state = first.parent_id, first.remote_parent, first.trace_state
        for child in children:
            child.move_under(span)
        if self._span_processors:
            self._announce(span, get_current())
        return span

    def close(self, span: Any, op: Operation, ids: Ids, end_ns: int) -> None:
        if ids is not span.ids:
            span.ids = ids
            if ids:
                correlate.learn(span.trace_id, ids)
        if op.prompt_version and span.parent_id:
            correlate.learn(span.trace_id, {A.PROMPT_VERSION: op.prompt_version})
        span.end_ns = end_ns
        size = SPAN_BYTES
        if span.has_content:
            for value in vars(op).values():
                if type(value) is Frozen:
                    size += len(value.data)
        self.conveyor.put(span, size)
        if self.after_root is not None and (not span.parent_id or span.remote_parent):
            self.after_root()

    @property
    def can_wait(self) -> bool:
        return not self._span_processors and self.after_root is None and not self._closed and self._plain_sampler

    def expect(self, size: int) -> bool:
        return self.conveyor.expect(SPAN_BYTES + size)

    def wants_content(self, span: Any) -> bool:
        if settings.current().never_needs_content or not span.flags & _SAMPLED:
            return False
        span.has_content = wanted = snapshots.may_need_content(span.trace_id)
        return wanted

    def _sample(self, span: LiveSpan, context: Context) -> None:
        kind = SpanKind.CLIENT if span.op.client else SpanKind.INTERNAL
        result = self._provider.sampler.should_sample(context, span.trace_id, span.name, kind, span.attributes, ())
        span.flags = span.flags & ~_SAMPLED | result.decision.is_sampled()
        if result.trace_state is not None:
            span.trace_state = result.trace_state

    def _announce(self, span: Any, context: Context) -> None:
        if span.flags & _SAMPLED:
            span.resource = self._provider.resource
            super().on_start(span, context)

    def _read_baggage(self, trace_id: int, context: Context) -> None:
        if settings.current().propagate_ids and (entries := baggage.get_all(context)):
            correlate.claim(trace_id, {name: str(entries[name]) for name in A.CORRELATION.values() if name in entries})

    # Both

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        deadline = monotonic() + timeout_millis / 1000
        self._collect_upstream(Sweep.FLUSH)
        delivered = self.conveyor.flush(timeout_millis / 1000, Sweep.FLUSH, self.companions)
        return super().force_flush(max(int((deadline - monotonic()) * 1000), 1)) and delivered

    def shutdown(self) -> None:
        if not self._closed:
            self._collect_upstream(Sweep.EXIT)
            self._closed = True
            self.conveyor.flush(EXIT_SECONDS, Sweep.EXIT, self.companions)
            super().shutdown()

    def _collect_upstream(self, level: Sweep) -> None:
        """The application flushes the provider that it built, whose exporters are owed the open tasks."""
        if self._upstream is not None:
            self._upstream.conveyor.settle(level)


def _error_type(span: ReadableSpan) -> str:
    raised = [(event.attributes or {}).get(A.EXCEPTION_TYPE) for event in span.events]
    return str(next(filter(None, (*reversed(raised), (span.attributes or {}).get(A.ERROR_TYPE))), "_OTHER"))
