"""Finds the inferred task for work that has no span above it: a loop's tools, and what is said of its answer."""

from __future__ import annotations

import sys
from time import time_ns
from typing import TYPE_CHECKING, Any

from opentelemetry.context import Context, get_current
from opentelemetry.trace import Span

from spanloom.core.keys import query_fingerprint
from spanloom.core.recorder import Ids, ids_in, implied_contexts
from spanloom.instrumentation import driver, tools
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.loops.loop import Loop
from spanloom.instrumentation.loops.registry import registry
from spanloom.instrumentation.loops.whereabouts import ambient_in, conflict, latest, may_infer, own_loop
from spanloom.instrumentation.run import Request
from spanloom.semconv.operation import Operation

if TYPE_CHECKING:
    from spanloom.instrumentation.retrieval import Retrieval

_MAX_EARLY_RETRIEVALS = 8
_MOMENTS = ("approval", "checkpoint", "stage_transition", "security_event")


def offer(retrieval: Retrieval) -> bool:
    """Hold a retrieval that has no task for a moment: the next model call may turn out to use it."""
    context = retrieval.call.parent_context
    ambient = ambient_in(context)
    if not may_infer(ambient, context):
        return False
    with registry.lock:
        loop = latest.get()
        if loop is None or not 0 < len(loop.retrievals) < _MAX_EARLY_RETRIEVALS or loop.ambient is not ambient:
            earlier, loop = loop, Loop(ambient, retrieval.call.ids)
            loop.before = earlier and (earlier.before or earlier)
            latest.set(loop)
        loop.retrievals += (retrieval,)
        loop.wait(len(loop.retrievals) * 2**16)
    return True


def task_context() -> Context | None:
    """The task that this code last worked for, while it is open: for what is said of it after its answer."""
    context = get_current()
    loop = own_loop(ids_in(context), with_task=True)
    if loop is None or (call := loop.step or loop.task) is None or loop.ambient is not ambient_in(context):
        return None
    return call.context


def tool_in_progress(op: Operation | None, ambient: Span | None, ids: Ids) -> Call | None:
    """The inferred span of the requested tool that the running code is carrying out, if there is evidence of one."""
    if (loop := _waiting(ambient, ids)) is None or not (requests := _requests(loop)):
        return None
    request = _request_on_stack(requests)
    if request is None and op is not None and op.type == "rag_query":
        request = next((each for each in requests if _asks_for(each, op)), None)
    if request is None:
        return None
    loop.last_ns = time_ns()
    return tools.inferred_call(request)


def _foster(op: Operation, context: Context, ids: Ids) -> Call | None:
    """The parent for an operation that runs while a loop waits for its tools."""
    if not registry.waiting or (op.type == "llm_call" and op.operation != "embeddings"):
        return None
    ambient = ambient_in(context)
    with registry.lock:
        loop = _waiting(ambient, ids)
        if op.type == "tool_call" and not (loop and tools.find_request(_requests(loop), op)):
            loop = _only_loop_asking_for(op, ambient, ids)
        elif op.type != "tool_call" and op.type not in _MOMENTS:
            loop = None
        if loop is None:
            return tool_in_progress(op, ambient, ids)
        loop.last_ns = time_ns()
        return loop.step


def _waiting(ambient: Span | None, ids: Ids) -> Loop | None:
    loop = own_loop(ids, with_task=True)
    return loop if loop is not None and loop.step is not None and loop.ambient is ambient else None


def _requests(loop: Loop) -> list[Request]:
    return loop.step.run.requests if loop.step is not None and loop.step.run is not None else []


def _only_loop_asking_for(op: Operation, ambient: Span | None, ids: Ids) -> Loop | None:
    """For a loop whose model call ran in a task or thread of its own, so that the code here has never seen it."""
    asking = [
        loop
        for loop in list(registry.waiting)
        if loop.ambient is ambient
        and any(request.name == op.tool_name and tools.is_exactly(request, op) for request in _requests(loop))
        and not conflict(loop.ids, ids)
    ]
    return asking[0] if len(asking) == 1 else None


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
            name in given and type(given[name]) is type(it) and given[name] == it for name, it in arguments.items()
        )

    return max(named, key=matches)


def _asks_for(request: Request, op: Operation) -> bool:
    values = request.arguments.values() if isinstance(request.arguments, dict) else ()
    return any(isinstance(value, str) and query_fingerprint(value) == op.fingerprint for value in values)


def _implied_context() -> Context | None:
    loop = _waiting(None, ids_in(get_current()))
    return step.context if loop is not None and (step := loop.step) is not None else None


driver.foster = _foster
implied_contexts.append(_implied_context)
