"""Watches a function that all of an application's requests pass, at next to no cost to those for no model."""

from collections.abc import Callable
from typing import Any

from spanloom.core.patching import Function, patch
from spanloom.instrumentation.wrapping import Begin, wrapped

MayMatter = Callable[[Any, Any], object]
"""A quick test of a call's `args` and `kwargs`."""


def watch_some(owner: Any, name: str, may_matter: MayMatter, hook: Begin) -> None:
    """`hooks.watch`, for the calls that may matter. A coroutine function becomes a plain one that returns its own."""

    def wrap(original: Function) -> Function:
        watched = wrapped(original, hook)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                function = watched if may_matter(args, kwargs) else original
            except Exception:  # arguments in a form that the test does not know are for the hook to judge
                function = watched
            return function(*args, **kwargs)

        return wrapper

    patch(owner, name, wrap, key=hook)
