"""Reroutes a function's calls for a while, whoever holds a reference to it, by lending it other code.

That code has the function's signature, file and first line, and passes the call on. The function's own code runs
unchanged, so coverage tools and debuggers see it as ever. `sys.monitoring` could not skip a body, and 3.11 lacks it.
"""

import ast
import sys
from collections.abc import Callable
from functools import lru_cache
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR, CO_VARARGS, CO_VARKEYWORDS
from types import CodeType, FunctionType
from typing import Any

from spanloom.core.patching import Function

_PLACEHOLDER = "the detour"
_SOURCE = """
def outer({free}):
    {kind}def _spanloom_relay({parameters}):
        {nonlocal_}
        try:
            {passing}
        except:
            "the detour".trim()
            raise
"""
_PASSING = {
    0: "return {}",
    CO_COROUTINE: "return await {}",
    CO_GENERATOR: "return (yield from {})",
    CO_ASYNC_GENERATOR: "async for _spanloom_item in {}: yield _spanloom_item",
}
_KINDS = CO_COROUTINE | CO_GENERATOR | CO_ASYNC_GENERATOR
_SHAPE = _KINDS | CO_VARARGS | CO_VARKEYWORDS


class Detour:
    """It lasts until all who have entered it have left. They hold one lock to enter, leave, pause or resume."""

    __slots__ = ("_copy", "_lent", "_users", "_wrapped", "code", "function", "run")

    def __init__(self, function: FunctionType, wrap: Callable[["Detour", Function], Function]) -> None:
        self.code = code = function.__code__
        self._copy = FunctionType(code, function.__globals__, function.__name__, None, function.__closure__)
        self.run = self._wrapped = wrap(self, self._copy)
        self.function, self._users = function, 0
        relay, place = _relay(
            code.co_varnames, code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount,
            code.co_flags & _SHAPE, code.co_freevars,
        )  # fmt: skip
        constants = relay.co_consts
        self._lent: CodeType | None = relay.replace(
            co_consts=(*constants[:place], self, *constants[place + 1 :], self),
            co_name=code.co_name,
            co_qualname=code.co_qualname,
            co_filename=code.co_filename,
            co_firstlineno=code.co_firstlineno,
        )
        function.__code__ = self._lent

    @classmethod
    def enter(cls, function: FunctionType, wrap: Callable[["Detour", Function], Function]) -> "Detour":
        """From now on, a call of `function` goes to what `wrap` makes of a copy of it."""
        code = function.__code__
        detour: Detour = code.co_consts[-1] if is_relay(code) else cls(function, wrap)
        detour._users += 1
        return detour

    def leave(self) -> None:
        self._users -= 1
        if not self._users:
            if self.function.__code__ is self._lent:  # or it has been reloaded since
                self.function.__code__ = self.code
            self._lent = None  # the garbage collector cannot see a cycle that goes through code

    def pause(self) -> bool:
        """Give the function its own code until `resume`, unless somebody has replaced `run` and counts on it."""
        if paused := self.run is self._wrapped and self.function.__code__ is self._lent:
            self.function.__code__ = self.code
        return paused

    def resume(self) -> None:
        if self._lent is not None and self.function.__code__ is self.code:
            self.function.__code__ = self._lent

    def trim(self) -> None:
        """Take the detour's frames out of the exception's traceback. A bare `raise` does not put them back."""
        error: Any = sys.exception()
        entry = error.__traceback__
        while entry is not None and entry.tb_frame.f_code is not self.code:
            entry = entry.tb_next
        if entry is not None:
            BaseException.with_traceback(error, entry)

    def __reduce__(self) -> tuple[Any, ...]:
        """For picklers that send a function's code, such as cloudpickle: what arrives needs no Spanloom."""
        return type, ("Detour", (), {"run": self._copy, "trim": int})


def is_relay(code: CodeType) -> bool:
    return bool(code.co_consts) and type(code.co_consts[-1]) is Detour


def can_detour(function: FunctionType) -> bool:
    """Whether no caller could tell. A generator's detour passes on its items, but not always what is sent into it."""
    return not function.__code__.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR)


@lru_cache(maxsize=1024)
def _relay(
    names: tuple[str, ...], positional_only: int, positional: int, keyword_only: int, flags: int, free: tuple[str, ...]
) -> tuple[CodeType, int]:
    """Code of this shape, all on one line, and the place among its constants where the detour goes."""
    keywords, rest = names[positional : positional + keyword_only], iter(names[positional + keyword_only :])
    star = [f"*{next(rest)}"] if flags & CO_VARARGS else []
    stars = [f"**{next(rest)}"] if flags & CO_VARKEYWORDS else []
    parameters = [*names[:positional], *(star or ["*"] * bool(keywords)), *keywords, *stars]
    if positional_only:
        parameters.insert(positional_only, "/")
    arguments = ", ".join([*names[:positional], *star, *(f"{name}={name}" for name in keywords), *stars])
    source = _SOURCE.format(
        free=", ".join(free),
        kind="async " if flags & (CO_COROUTINE | CO_ASYNC_GENERATOR) else "",
        parameters=", ".join(parameters),
        nonlocal_=f"nonlocal {', '.join(free)}" if free else "",
        passing=_PASSING[flags & _KINDS].format(f'"{_PLACEHOLDER}".run({arguments})'),
    )
    tree = ast.parse(source)
    for node in ast.walk(tree):
        vars(node).update(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
    code = compile(tree, "", "exec", dont_inherit=True)
    for _ in ("outer", "relay"):
        code = next(each for each in code.co_consts if type(each) is CodeType)
    return code, code.co_consts.index(_PLACEHOLDER)
