"""The search for a tool's functions as replay needs it: never put off, and never content with an unused namesake."""

import sys
from functools import partial
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR
from types import FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from spanloom.instrumentation.functions.finding import (
    GLOBALS,
    MAX_FRAMES,
    Route,
    follow,
    members_of,
    names_in,
    routes_from,
)
from spanloom.instrumentation.tasks import stack

_YIELDS = CO_GENERATOR | CO_ASYNC_GENERATOR
_BY_TEXT = frozenset(("globals", "eval", "modules"))  # how code reaches a global that it does not name


class Finder:
    """It keeps the way to what it has found, for the next time at the same place."""

    def __init__(self) -> None:
        self._routes: dict[tuple[Any, ...], list[Route]] = {}
        self._homes: list[dict[str, Any]] = []  # the globals of the application's modules
        self._modules = 0  # how many were loaded when those were listed

    def from_callers(self, name: str, insist: bool) -> list[FunctionType]:
        """Unless it must `insist`, it does not search again where it has found nothing."""
        frames, frame = list[Any](), sys._getframe().f_back
        while frame is not None and len(frames) < 2 * MAX_FRAMES:
            if not stack.is_messenger(frame):
                frames.append(frame)
            frame = frame.f_back
        own = [each for each in frames if not stack.is_installed(each.f_code.co_filename)]
        site = (name, *[id(each.f_code) for each in frames])
        return self._find((*site, "own"), own, name, insist) or self._find(site, frames[::-1], name, insist)

    def from_agent(self, name: str, agent: Any) -> list[FunctionType]:
        home = getattr(agent, "__globals__", {})
        return self._find((name, id(agent)), [SimpleNamespace(agent=agent, f_globals=home)], name, False)

    def anywhere(self, name: str) -> list[FunctionType]:
        """In any of the application's modules, or a table of one. Nothing shows that the agent uses these."""
        if self._modules != len(modules := list(sys.modules.values())):
            homes = (vars(each) for each in modules if type(each) is ModuleType)
            self._homes = [home for home in homes if not stack.is_installed(home.get("__file__") or "<frozen ")]
            self._modules = len(modules)
        tables: list[Any] = [each for home in self._homes for each in (home, *home.values()) if type(each) is dict]
        found = (each for table in tables if name in table for each in _follow((0, name), [table], name))
        return list(dict.fromkeys(it for it in found if not stack.is_installed(it.__code__.co_filename)))

    def _find(self, site: tuple[Any, ...], roots: list[Any], name: str, insist: bool) -> list[FunctionType]:
        known = self._routes.get(site)
        found = [each for route in known or () for each in _follow(route, roots, name)]
        if not found and (known != [] or insist):
            seen: set[int] = set()
            routes = [route for place, root in enumerate(roots) for route in routes_from(root, place, name, seen)]
            self._routes[site] = used = [it for it in routes if _follow(it, roots, name) and _is_used(it, roots)]
            found = [each for route in used for each in _follow(route, roots, name)]
        return list(dict.fromkeys(found))


def held_by(value: Any, name: str) -> list[FunctionType]:
    """The tool's functions in a frame's variables or in an object. Only of a function do the globals count."""
    home = {"__name__": type(value).__module__}  # the search stays in its package, and in the application
    root: Any = value if type(value) is FrameType else SimpleNamespace(value=value, f_globals=home)
    is_code = type(value) in (FunctionType, MethodType)
    routes = routes_from(root, 0, name, set())
    direct = (it for it in routes if is_code or not any(step is GLOBALS or type(step) is tuple for step in it))
    return [function for route in direct for function in _follow(route, [root], name)]


def _follow(route: Route, roots: list[Any], name: str) -> list[FunctionType]:
    """Generators too, which tracing leaves alone."""
    if found := follow(route, roots, name):
        return found
    value, key = roots[route[0]], None
    for key in (key for step in route[1:] for key in (step if type(step) is tuple else (step,))):
        value = members_of(value).get(key)
    inner = [value] if type(value) in (FunctionType, MethodType, partial) else list(members_of(value).values())[:16]
    inner = [each.func if type(each) is partial else each for each in inner]
    inner = [each.__func__ if type(each) in (MethodType, staticmethod) else each for each in inner]
    functions = [each for each in inner if type(each) is FunctionType and each.__code__.co_flags & _YIELDS]
    is_named = name in str(key) or members_of(value).get("name") == name
    return [each for each in functions if is_named or each.__name__ == name]


def _is_used(route: Route, roots: list[Any]) -> bool:
    """One that is merely defined would vouch for an `if` that calls something else."""
    if route[-2] not in (GLOBALS, "f_globals"):
        return True
    wanted, module = _BY_TEXT | {route[-1]}, roots[route[0]]
    for step in route[1:-1]:
        for key in step if type(step) is tuple else (step,):
            module = members_of(module)[key]
    members = [each for value in list(module.values()) if type(value) is type for each in vars(value).values()]
    functions = (each for each in (*module.values(), *members) if type(each) is FunctionType)
    # A wrapper that has taken a function's place keeps it in `__wrapped__`.
    unwrapped = (inner for each in functions for inner in (each, vars(each).get("__wrapped__")))
    codes = (each.__code__ for each in unwrapped if type(each) is FunctionType and each.__globals__ is module)
    return any(not wanted.isdisjoint(names_in(code)) for code in codes)
