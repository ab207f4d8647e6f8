"""Replaces a library's functions, each on its own, and remembers what could not be replaced."""

import functools
from collections.abc import Callable
from typing import Any

from spanloom.core.guard import contained, warn_once

Function = Callable[..., Any]


def patch(owner: Any, name: str, wrap: Callable[[Function], Function], *, optional: bool = False) -> None:
    """Replace `owner.name`, a function of a class or module, with `wrap(original)`. Doing it twice changes nothing.

    A missing target is reported, unless only some supported versions have it (`optional`).
    """
    with contained:
        original = getattr(owner, name, None)
        if original is None:
            if not optional:
                target = f"{getattr(owner, '__qualname__', None) or getattr(owner, '__name__', owner)}.{name}"
                warn_once(target, "this version has no %s, so what goes through it is not traced", target)
        elif not getattr(original, "__spanloom__", False):
            wrapper = functools.wraps(original)(wrap(original))
            wrapper.__spanloom__ = True  # type: ignore[attr-defined]
            setattr(owner, name, wrapper)
