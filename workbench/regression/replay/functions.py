"""Stands in for the plain functions that serve tools, by rerouting their calls."""

import inspect
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from types import FrameType, FunctionType
from typing import Any

import orjson

from spanloom.core.detours import Detour
from spanloom.core.frozen import dumps, parsed
from spanloom.core.same_call import same_tool
from spanloom.instrumentation import driver
from spanloom.instrumentation.functions import measuring
from spanloom.instrumentation.tasks import stack
from spanloom.instrumentation.tasks.task import ToolRequest
from spanloom.runtime import runtime
from spanloom.workbench.evaluation.seals import folded
from spanloom.workbench.regression.replay import player, recorded_calls, results
from spanloom.workbench.regression.replay.player import Player

_diverted: set[FunctionType] = set()


def stand_in(playing: Player, name: str, functions: list[FunctionType]) -> bool:
    """Whether any of these can serve the tool. One that is running is the agent's own code, whatever its name."""
    running, served = set(), playing.rules.served
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        running.add(id(frame.f_code))
        frame = frame.f_back
    functions = [function for function in functions if id(function.__code__) not in running]
    with runtime.tasks.lock:
        for function in functions:
            served[function] = served.get(function, frozenset()) | {name}
            if function not in _diverted:
                _diverted.add(function)
                _divert(measuring.detour_of(function))
    return bool(functions)


def _divert(detour: Detour) -> None:
    """For good, as a run may leave a thread behind. Outside a run, the function is as it was."""
    function, real = detour.function, detour.run
    wanted, kinds = results.return_type(function), (function, inspect.unwrap(function))
    is_async_generator = any(map(inspect.isasyncgenfunction, kinds))
    yields = is_async_generator or any(map(inspect.isgeneratorfunction, kinds))
    result_of = partial(results.of_generator if yields else results.of_function, wanted=wanted)

    def run(*args: Any, **kwargs: Any) -> Any:
        playing = player.current()
        if playing is None or not (names := playing.rules.served.get(function)):
            return real(*args, **kwargs)
        name, arguments, call_id = _as_tool_call(playing, names, detour, args, kwargs)
        if playing.rules.is_live(name):
            return real(*args, **kwargs)

        def produce() -> Any:
            return recorded_calls.traced(playing, name, arguments, result_of, tool_call_id=call_id)

        if yields:
            return _streamed(produce()) if is_async_generator else (item for item in produce())
        return _awaited(produce) if any(map(inspect.iscoroutinefunction, kinds)) else produce()

    detour.run = run


async def _awaited(produce: Callable[[], Any]) -> Any:
    return produce()


async def _streamed(items: list[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item


def _as_tool_call(
    playing: Player, names: frozenset[str], detour: Detour, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[str, Any, str | None]:
    """Its name, arguments and id, as they would be recorded. One function may serve many tools."""
    call = driver.current_call() or (playing.context and driver.call_in(playing.context))
    if call and call.op.type == "tool_call":
        for name in names:
            if same_tool(call.op.tool_name or "", name):
                return name, None, None
    chosen = {str(key): value for key, value in measuring.chosen_arguments(detour, args, kwargs).items()}
    given = dict(zip(detour.code.co_varnames[: detour.code.co_argcount], args, strict=False)) | kwargs | chosen
    requests: list[ToolRequest] = []
    if call and call.task:
        call.task.look_at_stream()
        requests = [request for request in call.task.requests if request.name in names]
    readings = [(request, *_as_asked(request.arguments, given)) for request in requests]
    # Code that calls a tool for its own ends does so with other arguments than a request has, or with none pending.
    if readings := [each for each in readings if each[2]] or readings:
        if len({request.name for request, _, _ in readings}) == 1:
            request, arguments, _ = readings[0]
            return request.name, arguments, request.id or None
    elif len(names) == 1:
        return min(names), chosen, None
    playing.refuse(f"{detour.code.co_qualname} serves {', '.join(sorted(names))}, and it is not clear which was meant")


def _as_asked(asked: Any, given: dict[str, Any]) -> tuple[Any, bool]:
    """A request's arguments, with the function's own value wherever the agent's code has changed one.

    What the code adds, such as a connection, is in no recording. It may rename an argument, or convert its type.
    """
    if not isinstance(asked := parsed(asked), dict):
        return asked, True
    for value in list(given.values()):  # the arguments may come as one record, beside others
        if not (fields := stack.fields_of(parsed(value))).keys().isdisjoint(asked.keys() - given.keys()):
            given = fields | given
    others = [value for key, value in given.items() if key not in asked and key != "self"]
    arguments = {}
    for key, value in asked.items():
        if key in given:
            arguments[key] = value if _is_converted(value, given[key]) else _plain(given[key])
        elif any(_is_converted(value, other) for other in others):
            arguments[key] = value
        elif len(alike := [other for other in others if type(other) is type(value)]) == 1 and len(others) <= len(asked):
            arguments[key] = _plain(alike[0])
        else:
            arguments[key] = value
    return arguments, arguments == asked


def _plain(value: Any) -> Any:
    return orjson.loads(dumps(value))


def _is_converted(asked: Any, value: Any) -> bool:
    plain = _plain(value)
    if isinstance(asked, dict) and isinstance(plain, dict):
        return all(each is None or _is_converted(each, plain.get(key)) for key, each in asked.items())
    if isinstance(asked, list) and isinstance(plain, list):
        return len(asked) == len(plain) and all(map(_is_converted, asked, plain))
    if asked == plain or parsed(asked) == plain or folded(str(asked)) == folded(str(plain)):
        return True
    with suppress(TypeError, ValueError):
        return type(asked) is not type(plain) and float(asked) == float(plain)
    return bool(plain == f"<{type(value).__name__}>")  # an object that was made from it, and cannot be read back
