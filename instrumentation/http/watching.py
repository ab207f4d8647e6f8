"""Watches the functions that every request of an application passes.

It does a part of what `hooks.watch` does, in one frame and with half the instructions.
"""

from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any

from opentelemetry.context import attach

from spanloom.core.guard import contained
from spanloom.core.patching import Function, patch
from spanloom.instrumentation.driver import restore
from spanloom.instrumentation.http.attempts import Attempt, SdkCall

Begin = Callable[[Any, Any], Attempt | SdkCall | None]
"""Takes a call's `args` and `kwargs`. None lets it pass unobserved."""


def watch(owner: Any, name: str, begin: Begin, optional: bool = False) -> None:
    patch(owner, name, lambda original: watched(original, begin), optional=optional, key=begin)


def watched(original: Function, begin: Begin) -> Function:
    def plain(*args: Any, **kwargs: Any) -> Any:
        try:
            begun = begin(args, kwargs)
        except Exception:
            begun = None
            with contained:  # unlike `try`, it has a cost where nothing is raised
                raise
        if begun is None:
            return original(*args, **kwargs)
        token = None if begun.context is None else attach(begun.context)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            _finish(begun, token, None, error)
            raise
        _finish(begun, token, result, None)
        return result

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        try:
            begun = begin(args, kwargs)
        except Exception:
            begun = None
            with contained:
                raise
        if begun is None:
            return await original(*args, **kwargs)
        token = None if begun.context is None else attach(begun.context)
        try:
            result = await original(*args, **kwargs)
        except BaseException as error:
            _finish(begun, token, None, error)
            raise
        _finish(begun, token, result, None)
        return result

    return coroutine if iscoroutinefunction(original) else plain


def _finish(begun: Attempt | SdkCall, token: object, result: Any, error: BaseException | None) -> None:
    try:
        if token is not None:
            restore(token)
        begun.finish(result, error)
    except Exception:
        with contained:
            raise
