"""Stands in for tools and retrievers, and stops those that it cannot stand in for before they run."""

import copy
import functools
import gc
import inspect
import sys
import typing
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from spanloom.core.frozen import thaw
from spanloom.core.patching import Function
from spanloom.instrumentation import driver, replay
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.retrieval import Document, Retrieval
from spanloom.workbench.regression.replay import player, results
from spanloom.workbench.regression.replay.player import Player

_TOOL_CLASSES = (
    ("langchain_core.tools.base", "BaseTool", "name"),
    ("agents.tool", "FunctionTool", "name"),
    ("agents.handoffs", "Handoff", "tool_name"),  # offered as a tool, but only changes the agent
)
_in_frameworks: set[str] = set()
_replacing_retriever: ContextVar[bool] = ContextVar("spanloom_replacing_retriever", default=False)


def require_interceptable(playing: Player, names: Iterable[str]) -> None:
    """Refuse to go on with a tool that would run for real, though nobody asked for that."""
    replayed = {name for name in names if not playing.rules.is_live(name)}
    unknown = {name for name in replayed if ("tool_call", name) not in replay.declared}
    if not unknown <= _in_frameworks:
        _in_frameworks.update(_framework_tools())
    _refuse_any(playing, unknown - _in_frameworks | replayed & playing.rules.bypassed)


def require_decorated(playing: Player) -> None:
    """A tool that ran out of sight when it was recorded would do so again, even if a framework knows its name."""
    unseen = {
        call["name"] for call in playing.tools if call.get("inferred") and not playing.rules.is_live(call["name"])
    }
    _refuse_any(playing, {name for name in unseen if ("tool_call", name) not in replay.declared})


def _refuse_any(playing: Player, names: set[str]) -> None:
    if listed := ", ".join(sorted(names)):
        playing.refuse(f"{listed} cannot be intercepted, and would run live; add @spanloom.tool, or use --live NAME")


def _framework_tools() -> set[str]:
    """Frameworks keep no list of their tools, and these may have been made before replay was loaded."""
    objects, names = gc.get_objects(), set()
    kinds = set(map(type, objects))
    for module, name, field in _TOOL_CLASSES:
        base = getattr(sys.modules.get(module), name, None)
        if wanted := {kind for kind in kinds if base in type.mro(kind)} if base else None:
            names |= {str(getattr(each, field, "")) for each in objects if type(each) in wanted}
    return names


@contextmanager
def replacing_retriever() -> Iterator[None]:
    token = _replacing_retriever.set(True)
    try:
        yield
    finally:
        _replacing_retriever.reset(token)


def _own_call(playing: Player, span_type: str, name: str | None) -> Call:
    """The span of the running call. It has the arguments as they would be recorded."""
    call = driver.current_call()
    if call is None or call.op.type != span_type or not call.capture:
        playing.refuse(f"{name or 'a retriever'} is not being traced with content, so no recording can be matched")
    return call


def _tool_result(playing: Player, name: str, wanted: Any) -> Any:
    recorded = playing.tool(name, thaw(_own_call(playing, "tool_call", name).op.tool_arguments))
    # The retrievals that it made are evidence, which the evaluators look for.
    for inner in recorded.get("inside", {}).get("retrievals", ()):
        if "documents" in inner:
            with replacing_retriever():
                Retrieval(inner["name"], inner.get("query")).finish(results.documents(inner, Document))
    return results.tool_result(recorded, wanted)


def _runs_live(playing: Player, source: str, call: Call | None) -> bool:
    """A retrieval only reads, so one that a live tool or retriever makes is live too."""
    while call is not None and not playing.rules.is_live(source):
        source, call = call.op.tool_name or call.op.data_source or "", call.parent
    return playing.rules.is_live(source)


def _like(original: Function, produce: Function) -> Function:
    """A function of the same kind and signature, whose result comes from `produce()`."""

    def plain(*_: Any, **__: Any) -> Any:
        return produce()

    async def coroutine(*_: Any, **__: Any) -> Any:
        return produce()

    def generator(*_: Any, **__: Any) -> Any:
        yield from items if isinstance(items := produce(), list) else [items]

    async def async_generator(*_: Any, **__: Any) -> Any:
        for item in generator():
            yield item

    kinds = (
        (inspect.isasyncgenfunction, async_generator),
        (inspect.isgeneratorfunction, generator),
        (inspect.iscoroutinefunction, coroutine),
    )
    return functools.wraps(original)(next((made for is_kind, made in kinds if is_kind(original)), plain))


def decorated(span_type: str, name: str, function: Function) -> Function:
    """For `@spanloom.tool` and `@spanloom.retriever`."""
    playing = player.current()
    if playing is None or playing.rules.is_live(name):
        return function
    wanted = results.return_type(function)
    if span_type == "tool_call":
        return _like(function, lambda: _tool_result(playing, name, wanted))
    if _runs_live(playing, name, driver.current_call()):
        return function

    def find() -> Any:
        recorded = playing.retrieval(name, _own_call(playing, span_type, name).owner.query)
        found = results.documents(recorded, next(iter(typing.get_args(wanted)), wanted))
        return "".join(found) if wanted is str else found

    return _like(function, find)


def langchain_tool(playing: Player, tool: Any) -> Any:
    """A copy with another body. LangChain still validates the arguments, handles errors and makes the message."""
    if playing.rules.is_live(tool.name):
        return tool
    _in_frameworks.add(tool.name)
    wanted = results.return_type(getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run)

    def run() -> Any:
        if getattr(typing.get_origin(wanted) or wanted, "__name__", "") == "Command":
            playing.refuse(f"{tool.name} returns a Command, which is not recorded; allow it with --live {tool.name}")
        has_artifact = tool.response_format == "content_and_artifact"
        result = _tool_result(playing, tool.name, None if has_artifact else wanted)
        return (result, None) if has_artifact else result

    return _twin(tool, run, "_run", "_arun")


def langchain_retriever(playing: Player, retriever: Any) -> Any:
    def find() -> Any:
        call = _own_call(playing, "rag_query", None)
        recorded = playing.retrieval(call.op.data_source or "", call.owner.query)
        return results.documents(recorded, sys.modules["langchain_core.documents"].Document)

    twin = _twin(retriever, find, "_get_relevant_documents", "_aget_relevant_documents")
    for name in ("_get_relevant_documents", "_aget_relevant_documents"):
        vars(twin)[name] = _unless_live(playing, getattr(retriever, name), vars(twin)[name])
    return twin


def _unless_live(playing: Player, original: Function, stand_in: Function) -> Function:
    def choose(*args: Any, **kwargs: Any) -> Any:
        return (original if _runs_live(playing, "", driver.current_call()) else stand_in)(*args, **kwargs)

    return choose


def _twin(model: Any, produce: Function, *methods: str) -> Any:
    twin = copy.copy(model)
    vars(twin).update({name: _like(getattr(model, name), produce) for name in methods})
    return twin


def agents_tool(playing: Player, tool: Any, context: Any) -> Any:
    """For a `FunctionTool` of the OpenAI Agents SDK, which tells the model of a tool's exception."""
    if playing.rules.is_live(tool.name):
        return tool

    async def invoke(*_: Any) -> Any:
        try:
            return _tool_result(playing, tool.name, None)
        except Exception as error:
            tell = sys.modules["agents.tool"].maybe_invoke_function_tool_failure_error_function
            if (message := await tell(function_tool=tool, context=context, error=error)) is None:
                raise
            return message

    twin = copy.copy(tool)
    twin.on_invoke_tool = invoke
    return twin


def before_tool(playing: Player, name: str, inferred: bool) -> None:
    """Every traced tool passes here, from whichever library. An inferred one has run by now."""
    if not inferred:
        require_interceptable(playing, [name])
    elif not playing.rules.is_live(name):
        playing.rules.bypassed.add(name)
        playing.refuse(f"the agent gave {name} a result that did not come from replay, so the tool may have run live")


def before_retrieval(playing: Player, source: str) -> None:
    is_replaced = _replacing_retriever.get() or ("rag_query", source) in replay.declared
    if not (is_replaced or _runs_live(playing, source, driver.current_call())):
        playing.refuse(f"{source} cannot be intercepted; add @spanloom.retriever, or allow it with --live {source}")
