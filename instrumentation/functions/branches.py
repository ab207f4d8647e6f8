"""Finds the function to which an `if` or a `match` sends a tool of another name."""

import ast
import linecache
from collections.abc import Iterable, Iterator
from types import CodeType

_CONVERSIONS = frozenset(("str", "repr", "int", "float", "bool", "list", "dict", "tuple", "len", "print"))
_PLUMBING = frozenset(("dumps", "loads", "append", "strip", "lower", "upper", "debug", "info"))


def mentions(code: CodeType, tool: str) -> bool:
    return any(
        each == tool if type(each) is str else type(each) in (tuple, frozenset) and tool in each
        for each in code.co_consts
    )


def served_by(codes: Iterable[CodeType], tool: str) -> str | None:
    """The name of the one function that the tool's branches call. Of two, either may be only a check or a helper."""
    statements = [each for code in codes for branch in _branches(code, tool) for each in branch]
    work = [(statement, call) for statement in statements for call in ast.walk(statement) if _does_work(call)]
    names = {_callee(call) for _, call in work}
    return names.pop() if len(names) == 1 and all(_is_the_result(call, of) for of, call in work) else None


def _branches(code: CodeType, tool: str) -> Iterator[list[ast.stmt]]:
    # Not `inspect.getsource`, which looks through every loaded module.
    last = max(end or 0 for _, end, _, _ in code.co_positions())
    source = "".join(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last])
    try:
        tree = ast.parse(f"if 1:\n{source}" if source[:1].isspace() else source)
    except (SyntaxError, ValueError):
        return
    nodes = list(ast.walk(tree))
    if any(isinstance(it, ast.Return) and type(getattr(it.value, "value", None)) is bool for it in nodes):
        return  # it tells something about a tool, such as whether it needs approval
    chained = {each for node in nodes if isinstance(node, ast.If) and node.orelse for each in (node, *node.orelse)}
    for node in nodes:
        match node:
            case ast.If(test=ast.Compare(left=left, ops=[ast.Eq() | ast.In()], comparators=[right]), body=body):
                # After a lone `if` the function goes on, so the tool's work may be yet to come.
                if (_names(left, tool) or _names(right, tool)) and (node in chained or _returns(body[-1])):
                    yield body
            case ast.match_case(pattern=pattern, body=body) if _names(pattern, tool):
                yield body


def _returns(statement: ast.stmt) -> bool:
    return isinstance(statement.body[-1] if isinstance(statement, ast.Try) else statement, ast.Return)


def _names(node: ast.AST, tool: str) -> bool:
    match node:
        case ast.Tuple(elts=several) | ast.List(elts=several) | ast.Set(elts=several):
            return any(_names(each, tool) for each in several)
        case ast.MatchOr(patterns=patterns):
            return any(_names(each, tool) for each in patterns)
        case ast.Constant(value=value) | ast.MatchValue(value=ast.Constant(value=value)):
            return value == tool
    return False


def _callee(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return name
    return None


def _does_work(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    if _callee(node) == "get":  # of the arguments, and not of a URL
        return not (node.args and isinstance(key := node.args[0], ast.Constant) and str(key.value).isidentifier())
    return _callee(node) not in (_CONVERSIONS if isinstance(node.func, ast.Name) else _PLUMBING)


def _is_the_result(call: ast.AST, node: ast.AST | None) -> bool:
    """Whether its value is returned or kept, at most made into text. In `PRICES[key_for(item)]` it is not."""
    match node:
        case _ if node is call:
            return True
        case ast.Return(value=inner) | ast.Assign(value=inner) | ast.AnnAssign(value=inner) | ast.Await(value=inner):
            return _is_the_result(call, inner)
        case ast.Expr(value=ast.Call(args=[inner]) as kept) if _callee(kept) == "append":
            return _is_the_result(call, inner)
        case ast.Call(args=[inner, *_]) if _callee(node) in ("str", "dumps"):
            return _is_the_result(call, inner)
        case ast.Try(body=body):
            return any(_is_the_result(call, each) for each in body)
    return False
