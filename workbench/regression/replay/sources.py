"""The agent's code as syntax trees, and its objects as far as they can be read without running any of it."""

import ast
import linecache
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from inspect import CO_VARARGS, CO_VARKEYWORDS
from itertools import islice
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from wrapt import BoundFunctionWrapper, FunctionWrapper

from spanloom.instrumentation.functions.finding import members_of
from spanloom.instrumentation.tasks import stack

UNKNOWN = object()
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_MAX_WRAPPERS = 16


@dataclass(eq=False)
class Made:
    """Stands for an object that the code has yet to make."""

    kind: type
    fields: dict[Any, Any]


class Getter(NamedTuple):
    method: MethodType  # of a property


def definition(code: CodeType) -> Definition | None:
    """None without the source. A comprehension has none either: it is read as part of its function."""
    found = _definitions("".join(linecache.getlines(code.co_filename))).get((code.co_name, code.co_firstlineno), [])
    if len(found) < 2:
        return found[0] if found else None
    places = [(line, column) for line, _, column, end in code.co_positions() if line and column is not None and end]
    around = (node for node in found if all(_spans(node, *place) for place in places))
    return min(around, key=lambda node: (-node.lineno, -node.col_offset), default=found[0])


def is_readable(code: CodeType) -> bool:
    return bool(linecache.getlines(code.co_filename))


def _spans(node: Definition, line: int, column: int) -> bool:
    return (node.lineno, node.col_offset) <= (line, column) <= (node.end_lineno or 0, node.end_col_offset or 0)


@lru_cache(maxsize=256)
def _definitions(source: str) -> dict[tuple[str, int], list[Definition]]:
    found: dict[tuple[str, int], list[Definition]] = {}
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return found
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            found.setdefault((getattr(node, "name", "<lambda>"), first), []).append(node)
    return found


def ahead(tree: Definition, line: int) -> list[ast.stmt]:
    """The statements that may yet run, from this line on. In a loop, that is all of the loop."""
    return [ast.Return(tree.body)] if isinstance(tree, ast.Lambda) else list(_from(tree.body, line))


def _from(body: list[ast.stmt], line: int) -> Iterator[ast.stmt]:
    for node in (node for node in body if (node.end_lineno or 0) >= line):
        blocks = [getattr(node, name, []) for name in ("body", "orelse")]
        inside = next((it for it in blocks if it and it[0].lineno <= line <= it[-1].end_lineno), None)
        if inside and isinstance(node, ast.If | ast.With | ast.AsyncWith):
            yield from _from(inside, line)
        else:
            yield node


def running_call(tree: Definition, frame: FrameType) -> ast.AST | None:
    _, line, _, column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return next((node for node in calls if (node.end_lineno, node.end_col_offset) == (line, column)), None)


def assigned(nodes: Iterable[ast.AST]) -> set[str]:
    inner = [each for node in nodes for each in ast.walk(node)]
    names = {each.id for each in inner if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    return names | {each.name for each in inner if isinstance(each, ast.MatchAs) and each.name}


def has_call(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Call) for each in ast.walk(node))


def is_exhaustive(cases: Sequence[ast.match_case]) -> bool:
    last = cases[-1]
    return isinstance(last.pattern, ast.MatchAs) and not (last.pattern.pattern or last.guard)


def variables_in(nodes: Iterable[ast.AST], is_wanted: Callable[[str], bool]) -> set[str]:
    """Each wanted variable as it is used, such as `call.function.arguments`; and `args` for `args["order"]`."""
    found = set()
    for node in nodes:
        root = node = node.func.value if _is_bare_method(node) else node  # type: ignore[attr-defined]
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name):
            found |= variables_in(ast.iter_child_nodes(node), is_wanted)
        elif is_wanted(root.id):
            found.add(ast.unparse(node).removesuffix(".get"))
    return found


def _is_bare_method(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and not (node.args or node.keywords)


def imported(node: ast.Import | ast.ImportFrom, home: dict[str, Any]) -> dict[str, Any]:
    """Of the modules that are loaded by now."""
    if isinstance(node, ast.Import):
        paths = ((each.asname, each.name if each.asname else each.name.partition(".")[0]) for each in node.names)
        return {alias or path: sys.modules.get(path, UNKNOWN) for alias, path in paths}
    package = str(home.get("__package__") or "").rsplit(".", node.level - 1)[0] if node.level else ""
    module = sys.modules.get(".".join(filter(None, (package, node.module))), UNKNOWN)
    return {each.asname or each.name: attribute(module, each.name) for each in node.names}


def attribute(owner: Any, name: str) -> Any:
    if owner is UNKNOWN or issubclass(kind := type(owner), dict | list | tuple | str):
        return UNKNOWN
    if kind is FunctionType:
        return owner.__name__ if name == "__name__" else vars(owner).get(name, UNKNOWN)
    is_class = issubclass(kind, type)
    kind, fields = (owner.kind, owner.fields) if kind is Made else (kind, members_of(owner))
    if not is_class and name in fields:
        return fields[name]
    if name == "value" and "_value_" in fields:  # of an enum's member
        return fields["_value_"]
    bases = () if kind is ModuleType else type.mro(owner if is_class else kind)
    found: Any = next((vars(base)[name] for base in bases if name in vars(base)), UNKNOWN)
    getter = found.fget if type(found) is property else found.func if type(found) is cached_property else None
    if getter and own_function(getter):
        return Getter(MethodType(getter, owner))
    if type(found) is staticmethod:
        return found.__func__
    if type(function := found.__func__ if type(found) is classmethod else found) in (FunctionType, FunctionWrapper):
        return MethodType(function, owner)
    return UNKNOWN if hasattr(type(found), "__get__") else found


def layers(value: Any) -> Iterator[Any]:
    """A callable, and then what each of its wrappers calls."""
    for _ in range(_MAX_WRAPPERS):
        yield value
        if (kind := type(value)) is MethodType:
            value = value.__func__
        elif kind is partial:
            value = value.func
        elif kind in (FunctionWrapper, BoundFunctionWrapper) or (kind is FunctionType and "__wrapped__" in vars(value)):
            value = value.__wrapped__
        elif (kind is Made or is_own_class(kind)) and (call := attribute(value, "__call__")) is not UNKNOWN:
            value = call
        else:
            return


def unwrapped(value: Any) -> Any:
    return [*layers(value)][-1]


def own_function(value: Any) -> FunctionType | None:
    function = unwrapped(value)
    is_own = type(function) is FunctionType and is_own_code(function.__code__, function.__globals__)
    return function if is_own else None


def is_own_code(code: CodeType, home: dict[str, Any]) -> bool:
    return not stack.is_installed(code.co_filename) and str(home.get("__name__")).partition(".")[0] != "spanloom"


def is_own_class(value: Any) -> bool:
    if not issubclass(type(value), type) or str(value.__module__).startswith("spanloom."):
        return False
    return not stack.is_installed(getattr(sys.modules.get(value.__module__), "__file__", None) or "<frozen ")


def receiver(callee: Any) -> list[Any]:
    """The arguments that a method or a partial function brings along."""
    found: list[Any] = []
    for layer in layers(callee):
        found[:0] = [layer.__self__] if type(layer) is MethodType else layer.args if type(layer) is partial else ()
    return found


def bound(function: FunctionType, given: list[Any], keywords: dict[Any, Any], rest: Any) -> dict[str, Any]:
    """Its parameters' values. `*args` and `**kwargs` get `rest`."""
    code = function.__code__
    positional, count = code.co_varnames[: code.co_argcount], code.co_argcount + code.co_kwonlyargcount
    stars = bool(code.co_flags & CO_VARARGS) + bool(code.co_flags & CO_VARKEYWORDS)
    defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
    tables = {name: it for name, it in (defaults | (function.__kwdefaults__ or {})).items() if it and type(it) is dict}
    named = {name: value for name, value in keywords.items() if name in code.co_varnames[:count]}
    named |= zip(positional, given, strict=False)
    return dict.fromkeys(code.co_varnames[count : count + stars], rest) | tables | named
