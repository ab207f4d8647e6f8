"""The search for a tool's functions as replay needs it: never put off, and never content with an unused namesake."""

import sys
from types import FunctionType, ModuleType, SimpleNamespace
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
        found = (each for table in tables if name in table for each in follow((0, name), [table], name))
        return list(dict.fromkeys(it for it in found if not stack.is_installed(it.__code__.co_filename)))

    def _find(self, site: tuple[Any, ...], roots: list[Any], name: str, insist: bool) -> list[FunctionType]:
        known = self._routes.get(site)
        found = [each for route in known or () for each in follow(route, roots, name)]
        if not found and (known != [] or insist):
            seen: set[int] = set()
            routes = [route for place, root in enumerate(roots) for route in routes_from(root, place, name, seen)]
            self._routes[site] = used = [it for it in routes if follow(it, roots, name) and _is_used(it, roots)]
            found = [each for route in used for each in follow(route, roots, name)]
        return list(dict.fromkeys(found))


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
