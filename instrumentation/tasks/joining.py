"""Decides which task a model call belongs to.

A request continues a task if its history ends in the reply that the task last got. Tool call ids repeat across
runs, so the match also covers the conversation so far and the ids, and an ambiguous request starts a task of its own.
"""

from __future__ import annotations

from collections.abc import Hashable

from opentelemetry.context import Context
from opentelemetry.trace import Span

from spanloom.core.recorder import Ids, ids_in
from spanloom.instrumentation.messages import Prompt
from spanloom.instrumentation.tasks.adoption import adopt
from spanloom.instrumentation.tasks.context import CALL_KEY, with_found
from spanloom.instrumentation.tasks.history import Turn, call_mark, last_turn, text_key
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
from spanloom.instrumentation.tasks.task import Call, begin, call_in
from spanloom.runtime import runtime
from spanloom.semconv.operation import Operation

_RANDOM_ID = 16  # characters; servers that count their tool calls give shorter ids
_TELLING_TURN = 40  # characters; "yes" and "Done." occur in many conversations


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
            loop, answered = _predecessor(turn, prompt, known)
        # Before the model has answered its tools, a user's message that holds media is the application's:
        # OpenAI has no other way to return a tool's image.
        if loop is not None and loop.root is not None and _same_trace(loop, ambient):
            continues = answered is turn or (loop.expects_tools and bool(answered.results) and _has_media(turn, prompt))
        else:
            continues = False
        if loop is not None and continues:
            loop.resume(answered, prompt, at_ns)
            context = loop.context_for(ambient, context)
        elif loop is None and (tool := tool_in_progress(None, context, known)) is not None:
            return None, tool.context
        else:
            last, loop = loop, Loop(ambient, known)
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
            before = _find(earlier, prompt, loop.ids, last and (last.before or last))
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


def _predecessor(turn: Turn, prompt: Prompt, ids: Ids) -> tuple[Loop | None, Turn]:
    """The loop that got the last reply in a history, and the turn in which that reply stands."""
    if turn.reply is None and turn.start >= 0:
        if turn.start <= 1 and not prompt.previous:
            return None, turn
        turn = last_turn(prompt, turn.start)
    loop = _find(turn, prompt, ids, own_loop(ids, with_task=True) or own_loop(ids))
    if loop is None and runtime.postponed:
        runtime.catch_up()  # that reply may not have been read yet
        loop = _find(turn, prompt, ids, own_loop(ids))
    return loop, turn


def _find(turn: Turn, prompt: Prompt, ids: Ids, own: Loop | None) -> Loop | None:
    """The loop that got the last reply of this turn, if exactly one can be told."""
    if turn.reply is None:
        keys: tuple[Hashable, ...] = (prompt.previous,)
    else:
        user_key = text_key(turn.text) if turn.start >= 0 or own is None else own.user_key
        keys = (turn.digest, turn.reply), ("loose", user_key, turn.reply)
    for loose, key in enumerate(keys):
        twins = [loop for loop in registry.by_reply.get(key, ()) if not conflict(loop.ids, ids)]
        if own is not None and own not in twins and key in own.keys and not conflict(own.ids, ids):
            twins.append(own)
        if loose:
            twins = [loop for loop in twins if _got_reply(loop, turn, ids, is_own=loop is own and len(twins) == 1)]
        if twins:
            return twins[0] if len(twins) == 1 else _tell_apart(twins, turn, ids, None if loose else own)
    return _find_by_arguments(turn, ids, own)


def _find_by_arguments(turn: Turn, ids: Ids, own: Loop | None) -> Loop | None:
    """Clients give an id of their own to a tool call that came without one, and some drop the one that it came with."""
    if turn.said is None or not turn.said.calls:
        return None
    call_id, name, arguments = turn.said.calls[-1]
    mark = call_mark(name, arguments)
    asking = {*registry.by_reply.get(mark, ()), *([own] if own is not None and mark in own.keys else ())}
    twins = [
        loop
        for loop in asking
        if loop.digest == turn.digest and loop.gave_ids != bool(call_id) and not conflict(loop.ids, ids)
    ]
    return twins[0] if len(twins) == 1 else _tell_apart(twins, turn, ids, own)


def _got_reply(loop: Loop, turn: Turn, ids: Ids, is_own: bool = False) -> bool:
    """Whether a turn's last reply is evidence enough by itself, where the history before it differs."""
    if turn.said is None:
        return False
    if turn.said.calls:
        call_id, name, arguments = turn.said.calls[-1]
        return len(call_id) >= _RANDOM_ID or call_mark(name, arguments) in loop.asked
    return is_own and (same_person(loop.ids, ids) or len(turn.text) + len(turn.said.text) >= _TELLING_TURN)


def _tell_apart(twins: list[Loop], turn: Turn, ids: Ids, own: Loop | None) -> Loop | None:
    twins = [loop for loop in twins if person(loop.ids) == person(ids)] or twins
    twins = [loop for loop in twins if _got_reply(loop, turn, ids)] or twins
    if own in twins and all(loop.ids == twins[0].ids for loop in twins):
        return own  # of conversations that are the same in every word and id
    if len(twins) > 1:
        twins = [loop for loop in twins if loop.user_identity == id(turn.text)]
    return twins[0] if len(twins) == 1 else None


def _has_media(turn: Turn, prompt: Prompt) -> bool:
    return any(part["type"] != "text" for part in prompt.dialect.parts(prompt.messages[turn.start]))


def _same_trace(loop: Loop, ambient: Span | None) -> bool:
    if ambient is None or loop.span is None:
        return loop.ambient is None
    return ambient.get_span_context().trace_id == loop.span.get_span_context().trace_id


def _follow(loop: Loop, turn: Turn, last: Loop | None, answered: Turn, prompt: Prompt, at_ns: int) -> None:
    loop.take_turn(turn)
    if last is not None:
        last.resume(answered, prompt, at_ns)
        last.close()
        loop.previous = last.span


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
