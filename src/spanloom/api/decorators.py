"""Decorators for agents, tools and retrievers: functions, coroutines and generators of both kinds."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from opentelemetry.context import Context, get_current

from spanloom.api.span import Span
from spanloom.core.guard import lost
from spanloom.core.recorder import IDS_KEY, ids_in
from spanloom.instrumentation import borrowed, driver, replay
from spanloom.instrumentation.tools import definition_version
from spanloom.instrumentation.wrapping import Watch, wrapped

F = TypeVar("F", bound=Callable[..., Any])
_MAX_OUTPUT = 4 * 2**20  # bytes of a generator's output that are kept
_ITEM_BYTES = 64  # what a text holds besides its characters
_OBJECT_BYTES = 1024  # a guess, since measuring would cost more than the item


class _Execution(Watch):
    def __init__(self, span: Span, keeps_items: bool) -> None:
        self._span = span
        self._items: list[Any] | None = [] if keeps_items else None
        self._room = _MAX_OUTPUT
        self.context = span.context or get_current()

    def saw(self, item: Any) -> None:
        if self._items is not None and self._room > 0:
            self._items.append(item)
            self._room -= len(item) + _ITEM_BYTES if isinstance(item, str | bytes) else _OBJECT_BYTES
            if self._room <= 0 and (call := self._span._call) is not None and call.capture:
                lost("generator output", "too long")

    def finish(self, result: Any, error: BaseException | None) -> None:
        span = self._span
        if span.span_type == "rag_query":
            result = self._items or result
            span.documents = (
                result if isinstance(result, list | tuple) else [result] if isinstance(result, str) else None
            )
        elif self._items:
            span.output_snapshot = (
                "".join(self._items) if all(type(item) is str for item in self._items) else self._items
            )
        else:
            span.output_snapshot = result
        span.end(error)


def _decorator(
    first: Any, begin_for: Callable[[Any, str], Callable[[dict[str, Any]], Span | None]], span_type: str = ""
) -> Any:
    """`first` is the function in `@tool`, or the name, or None, in `@tool(...)`."""

    def decorate(function: F) -> F:
        name = first if isinstance(first, str) else getattr(function, "__name__", type(function).__name__)
        begin, signature = begin_for(function, name), inspect.signature(function)
        yields = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)

        def start(*args: Any, **kwargs: Any) -> Watch | None:
            try:
                arguments = signature.bind(*args, **kwargs).arguments
            except TypeError:  # the call itself is about to raise the same
                arguments = kwargs
            span = begin({key: value for key, value in arguments.items() if key not in ("self", "cls")})
            return _Execution(span, yields) if span else None

        inner = replay.replaceable(function, span_type, name) if span_type else function
        return cast(F, functools.wraps(function)(wrapped(inner, start)))

    return decorate(first) if callable(first) else decorate


def _sole(arguments: dict[str, Any]) -> Any:
    return next(iter(arguments.values())) if len(arguments) == 1 else arguments or None


@overload
def agent(name: F, /) -> F: ...
@overload
def agent(name: str | None = None, *, version: str | None = None, intent: str | None = None) -> Callable[[F], F]: ...
def agent(name: Any = None, *, version: str | None = None, intent: str | None = None) -> Any:
    """Each call is an `invoke_agent` span. The outermost one is a task."""
    declared = driver.correlation_ids({"agent_version": version})

    def begin_for(function: Any, name: str) -> Callable[[dict[str, Any]], Span]:
        fields = {"operation": "invoke_agent", "step_kind": "agent", "agent_name": name, "intent": intent}

        def begin(arguments: dict[str, Any]) -> Span:
            inside = Context({**get_current(), IDS_KEY: {**ids_in(get_current()), **declared}}) if declared else None
            return Span(f"invoke_agent {name}", "agent_step", _sole(arguments), inside, **fields)

        return begin

    return _decorator(name, begin_for)


@overload
def tool(name: F, /) -> F: ...
@overload
def tool(
    name: str | None = None, *, version: str | None = None, side_effect: bool | None = None
) -> Callable[[F], F]: ...
def tool(name: Any = None, *, version: str | None = None, side_effect: bool | None = None) -> Any:
    """Each call is an `execute_tool` span. The result of a tool with a side effect is summarised, not recorded."""

    def begin_for(function: Any, name: str) -> Callable[[dict[str, Any]], Span | None]:
        parameters = list(inspect.signature(function).parameters)
        tool_version = version or definition_version([name, parameters, inspect.getdoc(function)])

        def begin(arguments: dict[str, Any]) -> Span | None:
            outer = driver.call_in(borrowed.back_in_place(get_current()))
            if (
                outer is not None
                and outer.op.tool_name == name
                and outer.owner is not function
                and not outer.op.inferred
            ):
                # A framework is running this very tool, and has a span for it.
                outer.op.tool_version = version or outer.op.tool_version
                outer.op.side_effect = outer.op.side_effect if side_effect is None else side_effect
                return None
            span = Span(name, "tool_call", arguments, tool_version=tool_version, side_effect=side_effect)
            span.name = f"execute_tool {name}"
            if span._call is not None:
                span._call.owner = function
            return span

        return begin

    return _decorator(name, begin_for, "tool_call")


@overload
def retriever(name: F, /) -> F: ...
@overload
def retriever(name: str | None = None) -> Callable[[F], F]: ...
def retriever(name: Any = None) -> Any:
    """Each call is a `retrieval` span. The first text argument is the query; the result is a list of documents."""

    def begin_for(function: Any, name: str) -> Callable[[dict[str, Any]], Span]:
        def begin(arguments: dict[str, Any]) -> Span:
            texts = (value for value in (arguments.get("query"), *arguments.values()) if isinstance(value, str))
            span = Span(name, "rag_query", next(texts, None))
            span.name = f"retrieval {name}"
            return span

        return begin

    return _decorator(name, begin_for, "rag_query")
