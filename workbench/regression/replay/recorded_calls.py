"""Answers a tool call from the recording, inside its span."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from spanloom.core.frozen import thaw
from spanloom.core.same_call import same_tool
from spanloom.instrumentation import driver, tools
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.retrieval import Document, Retrieval
from spanloom.workbench.datasets.cases import Json
from spanloom.workbench.evaluation.actions import ToolUse
from spanloom.workbench.regression.replay import results
from spanloom.workbench.regression.replay.player import Player

is_replacing: ContextVar[bool] = ContextVar("spanloom_replacing", default=False)
"""True while the span that starts is that of a stand-in."""


@contextmanager
def replacing() -> Iterator[None]:
    token = is_replacing.set(True)
    try:
        yield
    finally:
        is_replacing.reset(token)


def own_call(playing: Player, span_type: str, name: str | None) -> Call:
    """The span of the running call. It has the arguments as they would be recorded."""
    call = driver.current_call()
    if call is None or call.op.type != span_type or not call.capture:
        playing.refuse(f"{name or 'a retriever'} is not being traced with content, so no recording can be matched")
    return call


def recording(playing: Player, name: str) -> Json:
    """Of the tool whose span is current."""
    op = own_call(playing, "tool_call", name).op
    playing.answered.add(id(op))
    recorded = playing.tool(ToolUse(name, thaw(op.tool_arguments), op.fingerprint))
    # The retrievals that it made are evidence, which the evaluators look for.
    for inner in recorded.get("inside", {}).get("retrievals", ()):
        if "documents" in inner:
            with replacing():
                Retrieval(inner["name"], inner.get("query")).finish(results.documents(inner, Document))
    return recorded


def traced(playing: Player, name: str, arguments: Any, result_of: Callable[[Json], Any], **fields: Any) -> Any:
    """A call's result. It gets a span, unless a library has started one for it."""
    outer = driver.current_call()
    if outer is not None and outer.op.type == "tool_call" and same_tool(outer.op.tool_name or "", name):
        return result_of(recording(playing, outer.op.tool_name or name))
    with replacing():
        call = tools.start_tool(name, arguments, None if outer else playing.context, **fields)
    try:
        with call.current():
            result = result_of(recorded := recording(playing, name))
    except BaseException as error:
        tools.end_tool(call, None, error)
        raise
    tools.end_tool(call, recorded.get("result"), is_error=bool(recorded.get("is_error")))
    return result
