"""Finds the inferred task for work that has no span above it: a loop's tools, and what is said of its answer."""

from time import time_ns
from typing import Any

from opentelemetry.context import Context, get_current

from spanloom.core.keys import query_fingerprint
from spanloom.core.recorder import Ids, ids_in
from spanloom.instrumentation.tasks import stack
from spanloom.instrumentation.tasks.evidence import RunningCode, agree
from spanloom.instrumentation.tasks.history import call_mark
from spanloom.instrumentation.tasks.loop import Loop, registry
from spanloom.instrumentation.tasks.ownership import own_loop
from spanloom.instrumentation.tasks.task import Call, ToolRequest
from spanloom.instrumentation.tasks.tool_calls import find_request, inferred_call
from spanloom.semconv.operation import Operation
from spanloom.semconv.types import AIDS

_MOMENTS = ("approval", "checkpoint", "stage_transition", "security_event")
_Fits = dict[Loop, tuple[ToolRequest, bool | None]]
"""For each task, the request that some work may be carrying out, and whether the arguments agree."""


def task_context() -> Context | None:
    """The open task that the running code speaks of, during its tools or after its answer."""
    context = get_current()
    return _context_of(_served(context, ids_in(context), answered=True))


def tool_in_progress(op: Operation | None, context: Context, ids: Ids) -> Call | None:
    """The inferred span of the requested tool that the running code is carrying out, if there is evidence of one."""
    if not _has_served(answered=False):
        return None
    work = RunningCode(context, ids)
    loops = work.candidates()
    fits = _on_stack(loops) or (_searching(loops, op) if op is not None and op.type == "rag_query" else {})
    loop = _carried_out(work, fits)
    return inferred_call(fits[loop][0]) if loop is not None else None


def inferred_parent(op: Operation, context: Context, ids: Ids, arguments: Any) -> Call | None:
    """The parent for an operation that runs while a loop waits for its tools."""
    if op.inferred or (op.type == "llm_call" and op.operation not in AIDS):
        return None
    with registry.lock:
        loop = None
        if op.type == "tool_call":
            work = RunningCode(context, ids)
            fits = _asking_for(work.candidates(call_mark(op.tool_name, arguments)), op, arguments)
            loop = _carried_out(work, fits, op.tool_call_id)
        elif op.type in _MOMENTS and (loop := _served(context, ids, answered=False)) is not None:
            loop.last_ns = time_ns()
        return loop.step if loop is not None else tool_in_progress(op, context, ids)


def _has_served(answered: bool) -> bool:
    """Whether this thread has worked for any open task. Code that has not is spared the search."""
    loop = own_loop({}, with_task=True)
    return loop is not None and (answered or loop.step is not None)


def _served(context: Context, ids: Ids, answered: bool) -> Loop | None:
    if not _has_served(answered):
        return None
    with registry.lock:
        work = RunningCode(context, ids)
        loops = [loop for loop in work.candidates() if answered or loop.step is not None]
        return _carried_out(work, _on_stack(loops)) or work.speaks_of(loops)


def _carried_out(work: RunningCode, fits: _Fits, call_id: str | None = None) -> Loop | None:
    loop = work.carries_out({loop: agrees for loop, (_, agrees) in fits.items()}, call_id)
    if loop is not None:
        loop.last_ns = time_ns()
    return loop


def _asking_for(loops: list[Loop], op: Operation, arguments: Any) -> _Fits:
    fits: _Fits = {}
    for loop in loops:
        if (request := find_request(loop.requests, op)) is not None:
            agrees = agree(request.arguments, arguments)
            if request.id and op.tool_call_id:
                agrees = request.id == op.tool_call_id and agrees is not False
            fits[loop] = request, agrees
    return fits


def _on_stack(loops: list[Loop]) -> _Fits:
    """The requests for the tool whose function is running."""
    requests = [(loop, request) for loop in loops for request in loop.requests]
    names = {request.name for _, request in requests}
    frame = next((frame for frame in stack.frames() if frame.f_code.co_name in names), None) if names else None
    if frame is None:
        return {}
    code, variables = frame.f_code, stack.variables(frame)
    given = {name: variables[name] for name in code.co_varnames + code.co_cellvars if name in variables}
    fits: _Fits = {}
    for loop, request in requests:
        if request.name == code.co_name and not (loop in fits and fits[loop][1]):
            fits[loop] = request, agree(request.arguments, given)
    return fits


def _searching(loops: list[Loop], op: Operation) -> _Fits:
    """The requests that have a retrieval's query among their arguments."""
    return {
        loop: (request, True)
        for loop in loops
        for request in reversed(loop.requests)
        for value in (request.arguments.values() if isinstance(request.arguments, dict) else ())
        if isinstance(value, str) and query_fingerprint(value) == op.fingerprint
    }


def _context_of(loop: Loop | None) -> Context | None:
    return call.context if loop is not None and (call := loop.step or loop.root) is not None else None


def implied_context() -> Context | None:
    """The task whose tools are running, where no span is current."""
    context = get_current()
    return _context_of(_served(context, ids_in(context), answered=False))
