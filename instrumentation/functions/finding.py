"""Finds the functions that may serve a tool, from the frames of the code that asked the model.

It only reads dicts and cells: no property, `__getattr__` or other code of the application's runs.
"""

import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from types import CodeType, FrameType, FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from spanloom.core.detours import can_detour
from spanloom.instrumentation.functions import branches
from spanloom.instrumentation.tasks import stack
from spanloom.runtime import runtime

Route = tuple[Any, ...]
"""A frame's place on the stack, then a key for each step from it."""

MAX_FRAMES = 64
_MAX_DEPTH = 8
_MAX_VISITS = 400  # from one frame
_MAX_ITEMS = 1024  # of one table
_MAX_FOUND = 4
_SEARCH_AFTER = frozenset((0, *(64**power for power in range(1, 6))))  # so many misses at one place
_PREFIXES = ("", "_", "tool_", "_tool_", "handle_", "_handle_", "do_", "run_", "call_", "execute_")
_HOLDERS = ("func", "fn", "function", "handler", "callable", "callback", "entrypoint", "impl", "_fn", "_func")
_METHODS = ("forward", "run", "arun", "execute", "call", "invoke", "__call__")
_PLAIN = frozenset((str, bytes, int, float, bool, type(None)))
GLOBALS, _CLASSES = object(), object()


def functions_for(name: str) -> list[FunctionType]:
    """A search takes milliseconds, so the way to what it found is kept for the next time at this place."""
    frames: list[FrameType] = []
    frame = sys._getframe(1).f_back
    while frame is not None and len(frames) < MAX_FRAMES:
        frames.append(frame)
        frame = frame.f_back
    site = (name, *[id(each.f_code) for each in frames])
    ways, misses = runtime.tool_routes.get(site, ((), 0))
    if found := [each for route, known_as in ways for each in follow(route, frames, known_as)]:
        return found
    if misses in _SEARCH_AFTER or (ways and misses < 2 * _MAX_FOUND):
        dispatchers: set[CodeType] = set()
        routes = _search(frames, name, dispatchers)
        if not routes and (other := branches.served_by(dispatchers, name)):
            name, routes = other, _search(frames, other, set())
        found = [each for route in routes for each in follow(route, frames, name)]
        # One loop may serve several agents, each with its own table.
        ways = (*[(route, name) for route in routes], *ways)[: 2 * _MAX_FOUND]
    runtime.tool_routes.put(site, (ways, misses + 1))
    return found


def _search(frames: list[FrameType], name: str, dispatchers: set[CodeType]) -> list[Route]:
    """The application's frames, and then those of the libraries that it calls, as a framework may run the loop."""
    own = [place for place, frame in enumerate(frames) if not stack.is_installed(frame.f_code.co_filename)]
    found: dict[FunctionType, Route] = {}
    seen: set[int] = set()
    for place in (*own, *[each for each in reversed(range(len(frames))) if each not in own]):
        if found and place not in own:
            break
        if not stack.is_messenger(frames[place]):
            for route in routes_from(frames[place], place, name, seen, dispatchers if place in own else None):
                found |= {each: route for each in follow(route, frames, name) if each not in found}
    return list(dict.fromkeys(found.values()))[:_MAX_FOUND]


def routes_from(
    frame: FrameType, place: int, name: str, seen: set[int], dispatchers: set[CodeType] | None = None
) -> Iterator[Route]:
    """It adds to `dispatchers` the code on its way that has the name as a literal."""
    package = _package(frame.f_globals)
    queue: deque[tuple[Any, Route]] = deque([(frame, (place,))])
    for _ in range(_MAX_VISITS):
        if not queue:
            return
        value, route = queue.popleft()
        members = members_of(value)
        if dispatchers is not None and (code := _code_of(value)) is not None and branches.mentions(code, name):
            dispatchers.add(code)
        for key in _spellings(name):
            if key in members:
                yield (*route, key)
        for key, member in _worth_a_look(value, members):
            if type(member) in _PLAIN or id(member) in seen:
                continue
            seen.add(id(member))
            if _name_of(member) == name:
                yield (*route, key)
            elif len(route) < _MAX_DEPTH and _may_hold_tools(member, package):
                queue.append((member, (*route, key)))


def _worth_a_look(value: Any, members: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """Of a module's globals, only those that its functions use are followed. Others count by their own names."""
    if type(value) is dict and "__builtins__" in value:
        return []
    items = [item for item in list(islice(members.items(), _MAX_ITEMS)) if type(item[0]) in (str, int, object)]
    if (code := _code_of(value)) is not None:
        known = members[GLOBALS]
        items += [((GLOBALS, used), known[used]) for used in names_in(code) if used in known]
    return items


def _code_of(value: Any) -> CodeType | None:
    return value.f_code if type(value) is FrameType else value.__code__ if type(value) is FunctionType else None


def names_in(code: CodeType) -> Iterator[str]:
    """Those of its lambdas and comprehensions too."""
    yield from code.co_names
    for inner in code.co_consts:
        if type(inner) is CodeType:
            yield from names_in(inner)


def follow(route: Route, frames: list[FrameType], name: str) -> list[FunctionType]:
    value: Any = frames[route[0]]
    for step in route[1:]:
        for key in step if type(step) is tuple else (step,):
            value = members_of(value).get(key)
    return _functions_in(value) if key in _spellings(name) or _name_of(value) == name else []


def members_of(value: Any) -> Mapping[Any, Any]:
    kind = type(value)
    if kind is dict:
        return value  # type: ignore[no-any-return]
    if kind is FrameType:
        return {**stack.variables(value), GLOBALS: value.f_globals}
    if kind is FunctionType:
        members = {GLOBALS: value.__globals__}
        for variable, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                members[variable] = cell.cell_contents
        return members
    if kind is list or kind is tuple:
        return dict(enumerate(value[:_MAX_ITEMS]))
    if issubclass(kind, dict):
        return dict(dict.items(value))
    if issubclass(kind, type):
        return type.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    return _fields(value) if kind is ModuleType else {**_fields(value), _CLASSES: kind.__mro__}


def _fields(value: Any) -> Mapping[str, Any]:
    fields: dict[str, Any] = {}
    kind: type = type(value)
    for name, reader in _readers(kind):
        with suppress(AttributeError):  # an empty slot
            if name == "__dict__":
                return reader.__get__(value)  # type: ignore[no-any-return]
            fields[name] = reader.__get__(value)
    return fields


@lru_cache(maxsize=1024)
def _readers(kind: type) -> list[tuple[str, Any]]:
    """The interpreter's own descriptors for an instance's fields. A proxy has none that can be trusted not to load."""
    members = _class_members(kind)
    if hasattr(members.get("__wrapped__"), "__set__"):
        return []
    if type(reader := members.get("__dict__")) in (GetSetDescriptorType, MemberDescriptorType):
        return [("__dict__", reader)]
    return [(name, each) for name, each in members.items() if type(each) is MemberDescriptorType]


def _class_members(kind: type) -> dict[str, Any]:
    return {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}


def _name_of(value: Any) -> object:
    kind = type(value)
    if kind is MethodType:
        return _name_of(value.__func__)
    if kind is FunctionType:
        return value.__name__
    if kind is dict or issubclass(kind, type):
        name = members_of(value).get("name")
    else:
        name = _fields(value).get("name", vars(kind).get("name"))
    return name if type(name) is str else None


def _may_hold_tools(value: Any, package: str) -> bool:
    """Tables, and what the application or the frame's own package has defined. Messages hold none."""
    kind = type(value)
    if issubclass(kind, dict):
        return not dict.__contains__(value, "role")
    if kind in (list, tuple, MethodType) or kind.__name__ == "SimpleNamespace":
        return True
    if kind is FunctionType:
        home = value.__globals__
    else:
        module = value if kind is ModuleType else sys.modules.get((value if kind is type else kind).__module__)
        home = _fields(module)
    owner = _package(home)
    return owner != "spanloom" and (owner == package or not stack.is_installed(home.get("__file__") or "<frozen "))


def _package(module: Mapping[str, Any]) -> str:
    return str(module.get("__name__")).partition(".")[0]


def _functions_in(value: Any, depth: int = 0) -> list[FunctionType]:
    """What runs when a table's entry is called, or is used as a record of a tool."""
    kind = type(value)
    if kind is FunctionType:
        return [value] if can_detour(value) and _package(value.__globals__) != "spanloom" else []
    if kind in _PLAIN or depth > 3 or kind is ModuleType:
        return []
    if kind in (MethodType, staticmethod, classmethod):
        inner = [value.__func__]
    elif kind is partial:
        inner = [value.func]
    elif issubclass(kind, tuple | list):
        inner = [each for each in list(value)[:_MAX_FOUND] if callable(each)]
    else:
        fields = members_of(value)
        inner = [fields[each] for each in ("__wrapped__", *_HOLDERS) if callable(fields.get(each))]
        if not inner and kind is not dict:
            methods = _class_members(value if issubclass(kind, type) else kind)
            inner = [methods[each] for each in _METHODS if each in methods]
    return [function for each in inner for function in _functions_in(each, depth + 1)]


@lru_cache(maxsize=1024)
def _spellings(name: str) -> tuple[str, ...]:
    """As a key, a variable, or a method that is looked up with `getattr`."""
    word = name.replace("-", "_").replace(".", "_")
    return tuple(dict.fromkeys((name, *(prefix + word for prefix in _PREFIXES), f"{word}_tool")))
