"""Turns a hand-written tool loop into one trace for each user turn.

A request continues a task if its history ends in the reply that the task last got. Tool call ids repeat across
runs, so the match also covers the conversation so far and the ids, and an ambiguous request starts a task of its own.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable
from contextvars import ContextVar
from time import time_ns
from typing import TYPE_CHECKING, Any

from opentelemetry.context import Context, get_current
from opentelemetry.trace import Span

from spanloom import settings
from spanloom.core.frozen import dumps
from spanloom.core.keys import query_fingerprint
from spanloom.core.recorder import SPAN_KEY, Ids, ids_in, implied_contexts
from spanloom.instrumentation import driver, tools
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.loops.history import Turn, last_turn, text_key
from spanloom.instrumentation.loops.loop import Loop, registry
from spanloom.instrumentation.messages import Prompt
from spanloom.instrumentation.run import Request
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation

if TYPE_CHECKING:
    from spanloom.instrumentation.retrieval import Retrieval

__all__ = ["Loop", "join", "join_late", "latest", "offer", "registry", "reserve", "task_context"]

latest: ContextVar[Loop | None] = ContextVar("spanloom_loop", default=None)
"""The loop that this thread or asyncio task last worked for."""
_MARKS_OF_A_FRAMEWORK = (A.OPERATION, "openinference.span.kind", "traceloop.span.kind")
_MAX_EARLY_RETRIEVALS = 8


def join(
    op: Operation, prompt: Prompt, context: Context, ids: Ids | None, late: bool = False
) -> tuple[Loop | None, Context]:
    """The loop that a model call continues or begins, and the context to start it in. None inside a real task."""
    ambient = _ambient(context)
    if not settings.current().infer_tasks or (ambient is not None and _in_framework(ambient, context)):
        return None, context
    known = {**ids_in(context), **ids} if ids else ids_in(context)
    turn = last_turn(prompt)
    if not late and registry.postponed and (turn.start > 1 or turn.reply is not None or prompt.previous):
        registry.catch_up()  # the reply that this request follows may not have been read yet
    form = op.stream, bool(prompt.tools), op.output_type
    with registry.lock:
        loop = None if late else _continued(turn, prompt, form, known)
        if loop is not None and loop.task is not None and _same_trace(loop, ambient):
            loop.resume(turn, time_ns())
            context = loop.context_for(ambient, context)
        elif loop is None and not late and (tool := _tool_in_progress(None, ambient)) is not None:
            return None, tool.context
        else:
            loop, context = _begin(turn, prompt, loop, Loop(ambient, known), context)
        loop.request, loop.form = (turn.digest, turn.reply, prompt.previous), form
        loop.forced, loop.conversation = prompt.forced, None if op.previous_response_id else prompt.previous
        if turn.start >= 0:
            loop.digest = turn.digest
    latest.set(loop)
    return loop, context


def reserve(context: Context) -> Loop | None:
    """A place for a call that can join no task, to be filled by `join_late`. None if it must be looked at now."""
    last = latest.get()
    if last is not None and (last.retrievals or (last.before or last).task is not None):
        return None
    if driver.CALL_KEY in context or driver.recorder is None or not driver.recorder.can_wait:
        return None
    place = Loop(None, {})
    place.after = last
    latest.set(place)
    return place


def join_late(place: Loop, call: Call, prompt: Prompt) -> Loop | None:
    """`join`, as if in the thread and at the time of the call."""
    token, place.after = latest.set(place.after), None
    try:
        place.before, _ = join(call.op, prompt, call.parent_context, call.ids, late=True)
    finally:
        latest.reset(token)
    if place.before is not None:
        place.before.began(call)
    return place.before


def offer(retrieval: Retrieval) -> bool:
    """Hold a retrieval that has no task for a moment: the next model call may turn out to use it."""
    context = retrieval.call.parent_context
    ambient = _ambient(context)
    if not settings.current().infer_tasks or (ambient is not None and _in_framework(ambient, context)):
        return False
    with registry.lock:
        loop = latest.get()
        if loop is None or not 0 < len(loop.retrievals) < _MAX_EARLY_RETRIEVALS or loop.ambient is not ambient:
            earlier, loop = loop, Loop(ambient, retrieval.call.ids)
            loop.before = earlier.before or earlier if earlier else None
            latest.set(loop)
        loop.retrievals += (retrieval,)
        loop.wait(len(loop.retrievals) * 2**16)
    return True


def _begin(turn: Turn, prompt: Prompt, last: Loop | None, loop: Loop, context: Context) -> tuple[Loop, Context]:
    loop.take_turn(turn)
    finished = turn
    if last is None and turn.reply is None and (turn.start > 1 or prompt.previous):
        finished = last_turn(prompt, max(turn.start, 0))
        last = _find(finished, prompt, loop.ids)
    if last is not None:
        last.resume(finished, time_ns())
        last.close()
        loop.previous = last.span
    used = _early_retrievals(turn, prompt, loop)
    if used:
        trace_id = used[-1].call.span.get_span_context().trace_id
        siblings = [each.call for each in used if each.call.span.get_span_context().trace_id == trace_id]
        loop.own(driver.enclose(siblings, loop.task_operation()))
    if loop.task is None and (used or turn.results or (prompt.tools and not prompt.forced)):
        loop.own(driver.start(loop.task_operation(), context, ids=loop.ids))
    if loop.task is None:
        return loop, context
    assert loop.task.run is not None
    loop.task.ids = {**loop.ids, **loop.task.ids}
    for retrieval in used:
        loop.task.run.hold(retrieval)
    return loop, loop.task.context


def _early_retrievals(turn: Turn, prompt: Prompt, loop: Loop) -> list[Retrieval]:
    """The retrievals just before this call whose query or documents are in its prompt."""
    holder = latest.get()
    if holder is None or not holder.retrievals or holder.ambient is not loop.ambient:
        return []
    if _conflict(holder.ids, loop.ids):
        return []
    text = dumps((prompt.messages, prompt.system))
    used = [
        each
        for each in holder.retrievals
        if each.end_ns and not each.call.ended and (each.look_in(text) or (each.query and each.query in turn.text))
    ]
    holder.retrievals = tuple(each for each in holder.retrievals if each not in used)
    for unrelated in holder.retrievals:
        unrelated.forget_prompts()
    holder.close()
    return used


def _continued(turn: Turn, prompt: Prompt, form: Hashable, ids: Ids) -> Loop | None:
    own = _own_loop()
    if own is not None and own.task is not None and own.request == (turn.digest, turn.reply, prompt.previous):
        # The same history again is a retry or a final answer in another form; otherwise it is another run.
        again = own.failed or (own.form != form and not own.expects_tools)
        if again and not own.busy and not _conflict(own.ids, ids):
            return own
    if turn.reply is None and not (prompt.previous and turn.start < 0):
        return None
    return _find(turn, prompt, ids)


def _find(turn: Turn, prompt: Prompt, ids: Ids) -> Loop | None:
    """The loop that got the last reply of this turn, if exactly one can be told."""
    key = prompt.previous if turn.reply is None else (turn.digest, turn.reply)
    own = _own_loop()
    if own is not None and _conflict(own.ids, ids):
        own = None
    if own is not None and key in own.keys:
        return own
    twins = [loop for loop in registry.by_reply.get(key, ()) if not _conflict(loop.ids, ids)]
    if len(twins) > 1:
        twins = [loop for loop in twins if loop.user_identity == id(turn.text)]
    elif not twins and own is not None and own.loose_key is not None:
        # The application trims its history or rewrites the system prompt as it goes.
        user_key = text_key(turn.text) if turn.start >= 0 else own.user_key
        return own if own.loose_key == (user_key, turn.reply) else None
    return twins[0] if len(twins) == 1 else None


def _own_loop() -> Loop | None:
    loop = latest.get()
    return loop and (loop.before or loop)


def _conflict(ours: Ids, theirs: Ids) -> bool:
    return ours is not theirs and any(
        name in A.IDENTITIES and ours.get(name, id_) != id_ for name, id_ in theirs.items()
    )


def _ambient(context: Context) -> Span | None:
    span: Any = context.get(SPAN_KEY)
    return span if span is not None and span.get_span_context().is_valid else None


def _same_trace(loop: Loop, ambient: Span | None) -> bool:
    if ambient is None or loop.span is None:
        return loop.ambient is None
    return ambient.get_span_context().trace_id == loop.span.get_span_context().trace_id


def _in_framework(ambient: Span, context: Context) -> bool:
    """Whether a real agent span, ours or another instrumentation's, already shows the task."""
    call = driver.call_in(context)
    if call is not None and call.run is not None and call.run.open:
        return True
    if call is not None and call.span is ambient:
        return False
    attributes = getattr(ambient, "attributes", None) or {}
    return any(mark in attributes for mark in _MARKS_OF_A_FRAMEWORK)


def _waiting(ambient: Span | None) -> Loop | None:
    loop = _own_loop()
    return loop if loop is not None and loop.step is not None and loop.ambient is ambient else None


def _tool_in_progress(op: Operation | None, ambient: Span | None) -> Call | None:
    """The inferred span of the requested tool that the running code is carrying out, if there is evidence of one."""
    loop = _waiting(ambient)
    if loop is None or loop.step is None or loop.step.run is None:
        return None
    request = _request_on_stack(list(loop.step.run.requests))
    if request is None and op is not None and op.type == "rag_query":
        request = next((each for each in loop.step.run.requests if _asks_for(each, op)), None)
    if request is None:
        return None
    loop.last_ns = time_ns()
    return tools.inferred_call(request)


def _request_on_stack(requests: list[Request]) -> Request | None:
    """The request for the tool whose function is running, told from parallel ones by its arguments."""
    names = {request.name for request in requests}
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_name not in names:
        frame = frame.f_back
    if frame is None:
        return None
    named = [request for request in requests if request.name == frame.f_code.co_name]
    if len(named) == 1:
        return named[0]
    given = frame.f_locals

    def matches(request: Request) -> int:
        arguments = request.arguments if isinstance(request.arguments, dict) else {}
        return sum(
            type(given.get(name)) is type(value) and given[name] == value
            for name, value in arguments.items()
            if name in given
        )

    return max(named, key=matches)


def _asks_for(request: Request, op: Operation) -> bool:
    values = request.arguments.values() if isinstance(request.arguments, dict) else ()
    return any(isinstance(value, str) and query_fingerprint(value) == op.fingerprint for value in values)


def _foster(op: Operation, context: Context) -> Call | None:
    """The parent for an operation that runs while this loop waits for its tools."""
    if latest.get() is None or (op.type == "llm_call" and op.operation != "embeddings"):
        return None
    ambient = _ambient(context)
    with registry.lock:
        loop = _waiting(ambient)
        if loop is None or loop.step is None or loop.step.run is None:
            return None
        if op.type in ("approval", "checkpoint", "stage_transition", "security_event") or (
            op.type == "tool_call" and tools.find_request(loop.step.run, op)
        ):
            loop.last_ns = time_ns()
            return loop.step
        return _tool_in_progress(op, ambient)


def task_context() -> Context | None:
    """The loop that this code last worked for, while its task is open: for what is said of a task after its answer."""
    context, loop = get_current(), _own_loop()
    if loop is None or loop.task is None or loop.ambient is not _ambient(context):
        return None
    return (loop.step or loop.task).context


def _implied_context() -> Context | None:
    loop = _waiting(None)
    return loop.step.context if loop is not None and loop.step is not None else None


driver.foster = _foster
implied_contexts.append(_implied_context)
