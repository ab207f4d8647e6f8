"""Opens and closes the driver's spans in a gate."""

import random
from collections.abc import Sequence
from typing import Any

from opentelemetry.context import Context, get_current
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import DEFAULT_ON, Decision
from opentelemetry.trace import SpanKind

from spanloom import settings
from spanloom.core.frozen import Frozen
from spanloom.core.guard import contained
from spanloom.core.recorder import SPAN_KEY, TRACE_KEY, Ids
from spanloom.processors import correlate, snapshots
from spanloom.processors.classify import note_start
from spanloom.processors.engine import otel
from spanloom.processors.engine.light_span import SAMPLED, LightSpan
from spanloom.processors.engine.sampling import unwrapped
from spanloom.processors.engine.taking_in import take_in
from spanloom.processors.engine.worker import SPAN_BYTES
from spanloom.processors.gate import Gate
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation

_RANDOM_ID = 2 if otel.HAS_RANDOM_FLAG else 0  # a W3C trace flag
# Not the global generator: an application that seeds that one must get its own numbers, and no repeated ids.
_random = random.Random()
reseed_ids = _random.seed


class PrivateIdGenerator(RandomIdGenerator):
    def generate_span_id(self) -> int:
        return _random.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return _random.getrandbits(128) or 1


class GateRecorder:
    """Our spans skip the SDK's span objects, but follow the provider's sampler, id generator and resource."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self.worker = gate.worker

    def open(self, op: Operation, context: Context, ids: Ids, start_ns: int) -> LightSpan:
        provider = self._gate.provider
        generator = provider.id_generator
        is_ours = type(generator) is PrivateIdGenerator  # then its two calls are saved
        span_id = (is_ours and _random.getrandbits(64)) or generator.generate_span_id()
        parent: Any = context.get(SPAN_KEY)
        if type(parent) is LightSpan:
            span = LightSpan(op, ids, parent.trace_id, span_id, parent.flags, start_ns)
            span.parent_id, span.trace_state, parent.is_parent = parent.span_id, parent.trace_state, True
        elif parent is not None and (above := parent.get_span_context()).is_valid:
            span = LightSpan(op, ids, above.trace_id, span_id, int(above.trace_flags), start_ns)
            span.parent_id, span.remote_parent, span.trace_state = above.span_id, above.is_remote, above.trace_state
            runtime.traces.covered.put(above.span_id, op.type)
            self._gate.origins.note_agent_work(span.trace_id)
            note_start(span.span_id, parent)
            correlate.read_baggage(span.trace_id, context)
        else:
            flags = SAMPLED | (_RANDOM_ID if is_ours or otel.has_random_ids(generator) else 0)
            pinned: Any = context.get(TRACE_KEY)
            trace_id = pinned[0] if pinned else (is_ours and _random.getrandbits(128)) or generator.generate_trace_id()
            span = LightSpan(op, ids, trace_id, span_id, flags, start_ns)
        span.limits = self._gate.span_limits.limits
        if provider.sampler is not DEFAULT_ON:
            self._sample(span, context)
        elif not span.flags & SAMPLED:
            span.recorded = False
        if ids and span.parent_id and (type(parent) is not LightSpan or ids is not parent.ids or not parent.parent_id):
            correlate.learn(span.trace_id, ids)
        if self._gate.processors():
            self._gate.announce(span, context)
        return span

    def new_trace_id(self) -> int:
        return int(self._gate.provider.id_generator.generate_trace_id())

    def enclose(self, children: Sequence[Any], op: Operation, start_ns: int) -> LightSpan:
        first: LightSpan = next((child for child in reversed(children) if child.is_parent), children[-1])
        span = LightSpan(
            op, {}, first.trace_id, self._gate.provider.id_generator.generate_span_id(), first.flags, start_ns
        )
        span.parent_id, span.remote_parent, span.trace_state = first.parent_id, first.remote_parent, first.trace_state
        span.limits, span.recorded = first.limits, first.recorded
        for child in children:
            child.move_under(span)
        if self._gate.processors():
            self._gate.announce(span, get_current())
        return span

    def take_in(self, children: Sequence[Any], task: Any, opening: Sequence[Any]) -> None:
        take_in(children, task, opening, is_unseen=not self._gate.processors())
        self._gate.origins.note_agent_work(task.get_span_context().trace_id)

    def close(self, span: Any, op: Operation, ids: Ids, end_ns: int) -> None:
        if ids is not span.ids:
            span.ids = ids
            if ids:
                correlate.learn(span.trace_id, ids)
        if op.prompt_version and span.parent_id:
            correlate.learn(span.trace_id, {A.PROMPT_VERSION: op.prompt_version})
        span.end_ns = end_ns
        if span.announced:
            span.is_ending = True
            with contained:
                self._gate.on_ending(span)
            span.is_ending = False
        size = SPAN_BYTES + span.added_bytes
        if op.request is not None:
            size += op.request.size
        if op.error_message:
            size += len(op.error_message)
        if span.has_content:
            for value in vars(op).values():
                if type(value) is Frozen:
                    size += len(value.data)
        self.worker.put(span, size)
        if self._gate.after_root is not None and (not span.parent_id or span.remote_parent):
            self._gate.after_root()

    @property
    def can_wait(self) -> bool:
        return self._gate.can_wait

    def expect(self, size: int) -> bool:
        return self.worker.expect(SPAN_BYTES + size)

    def wants_content(self, span: Any, op: Operation) -> bool:
        if settings.current().never_needs_content or not span.flags & SAMPLED:
            return False
        span.has_content = wanted = snapshots.may_need_content(span.trace_id, op)
        return wanted

    def _sample(self, span: LightSpan, context: Context) -> None:
        kind = SpanKind.CLIENT if span.op.client else SpanKind.INTERNAL
        sampler, known = unwrapped(self._gate.provider.sampler), span.attributes
        result = sampler.should_sample(context, span.trace_id, span.name, kind, known, ())
        span.flags = span.flags & ~SAMPLED | result.decision.is_sampled()
        span.recorded = result.decision is not Decision.DROP
        span.set_attributes({name: value for name, value in result.attributes.items() if name not in known})
        if result.trace_state is not None:
            span.trace_state = result.trace_state
