"""Reads the agent's source ahead of a model call, to see where a request for one tool would go.

A function with the tool's name proves nothing: the loop may do the work in an `if`, or send it to a server. No hook
sees every file, driver and socket, so this has to be known before the request arrives. None of the agent's code runs.
"""

import ast
import builtins
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, Protocol

from spanloom.instrumentation.functions.finding import members_of
from spanloom.instrumentation.tasks import stack
from spanloom.workbench.regression.replay import sources
from spanloom.workbench.regression.replay.sources import UNKNOWN, Made, attribute, own_function, unwrapped

Names = dict[str, Any]
_HELD = object()
"""A value that is worked out from the tool's function or its table, such as `TOOLS[name]`."""
_MAX_DEPTH = 12
_BY_TEXT = (globals, locals, eval, sys.modules)
_RUNNERS = frozenset(
    """submit map starmap to_thread run_in_executor run_sync run_in_threadpool sync_to_async Thread apply apply_async
    start_soon spawn""".split()  # noqa: SIM905
)
_ON_DATA = frozenset(
    """get items keys values append extend pop copy setdefault index format join split strip lower upper replace
    startswith endswith encode decode dumps loads model_dump model_dump_json model_validate model_validate_json
    debug info warning error exception signature iscoroutinefunction""".split()  # noqa: SIM905
)
_OF_REQUESTS = ("tool_calls", "function_call", "function_calls", "functionCall", "tool_use", "toolUse", "arguments")
_INVOKERS = frozenset(("func", "fn", "function", "handler", "run", "arun", "invoke", "ainvoke", "execute", "call"))


@dataclass
class Path:
    """What a stretch of code may do with the request."""

    reaches: bool = False  # the tool's function
    handed: set[str] = field(default_factory=set)  # the expressions that the function is called with, right here
    passed: set[str] = field(default_factory=set)  # those that are given to code which calls it
    acts: list[tuple[str, set[str]]] = field(default_factory=list)  # the place and expressions of each other call
    exits: bool = False

    def add(self, other: "Path") -> None:
        self.reaches |= other.reaches
        self.handed |= other.handed
        self.passed |= other.passed
        self.acts += other.acts


@dataclass
class CodeScope:
    code: CodeType
    home: Names
    names: Names
    path: Path = field(default_factory=Path)
    returned: list[Any] = field(default_factory=list)
    detours: list[tuple[Path, bool]] = field(default_factory=list)  # branches that miss it, and whether by a setting
    results: set[str] = field(default_factory=set)  # the variables that get the function's result
    own_results: dict[str, str] = field(default_factory=dict)  # those that the tool's branch sets without it, and where
    running: ast.AST | None = None  # the call in progress, which has a frame of its own


class SoughtTool(Protocol):
    name: str
    offered: set[str]  # the names of all the tools
    is_declared: bool

    def is_function(self, value: Any) -> bool: ...

    def is_in(self, value: Any) -> bool: ...


class SourceReader:
    def __init__(self, tool: SoughtTool) -> None:
        self.name, self._offered, self._tool, self._is_tool = tool.name, tool.offered, tool, tool.is_function
        self.whole = Path()
        self.by_name: str | None = None
        """The place of a call in a branch that is this tool's own, and that does not reach its function."""
        self.reads_requests = False
        self.is_chosen = False
        """Whether the function is picked by the tool's name, and not just called for some other end."""
        self.rival: str | None = None
        """The place of a call that may get the tool's arguments in its function's stead."""
        self._read: dict[tuple[Any, ...], tuple[Path, Any]] = {}
        self._kept: list[Any] = []  # or their ids could be used again
        self._depth = 0

    @property
    def elsewhere(self) -> str | None:
        """The place where the tool may be carried out without its function."""
        return self.rival or (None if self.is_chosen else self.by_name)

    def ahead_of(self, frame: FrameType) -> None:
        if (tree := sources.definition(frame.f_code)) is not None:
            scope = CodeScope(frame.f_code, frame.f_globals, dict(stack.variables(frame)))
            scope.running, ahead = sources.running_call(tree, frame), sources.ahead(tree, frame.f_lineno)
            for name in sources.assigned(ahead):  # they still have the values of the loop's last round
                if not self._is_held(scope.names.get(name, UNKNOWN)):
                    scope.names[name] = UNKNOWN
            self.whole.add(self._body(ahead, scope))

    def all_of(self, function: Any) -> None:
        self.whole.add(self._enter(function, [], {})[0])

    def _body(self, body: Sequence[ast.AST], scope: CodeScope) -> Path:
        self._block(body, scope)
        for branch, is_setting in scope.detours:
            arguments = scope.path.handed | (scope.path.passed if is_setting else set())
            self.rival = self.rival or next((place for place, used in branch.acts if used & arguments), None)
        self.rival = self.rival or next((scope.own_results[it] for it in scope.results & {*scope.own_results}), None)
        return scope.path

    def _block(self, body: Iterable[ast.AST], scope: CodeScope) -> None:
        for node in body:
            if not scope.path.exits:
                self._value(node, scope)

    def _aside(self, body: Iterable[ast.AST], scope: CodeScope) -> Path:
        """Code that may or may not run."""
        outer, scope.path = scope.path, Path()
        self._block(body, scope)
        inner, scope.path = scope.path, outer
        outer.add(inner)
        return inner

    def _choice(self, test: ast.AST, options: list[tuple[bool | None, Sequence[ast.AST]]], scope: CodeScope) -> None:
        """Each option has whether the tool's name takes it, where that can be told."""
        paths: list[Path] = []
        for is_taken, body in options:
            if is_taken is not False:
                paths.append(path := self._aside(body, scope))
                self.is_chosen |= bool(is_taken and path.reaches)
                if is_taken and path.acts and not path.reaches:
                    self.by_name = self.by_name or path.acts[0][0]
                    scope.own_results |= dict.fromkeys(sources.assigned(body), path.acts[0][0])
            if is_taken:
                break
        is_setting = not sources.variables_in([test], lambda name: self._named(name, scope) is UNKNOWN)
        others = any(path.reaches for path in paths)
        scope.detours += [(path, is_setting) for path in paths if not path.reaches and (others or path.exits)]
        scope.path.exits = bool(paths) and all(path.exits for path in paths)

    def _decides(self, test: ast.AST, scope: CodeScope) -> bool | None:
        """A test's outcome, if it is about tools' names."""
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                return None if (inner := self._decides(operand, scope)) is None else not inner
            case ast.BoolOp(op, parts):
                found, settles = {self._decides(part, scope) for part in parts}, isinstance(op, ast.Or)
                return settles if settles in found else None if None in found else not settles
            case ast.Compare(left, [ast.Eq() | ast.NotEq() | ast.In() | ast.NotIn() as op], [right]):
                sides = [texts for side in (left, right) if (texts := self._texts(side, scope))]
                if len(sides) == 1 and sides[0] & self._offered:
                    return (self.name in sides[0]) == isinstance(op, ast.Eq | ast.In)
            case ast.Call(ast.Attribute(_, "startswith" | "endswith" as method), [part]):
                ends = tuple(self._texts(part, scope))
                if any(getattr(name, method)(ends) for name in self._offered):
                    return bool(getattr(self.name, method)(ends))
        return None

    def _texts(self, node: ast.AST, scope: CodeScope) -> set[str]:
        if isinstance(node, ast.Tuple | ast.List | ast.Set):
            return {text for item in node.elts for text in self._texts(item, scope)}
        is_plain = isinstance(node, ast.Constant | ast.Name | ast.Attribute) and not sources.has_call(node)
        value = self._value(node, scope) if is_plain else None
        items: Any = value if type(value) in (dict, set, frozenset, list, tuple) else [value]
        return {item for item in items if issubclass(type(item), str)}

    def _matches(self, case: ast.match_case, scope: CodeScope) -> bool | None:
        values = [each.value for each in ast.walk(case.pattern) if isinstance(each, ast.MatchValue)]
        if (texts := {text for value in values for text in self._texts(value, scope)}) & self._offered:
            return (None if case.guard else True) if self.name in texts else False
        return self._decides(case.guard, scope) if case.guard else None

    def _value(self, node: ast.AST, scope: CodeScope) -> Any:
        """Follows a statement or an expression. Its value is the real one, `_HELD` or `UNKNOWN`."""
        self.reads_requests |= getattr(node, "attr" if isinstance(node, ast.Attribute) else "value", 0) in _OF_REQUESTS
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._named(name, scope)
            case ast.Subscript(ctx=ast.Store() | ast.Del()):  # a shelf or a cache may be behind it
                scope.path.acts.append((f"{scope.code.co_filename}:{node.lineno}", set()))
            case ast.Attribute(inner, name):
                return self._attribute(self._value(inner, scope), name)
            case ast.Subscript(inner, ast.Constant(key)):
                table = self._value(inner, scope)
                is_known = type(table) is dict and key in table and not _is_text(table[key])
                return table[key] if is_known else self._derived([table])
            case ast.Call() if node is not scope.running:
                return self._call(node, scope)
            case ast.If(test, body, other) | ast.IfExp(test, body, other):
                self._value(test, scope)
                branches = [each if isinstance(each, list) else [each] for each in (body, other)]
                is_taken = self._decides(test, scope)
                self._choice(test, [(is_taken, branches[0]), (is_taken is False or None, branches[1])], scope)
                chosen = [each for each in (body, other) if isinstance(each, ast.Name | ast.Attribute | ast.Subscript)]
                return self._derived([self._value(each, scope) for each in chosen])
            case ast.Match(subject, cases):
                self._value(subject, scope)
                options = [(self._matches(case, scope), case.body) for case in cases]
                self._choice(subject, [*options, *[(None, [])] * (not sources.is_exhaustive(cases))], scope)
            case ast.For(target, items, body, other) | ast.AsyncFor(target, items, body, other):
                self._bind([target], self._derived([self._value(items, scope)]), scope)
                self._aside(body, scope), self._aside(other, scope)
            case ast.While(test, body, other):
                self._aside([test, *body], scope), self._aside(other, scope)
            case ast.Try() | ast.TryStar():
                tried = [[*node.body, *node.orelse], *(handler.body for handler in node.handlers)]
                paths = [self._aside(body, scope) for body in tried]
                scope.path.exits = self._aside(node.finalbody, scope).exits or all(path.exits for path in paths)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                self._block([*items, *body], scope)
            case ast.withitem(value, target) | ast.AnnAssign(target, _, value) | ast.NamedExpr(target, value) if value:
                return self._bind([target] if target else [], self._value(value, scope), scope)
            case ast.Assign(targets, value):
                had_reached, scope.path.reaches = scope.path.reaches, False
                self._bind(targets, self._value(value, scope), scope)
                scope.results |= sources.assigned(targets) if scope.path.reaches else set()
                scope.path.reaches |= had_reached
            case ast.comprehension(target, items, tests):
                self._bind([target], self._derived([self._value(items, scope)]), scope)
                self._block(tests, scope)
            case ast.Return() | ast.Raise() | ast.Continue() | ast.Break():
                scope.returned += [self._value(each, scope) for each in ast.iter_child_nodes(node)]
                scope.path.exits = True
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
                scope.names |= {each.arg: UNKNOWN for each in ast.walk(node.args) if isinstance(each, ast.arg)}
                self._aside(sources.ahead(node, 0), scope)
                scope.names |= {self.name: _HELD} if getattr(node, "name", None) == self.name else {}
            case ast.Import() | ast.ImportFrom():
                scope.names |= sources.imported(node, scope.home)
            case ast.Call() | ast.ClassDef():
                pass
            case _:
                # A comprehension's variables are set before its items are made.
                parts = sorted(ast.iter_child_nodes(node), key=lambda part: not isinstance(part, ast.comprehension))
                values = [self._value(part, scope) for part in parts]
                return UNKNOWN if isinstance(node, ast.Compare | ast.JoinedStr) else self._derived(values)
        return UNKNOWN

    def _attribute(self, owner: Any, name: str) -> Any:
        found = owner if owner is _HELD else attribute(owner, name)
        if type(found) is sources.Getter:
            return self._enter(found.method, [], {})[1]
        is_opaque = found is UNKNOWN or (type(found) is MethodType and not own_function(found))
        is_unset = type(owner) is Made and name in owner.fields
        return self._derived([owner]) if is_opaque and not (is_unset or self._is_tool(found)) else found

    def _call(self, node: ast.Call, scope: CodeScope) -> Any:
        callee, path = self._value(node.func, scope), scope.path
        given = [self._value(each, scope) for each in node.args]
        keywords = {each.arg: self._value(each.value, scope) for each in node.keywords}
        word = node.func.attr if isinstance(node.func, ast.Attribute) else getattr(node.func, "id", "")
        values, is_method = [*given, *keywords.values()], isinstance(node.func, ast.Attribute)
        used = sources.variables_in([*node.args, *node.keywords], lambda name: self._named(name, scope) is UNKNOWN)
        is_lookup = is_method and (word in _ON_DATA or not (values or word in _INVOKERS))
        is_run = word in _RUNNERS and any(each is _HELD or self._is_tool(each) for each in values)
        is_mcp = word == "call_tool" and self._tool.is_declared and not own_function(callee)
        if self._is_tool(callee) or (callee is _HELD and not is_lookup) or is_run or is_mcp:
            self.is_chosen |= not self._is_tool(callee)
            path.add(Path(reaches=True, handed=used))
            return UNKNOWN
        inner = [self._enter(each, [], {})[0] for each in values]  # it may be called back
        if any(callee is each for each in _BY_TEXT) or callee is _HELD:
            result = _HELD
        elif own_function(callee) or sources.is_own_class(callee):
            called, result = self._enter(callee, given, keywords)
            inner.append(called)
        else:
            # Keywords do not count: `create(tools=schemas(TOOLS))` gives a reply, and no function.
            result = self._derived(given)
            is_builtin = word in vars(builtins) and word not in ("open", "exec") and not is_method
            is_harmless = is_builtin or word in _ON_DATA or word[:1].isupper() != (word == "Popen")
            inner.append(Path(acts=[] if is_harmless else [(f"{scope.code.co_filename}:{node.lineno}", used)]))
        if any(each.reaches for each in inner):
            path.add(Path(reaches=True, passed=used))
        else:
            path.acts += [(each.acts[0][0], used) for each in inner if each.acts]
        return result

    def _enter(self, callee: Any, given: list[Any], keywords: dict[Any, Any]) -> tuple[Path, Any]:
        """What a call of the application's own code does, and its value."""
        if sources.is_own_class(callee):
            made = Made(callee, keywords | dict(zip(getattr(callee, "__match_args__", ()), given, strict=False)))
            return self._enter(attribute(made, "__init__"), given, keywords)[0], made
        if (function := own_function(callee)) is None or self._is_tool(callee):
            return Path(), UNKNOWN
        if function.__name__ in self._offered - {self.name}:  # another tool's, which replay answers
            return Path(), UNKNOWN
        code, given = function.__code__, [*sources.receiver(callee), *given]
        key = (function, *map(id, given), *((name, id(value)) for name, value in keywords.items()))
        if key not in self._read and self._depth < _MAX_DEPTH and (tree := sources.definition(code)):
            self._read[key] = Path(), UNKNOWN  # for a recursion
            self._kept.append((given, keywords))
            names = dict.fromkeys((*code.co_varnames, *code.co_cellvars), UNKNOWN) | dict(members_of(function))
            names |= sources.bound(function, given, keywords, self._derived([*given, *keywords.values()]))
            scope = CodeScope(code, function.__globals__, names)
            self._depth += 1
            path = self._body(sources.ahead(tree, 0), scope)
            self._depth -= 1
            lone = scope.returned[0] if len(scope.returned) == 1 else self._derived(scope.returned)
            self._read[key] = path, UNKNOWN if _is_text(lone) else lone
        return self._read.get(key, (Path(), UNKNOWN))

    def _bind(self, targets: Sequence[ast.AST], value: Any, scope: CodeScope) -> Any:
        for target in targets:
            is_whole = isinstance(target, ast.Name)
            for name in {target.id} if isinstance(target, ast.Name) else sources.assigned([target]):
                if not self._is_held(scope.names.get(name, UNKNOWN)):  # another branch may have set it
                    scope.names[name] = value if is_whole and not _is_text(value) else self._derived([value])
            if isinstance(target, ast.Attribute) and type(owner := self._value(target.value, scope)) is Made:
                owner.fields[target.attr] = UNKNOWN if _is_text(value) else value
            if isinstance(target, ast.Subscript):
                self._value(target, scope)
                if self._is_held(value):
                    self._bind([target.value], _HELD, scope)
        return value

    def _named(self, name: str, scope: CodeScope) -> Any:
        return next((each[name] for each in (scope.names, scope.home, vars(builtins)) if name in each), UNKNOWN)

    def _derived(self, values: Iterable[Any]) -> Any:
        return _HELD if any(map(self._is_held, values)) else UNKNOWN

    def _is_held(self, value: Any) -> bool:
        if value is UNKNOWN or _is_text(value):
            return False
        if value is _HELD or value is sys.modules or self._is_tool(value):
            return True
        if type(value) is Made:
            return any(self._is_held(each) for each in (value.kind, *value.fields.values()) if type(each) is not Made)
        with suppress(RuntimeError):  # another thread has changed a table
            return type(unwrapped(value)) not in (FunctionType, MethodType) and self._tool.is_in(value)
        return False


def _is_text(value: Any) -> bool:
    return value is None or type(value) in (str, bytes, int, float, bool)
