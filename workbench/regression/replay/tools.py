"""Stands in for tools and retrievers, and stops those that it cannot stand in for before they run."""

import copy
import functools
import gc
import inspect
import sys
import typing
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from spanloom.core.frozen import dumps, parsed
from spanloom.core.patching import Function
from spanloom.instrumentation import driver, replay
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.functions.assurance import held_by
from spanloom.instrumentation.tasks import stack
from spanloom.semconv.operation import Operation
from spanloom.workbench.regression.replay import assuring, functions, player, results
from spanloom.workbench.regression.replay.player import Player
from spanloom.workbench.regression.replay.recorded_calls import is_replacing, own_call, recording

_TOOL_CLASSES = (
    ("langchain_core.tools.base", "BaseTool", "name"),
    ("agents.tool", "FunctionTool", "name"),
    ("agents.handoffs", "Handoff", "tool_name"),  # offered as a tool, but only changes the agent
    ("mcp.types", "Tool", "name"),  # as a server has listed it
)
_BYPASSED = "{} got a result that did not come from replay: the agent skipped it, or it may have run live"
_in_frameworks: set[str] = set()


def require_interceptable(playing: Player, names: Iterable[str]) -> None:
    """The model may ask for these. Refuse to go on if one would run for real, though nobody asked for that."""
    if "*" not in playing.rules.live:
        plain = {name for name in set(names) if _stand_in(playing, name, None)}
        for name in player.CONTROLS.keys() & {*names} - plain:
            package = f"{player.CONTROLS[name]}."
            if any(str(frame.f_globals.get("__name__")).startswith(package) for frame in stack.frames()):
                playing.rules.controls.add(name)
        replayed = {name for name in names if not playing.rules.is_live(name)} - playing.rules.controls
        _refuse_any(playing, _outside_frameworks(replayed - plain) | replayed & playing.rules.bypassed)


def require_dispatched(playing: Player, names: Collection[str]) -> None:
    """The agent is about to get a reply that may ask for these. Its code must take each to the stand-in."""
    require_interceptable(playing, names)
    _refuse_doubted(playing, names, True)


def require_no_branch(playing: Player) -> None:
    """A model that is offered no tool may still ask for one in its text, such as any that the cases name."""
    rules = playing.rules
    if "*" not in rules.live:
        names = rules.named - player.CONTROLS.keys() - playing.offered
        for name in (name for name in names if not _has_other_way(name)):
            found = rules.finder.from_callers(name, False)
            functions.stand_in(playing, name, [it for it in found if not stack.is_installed(it.__code__.co_filename)])
        _refuse_doubted(playing, names, False)


def _refuse_doubted(playing: Player, names: Collection[str], is_offered: bool) -> None:
    replayed = {name for name in names if not playing.rules.is_live(name)} - playing.rules.controls
    for doubt in assuring.doubts(playing, replayed, functools.partial(_is_plain, playing.rules), is_offered):
        playing.refuse(f"{doubt}; call a function with @spanloom.tool there, or use --live NAME")


def before_request(playing: Player, name: str) -> None:
    """A reply that is being read asks for it. One that was offered on an HTTP client has been checked by now."""
    (require_interceptable if name in playing.offered else require_dispatched)(playing, [name])


def prepare(playing: Player, agent: Any) -> None:
    """Before a run: the agent's code may call a tool that any case knows, with no model to ask for it."""
    playing.agent = agent
    if "*" in playing.rules.live:
        return
    for name in playing.rules.named:
        _stand_in(playing, name, agent)
    # A framework's tool that ran out of sight when it was recorded would do so again.
    unseen = {
        call["name"] for call in playing.tools if call.get("inferred") and not playing.rules.is_live(call["name"])
    }
    undeclared = {name for name in unseen if ("tool_call", name) not in replay.declared}
    _refuse_any(playing, {name for name in undeclared if not _is_plain(playing.rules, name)})


@contextmanager
def loading(playing: Player, path: str) -> Iterator[None]:
    """A module that the agent imports during a run may bring a tool that could not be found before it."""
    yield
    if playing.context is not None and "*" not in (rules := playing.rules).live and not stack.is_installed(path):
        for name in rules.named - player.CONTROLS.keys():
            if not (rules.is_live(name) or _has_other_way(name) or _is_served(rules, name)):
                found = rules.finder.anywhere(name)
                functions.stand_in(playing, name, [it for it in found if it.__code__.co_filename == path])


def _is_plain(rules: player.Rules, name: str) -> bool:
    """Whether no framework has such a tool. Looking takes long, so one gate does it once."""
    if name not in rules.outside_frameworks:
        rules.outside_frameworks.update(_outside_frameworks({name}))
    return name in rules.outside_frameworks


def _stand_in(playing: Player, name: str, agent: Any) -> bool:
    """Whether a plain function serves it. The methods that run a framework's own tools are not such functions."""
    finder = playing.rules.finder
    insist = not (_has_other_way(name) or playing.rules.is_live(name))
    found = finder.from_callers(name, insist) if agent is None else finder.from_agent(name, agent)
    if agent is None and insist and not found:  # the model is called in a task or a thread of its own
        subjects = (run.owner.subject for run in assuring.framework_runs())
        found = [each for it in subjects for each in held_by(it, name)] or finder.from_agent(name, playing.agent)
    if agent is not None and insist and not found and name not in player.CONTROLS:
        found = finder.anywhere(name)  # code may reach it in a way that the search cannot follow, and no model asks
    own = [function for function in found if not stack.is_installed(function.__code__.co_filename)]
    if package := player.CONTROLS.get(name):
        found = own = [function for function in own if not str(function.__module__).startswith(f"{package}.")]
    takes_all = own != found and _is_plain(playing.rules, name)
    return functions.stand_in(playing, name, found if takes_all else own)


def _has_other_way(name: str) -> bool:
    """Whether a decorator or a framework holds it."""
    return name in _in_frameworks or ("tool_call", name) in replay.declared


def _outside_frameworks(names: set[str]) -> set[str]:
    unknown = {name for name in names if ("tool_call", name) not in replay.declared}
    if not unknown <= _in_frameworks:
        _in_frameworks.update(_framework_tools())
    return unknown - _in_frameworks


def known_tools(rules: player.Rules) -> set[str]:
    """The names of all the tools that the agent is known to have."""
    declared = {name for span_type, name in replay.declared if span_type == "tool_call"}
    return rules.tools_met.union(declared, _framework_tools(), *rules.served.values())


def _refuse_any(playing: Player, names: set[str]) -> None:
    if listed := ", ".join(sorted(names)):
        playing.refuse(f"{listed} cannot be intercepted, and would run live; add @spanloom.tool, or use --live NAME")


def _framework_tools() -> set[str]:
    """Frameworks keep no list of their tools, and these may have been made before replay was loaded."""
    bases = [
        (getattr(sys.modules[module], name), field) for module, name, field in _TOOL_CLASSES if module in sys.modules
    ]
    gc.unfreeze()  # or what the agent has frozen would not be listed
    objects, names = gc.get_objects() if bases else [], set()
    kinds = set(map(type, objects))
    for base, field in bases:
        if wanted := {kind for kind in kinds if base in type.mro(kind)}:
            names |= {str(getattr(each, field, "")) for each in objects if type(each) in wanted}
    return names


def _tool_result(playing: Player, name: str, wanted: Any) -> Any:
    return results.tool_result(recording(playing, name), wanted)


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
        recorded = playing.retrieval(name, own_call(playing, span_type, name).owner.query)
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
        call = own_call(playing, "rag_query", None)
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


def before_tool(playing: Player, op: Operation, arguments: Any) -> None:
    """Every traced tool passes here, from whichever library. An inferred one has run by now, if it ran at all."""
    name, rules = op.tool_name or "", playing.rules
    rules.tools_met.add(name)
    playing.operations.append(op)
    playing.arguments[op.fingerprint or ""] = parsed(dumps([arguments or {}]).decode())[0]
    # No call of an MCP client reaches its server.
    if rules.is_live(name) or is_replacing.get() or op.tool_type == "extension":
        return
    if op.inferred and name not in rules.controls:
        rules.bypassed.add(name)
        playing.refuse(_BYPASSED.format(name))
    if name in rules.bypassed or not _has_other_way(name):
        require_interceptable(playing, [name])


def before_process(playing: Player) -> None:
    """While a tool is due, another process may be given its function, and nothing holds that back there."""
    if (call := driver.current_call()) and call.task and not playing.rules.network:
        for name in (request.name for request in call.task.requests if request.raised is None):
            if not playing.rules.is_live(name):
                playing.refuse(
                    f"another process may carry out {name}, which replay cannot answer there; --live {name} runs it, "
                    "and --network allows this if it is other work"
                )


def after_run(playing: Player) -> None:
    """A library that ran a tool to its end without the function that was stood in for has run something else."""
    rules = playing.rules
    for op in playing.operations:
        name = op.tool_name or ""
        is_unanswered = op.tool_result is not None and op.status == "success" and id(op) not in playing.answered
        if is_unanswered and not rules.is_live(name) and _is_served(rules, name):
            rules.bypassed.add(name)
            playing.refusals.append(_BYPASSED.format(name))


def _is_served(rules: player.Rules, name: str) -> bool:
    return any(name in names for names in list(rules.served.values()))


def before_retrieval(playing: Player, source: str) -> None:
    is_replaced = is_replacing.get() or ("rag_query", source) in replay.declared
    if not (is_replaced or _runs_live(playing, source, driver.current_call())):
        playing.refuse(f"{source} cannot be intercepted; add @spanloom.retriever, or allow it with --live {source}")
