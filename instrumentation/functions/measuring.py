"""Gives a real span to the run of a plain function that answers a model's request for a tool."""

import sys
from dataclasses import replace
from functools import partial
from time import time_ns
from types import FrameType, FunctionType
from typing import Any

from opentelemetry.context import Context, get_current

from spanloom.core.detours import Detour
from spanloom.core.frozen import parsed
from spanloom.core.patching import Function
from spanloom.core.recorder import ids_in
from spanloom.instrumentation.functions.finding import functions_for
from spanloom.instrumentation.tasks import stack, tool_calls
from spanloom.instrumentation.tasks.evidence import RunningCode, agree
from spanloom.instrumentation.tasks.task import Call, Task, ToolRequest, begin, call_in
from spanloom.instrumentation.wrapping import Watch, wrapped
from spanloom.runtime import runtime

_Fit = tuple[ToolRequest, bool | None]
_MAX_CYCLE = 24  # frames between two runs of a recursive function
_AS_ASKED = (str, int, float, bool, list, dict, type(None))


def expect(request: ToolRequest) -> None:
    """Watch the functions that may serve a request, for as long as it waits."""
    _watch(request, functions_for(request.name))


def _watch(request: ToolRequest, functions: list[Any]) -> None:
    if functions:
        with runtime.tasks.lock:
            request.detours = [detour_of(function) for function in dict.fromkeys(functions)]


def detour_of(function: FunctionType) -> Detour:
    """Enter it. The caller holds the lock of the open tasks."""
    return Detour.enter(function, _measured)


def _measured(detour: Detour, function: Function) -> Function:
    return wrapped(function, partial(_begin, detour), follow=True)


def _begin(detour: Detour, /, *args: Any, **kwargs: Any) -> Watch | None:
    return _answer(detour, args, kwargs) or _make_way(detour)


def _answer(detour: Detour, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Watch | None:
    context, given = get_current(), chosen_arguments(detour, args, kwargs)
    parent, ids = call_in(context), ids_in(context)
    with runtime.tasks.lock:
        if parent is not None and (task := parent.task) is not None and task.open:
            here = _tool_around(parent)
            fit = _best([each for each in task.requests if _tool_around(each.parent) is here], detour, given)
        else:
            code = RunningCode(context, ids)
            fits = {loop: fit for loop in code.candidates() if (fit := _best(loop.requests, detour, given))}
            loop = code.carries_out({loop: agrees for loop, (_, agrees) in fits.items()})
            if loop is None or (parent := loop.step) is None:
                return None
            loop.last_ns, fit, task = time_ns(), fits[loop], parent.task
            context, ids = Context({**context, **parent.context}), {**ids, **parent.ids}
        if fit is None or task is None or runtime.recorder is None:
            return None
        request = fit[0]
        op = tool_calls.tool_operation(request.name, request.arguments, tool_version=request.version)
        op.tool_call_id = request.id or None
        call = begin(runtime.recorder, op, context, ids, parent, time_ns())
        return _Run(call, task, request)


class _Run(Watch):
    def __init__(self, call: Call, task: Task, request: ToolRequest) -> None:
        self._call, self._task, self._request = call, task, request
        self._functions = [detour.function for detour in request.detours]
        task.take(request)
        tool_calls.tool_started(call, request.arguments, requested=False)
        call.owner = tool_calls.MEASURED
        self.context = call.context

    def finish(self, result: Any, error: BaseException | None) -> None:
        tool_calls.end_tool(self._call, result, error)
        if isinstance(error, Exception) and self._task.open:  # the loop may try again
            again = replace(self._request, raised=type(error).__qualname__, detours=())
            _watch(again, self._functions)
            self._task.ask(again)


def _make_way(detour: Detour) -> Watch | None:
    """A detour adds frames to each call, so a function that calls itself would reach the recursion limit sooner."""
    frame: FrameType | None = sys._getframe()
    for _ in range(_MAX_CYCLE):
        if frame is None:
            break
        if frame.f_code is detour.code:
            with runtime.tasks.lock:
                return _Recursion(detour) if detour.pause() else None
        frame = frame.f_back
    return None


class _Recursion(Watch):
    def __init__(self, detour: Detour) -> None:
        self._detour, self.context = detour, get_current()

    def finish(self, result: Any, error: BaseException | None) -> None:
        with runtime.tasks.lock:
            self._detour.resume()


def _tool_around(call: Call | None) -> Call | None:
    while call is not None and call.op.type != "tool_call":
        call = call.parent
    return call


def chosen_arguments(detour: Detour, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[Any, Any]:
    """The arguments that the caller chose, by name or position. A lone record or JSON text counts as its fields."""
    function, names = detour.function, detour.code.co_varnames[: detour.code.co_argcount]
    defaults = {
        **dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False)),
        **(function.__kwdefaults__ or {}),
    }
    given: dict[Any, Any] = {**dict(zip(names, args, strict=False)), **dict(enumerate(args[len(names) :])), **kwargs}
    given.pop("self", None)
    given = {name: value for name, value in given.items() if name not in defaults or defaults[name] is not value}
    if len(given) == 1:
        [value] = given.values()
        return stack.fields_of(parsed(value)) or given
    return given


def _best(requests: list[ToolRequest], detour: Detour, given: dict[Any, Any]) -> _Fit | None:
    """The request that a run answers, and whether its arguments prove that. One function may serve many tools."""
    fits = [
        (request, agrees)
        for request in requests
        if detour in request.detours and request.call is None and (agrees := _agrees(request, given)) is not False
    ]
    fits = [fit for fit in fits if fit[1]] or fits
    return fits[0] if fits and all(request.name == fits[0][0].name for request, _ in fits) else None


def _agrees(request: ToolRequest, given: dict[Any, Any]) -> bool | None:
    """A run that has none of the request's arguments is other work, or that of a namesake. Some may be converted."""
    asked = request.arguments
    if (agrees := agree(asked, given)) or not (asked and given and isinstance(asked, dict)):
        return agrees
    if any(name in given and not isinstance(given[name], _AS_ASKED) for name in asked):
        return None  # such as a date or a path that was made from it
    shared = (agree({name: value}, {key: given[key]}) for name, value in asked.items() for key in given)
    return None if any(shared) else False
