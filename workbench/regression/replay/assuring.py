"""Decides, before a model can ask for a tool, whether the agent will take that request to the tool's stand-in."""

import sys
from collections.abc import Callable, Collection, Iterator
from types import FrameType, FunctionType
from typing import Any

from spanloom.instrumentation import driver, replay, wrapping
from spanloom.instrumentation.agents import Run
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.functions.assurance import held_by
from spanloom.instrumentation.tasks import stack
from spanloom.workbench.regression.replay import functions, sources
from spanloom.workbench.regression.replay.dispatch import SourceReader
from spanloom.workbench.regression.replay.player import Player

_GATE = "spanloom.workbench.regression.calling"
_RUN_THEIR_OWN = ("langgraph", "langchain_classic", "agents")
_ONLY_DESCRIBE = ("ollama", "litellm", "langchain_core")  # they take functions for their schemas, and run none


def doubts(playing: Player, names: Collection[str], is_plain: Callable[[str], bool], is_offered: bool) -> Iterator[str]:
    """A tool `is_plain` unless a framework has one of that name, which takes long to learn.

    One that is not offered may be asked for in text. Only a branch of its own casts doubt on that.
    """
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__") != _GATE:
        if not stack.is_messenger(frame):
            frames.append(frame)
        frame = frame.f_back
    site = tuple((id(each.f_code), each.f_lasti) for each in frames if _is_own(each))
    for name in sorted(names):
        if (name, is_offered, site) not in playing.rules.assured:
            try:
                doubt = _doubt(playing, _Tool(playing, name, is_offered), frames, is_plain)
            except Exception as error:  # a retry or a guard would catch it, and go on
                doubt = f"{name} cannot be intercepted: the agent's code could not be read ({type(error).__name__})"
            if doubt:
                yield doubt
            else:
                playing.rules.assured.add((name, is_offered, site))


def _doubt(playing: Player, tool: "_Tool", frames: list[FrameType], is_plain: Callable[[str], bool]) -> str | None:
    name = tool.name
    if any(_package(each) in _RUN_THEIR_OWN for each in frames) and (tool.is_declared or not is_plain(name)):
        return None
    own, agent = list(filter(_is_own, frames)), playing.agent
    agent = agent if callable(agent) else sources.attribute(agent, "invoke")
    entry = sources.own_function(agent)
    is_called_back = bool(own) and any(map(_package, frames[frames.index(own[0]) :]))
    is_in_view = not is_called_back and entry is not None and any(each.f_code is entry.__code__ for each in own)
    if not is_in_view and (tool.is_declared or (not own and (framework_runs() or not is_plain(name)))):
        return None
    readers = [reader := SourceReader(tool)]
    for frame in own:
        reader.ahead_of(frame)
    if not (is_in_view or reader.whole.reaches):  # the model is called in a task, a thread or a graph's node
        reader.all_of(agent)
        for function in () if reader.whole.reaches else _functions_beside(own):
            (other := SourceReader(tool)).all_of(function)
            readers += [other] * other.reads_requests
    place, reaches = next(filter(None, (it.elsewhere for it in readers)), None), any(it.whole.reaches for it in readers)
    if (reaches or not reader.by_name) if tool.is_declared else (reaches and not place):
        return None
    if not (tool.is_offered or reader.by_name):
        return None
    # A framework that has the function in hand is what calls it.
    libraries = (each for each in frames if _package(each) not in (None, *_ONLY_DESCRIBE))
    holders = (*libraries, *(run.owner.subject for run in framework_runs() if not is_called_back))
    if held := [function for holder in holders for function in held_by(holder, name)]:
        functions.stand_in(playing, name, [] if tool.is_declared else list(filter(sources.own_function, held)))
        return None
    if place:
        return f"{name} cannot be intercepted: the agent may carry it out at {place}, without its function"
    if unread := next((each.f_code for each in own if not sources.is_readable(each.f_code)), None):
        return f"{name} cannot be intercepted: the source of {unread.co_qualname} cannot be read"
    # A last call may offer the tools again, and only take the text of its reply.
    is_idle = not reader.whole.acts or any(each[:2] == (name, True) for each in list(playing.rules.assured))
    if is_in_view and is_idle and not reader.reads_requests:
        return None
    return f"{name} cannot be intercepted: the agent's code is not seen to call its function"


class _Tool:
    def __init__(self, playing: Player, name: str, is_offered: bool) -> None:
        self.is_offered = is_offered
        self.name, self.offered = name, {name, *playing.rules.tools_met}
        self._served = {function for function, names in list(playing.rules.served.items()) if name in names}
        self.is_declared = ("tool_call", name) in replay.declared or not self._served
        """By a decorator or an MCP server. That is how a user vouches for it, so only its own branch casts doubt."""
        self._holders: dict[int, tuple[Any, bool]] = {}

    def is_function(self, value: Any) -> bool:
        layers = [each for each in sources.layers(value) if type(each) is FunctionType]
        if self.is_declared and any(each.__globals__ is vars(wrapping) for each in layers):
            return layers[-1].__name__ not in self.offered - {self.name}  # a decorator may give it any name
        return not self._served.isdisjoint(layers)

    def is_in(self, value: Any) -> bool:
        if id(value) not in self._holders:
            found = held_by(value, self.name)
            self._holders[id(value)] = value, any(self.is_declared or each in self._served for each in found)
        return self._holders[id(value)][1]


def framework_runs() -> list[Call]:
    """Those that the current call is part of."""
    found, call = [], driver.current_call()
    while call is not None:
        found += [call] * isinstance(call.owner, Run)
        call = call.parent
    return found


def _functions_beside(frames: list[FrameType]) -> Iterator[Any]:
    """The methods of the objects that they belong to, and all that their modules define."""
    owners = [stack.variables(frame).get("self") for frame in frames]
    for home in {id(frame.f_globals): frame.f_globals for frame in frames}.values():
        defined = [each for each in list(home.values()) if type(each) is FunctionType or sources.is_own_class(each)]
        owners += (each for each in defined if each.__module__ == home.get("__name__"))
    for owner in owners:
        if type(owner) is FunctionType:
            yield owner
        elif sources.is_own_class(kind := owner if issubclass(type(owner), type) else type(owner)):
            yield from (sources.attribute(owner, name) for name in vars(kind))


def _is_own(frame: FrameType) -> bool:
    return sources.is_own_code(frame.f_code, frame.f_globals)


def _package(frame: FrameType) -> str | None:
    """Of an installed library."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return None if _is_own(frame) or package in sys.stdlib_module_names else package
