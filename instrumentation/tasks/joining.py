"""Decides which task a model call belongs to."""

from __future__ import annotations

from collections.abc import Hashable

from opentelemetry.context import Context
from opentelemetry.trace import Span

from spanloom.core.recorder import Ids, ids_in
from spanloom.instrumentation.messages import Prompt
from spanloom.instrumentation.tasks.adoption import adopt
from spanloom.instrumentation.tasks.context import CALL_KEY, with_found
from spanloom.instrumentation.tasks.history import Turn, last_turn, text_key
from spanloom.instrumentation.tasks.loop import Loop, registry
from spanloom.instrumentation.tasks.ownership import (
    ambient_in,
    conflict,
    may_infer,
    own_loop,
    person,
    same_person,
)
from spanloom.instrumentation.tasks.parenting import tool_in_progress
from spanloom.instrumentation.tasks.predecessors import find, predecessor
from spanloom.instrumentation.tasks.task import Call, begin, call_in
from spanloom.runtime import runtime
from spanloom.semconv.operation import Operation


def join(op: Operation, prompt: Prompt, context: Context, ids: Ids | None, at_ns: int) -> tuple[Loop | None, Context]:
    """The loop that a model call continues or begins, and the context to start it in. None inside a real task."""
    ambient = ambient_in(context)
    if not may_infer(ambient, context):
        return None, context
    known = with_found(ids_in(context), ids) if ids else ids_in(context)
    turn, form = last_turn(prompt), (op.stream, bool(prompt.tools), op.output_type)
    with registry.lock:
        loop, answered = _sent_again(turn, prompt, form, known), turn
        if loop is None:
            loop, answered = predecessor(turn, prompt, known)
        # Until the model has seen its tools' results, a user's message is the application's: a reminder, or an image.
        if loop is not None and loop.root is not None and _same_trace(loop, ambient):
            continues = answered is turn or (loop.expects_tools and bool(answered.results))
        else:
            continues = False
        if loop is not None and continues:
            loop.resume(answered, prompt, at_ns)
            context = loop.context_for(ambient, context)
        elif loop is None and (tool := tool_in_progress(None, context, known)) is not None:
            return None, tool.context
        else:
            last, loop = loop, Loop(ambient, known)
            if last is None and (own := own_loop(known, with_task=True)) is not None:
                own.strays = -1  # its own thread goes on with a history that does not show it
            _follow(loop, turn, last, answered, prompt, at_ns)
            context = _start_task(loop, turn, prompt, context, at_ns)
        loop.busy = loop.root is not None  # before the lock is let go, or a sweep would end the task
        loop.request, loop.form, loop.forced = (turn.digest, turn.reply, prompt.previous), form, prompt.forced
        loop.conversation = None if op.previous_response_id else prompt.previous
        if turn.start >= 0 and turn.digest != loop.digest:
            loop.digest, loop.user_key = turn.digest, text_key(turn.text)
    if registry.latest.get() is not loop:
        registry.latest.set(loop)
        loop.callers = {}  # other code may have taken it up
    return loop, context


def reserve(context: Context) -> Loop | None:
    """A place for a call that can join no task, to be filled by `join_late`. None if it must be looked at now."""
    last = registry.latest.get()
    if last is not None and (last.retrievals or own_loop({}, with_task=True) is not None):
        return None
    if context and (ambient := ambient_in(context)) is not None and registry.under(ambient.get_span_context().span_id):
        return None
    if CALL_KEY in context or runtime.recorder is None or not runtime.recorder.can_wait:
        return None
    place = Loop(None, {})
    place.after = last
    registry.latest.set(place)
    return place


def join_late(place: Loop, call: Call, prompt: Prompt | None) -> Loop | None:
    """Link a call that stands alone to the turn before it, as if in its own thread and time."""
    last, place.after = place.after, None
    ambient = ambient_in(call.parent_context)
    if prompt is None or not may_infer(ambient, call.parent_context):
        place.before = last and (last.before or last)
        return None
    turn = last_turn(prompt)
    loop = place.before = Loop(ambient, call.ids)
    loop.conversation = None if call.op.previous_response_id else prompt.previous
    loop.take_turn(turn)
    if turn.start > 1 or prompt.previous:
        earlier = last_turn(prompt, turn.start)
        with registry.lock:
            before = find(earlier, prompt, loop.ids, last and (last.before or last))
            _follow(loop, turn, before, earlier, prompt, call.start_ns)
    loop.began(call)
    return loop


def _sent_again(turn: Turn, prompt: Prompt, form: Hashable, ids: Ids) -> Loop | None:
    """The same history again is a retry, or a final answer in another form. Otherwise it is another run."""
    request, own = (turn.digest, turn.reply, prompt.previous), own_loop(ids, with_task=True)
    if own is not None and not own.busy and own.request == request and person(own.ids) == person(ids):
        return own if own.failed or (own.form != form and not own.expects_tools) else None
    # A queue may give the retry to another worker.
    failed = [loop for loop in registry.by_reply.get(request, ()) if loop.root and not conflict(loop.ids, ids)]
    return next((loop for loop in failed if same_person(loop.ids, ids)), None) if failed else None


def _same_trace(loop: Loop, ambient: Span | None) -> bool:
    if ambient is None or loop.span is None:
        return loop.ambient is None
    return ambient.get_span_context().trace_id == loop.span.get_span_context().trace_id


def _follow(loop: Loop, turn: Turn, last: Loop | None, answered: Turn, prompt: Prompt, at_ns: int) -> None:
    loop.take_turn(turn)
    if last is not None:
        last.resume(answered, prompt, at_ns)
        last.close()
        loop.previous, loop.session = last.span, last.session
    elif answered.reply is not None or answered.results:
        registry.strays += 1


def _start_task(loop: Loop, turn: Turn, prompt: Prompt, context: Context, at_ns: int) -> Context:
    op = loop.task_operation()
    loop.own(adopt(op, context, loop.ids, (prompt.messages, prompt.system), turn.text))
    if loop.root is None and (turn.results or prompt.tools):
        assert runtime.recorder is not None
        loop.own(begin(runtime.recorder, op, context, loop.ids, call_in(context), at_ns))
    if loop.root is None:
        loop.outer = own_loop(loop.ids, with_task=True)
        return context
    return loop.root.context
