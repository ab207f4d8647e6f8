"""Watches a library's function with one generator, which runs before and after it."""

from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

from opentelemetry.context import Context, get_current

from spanloom.instrumentation.patching import patch
from spanloom.instrumentation.wrapping import Watch, Wrap, watched

Hook = Generator[Context | None, tuple[Any, BaseException | None], None]
"""`result, error = yield context` runs the function in that context. Returning before the yield leaves it alone."""


def watch(owner: Any, name: str, hook: Callable[..., Hook], *, optional: bool = False) -> None:
    """Run `hook`, with the same arguments, around each call of `owner.name`. It cannot change the outcome."""
    patch(owner, name, around(hook), optional=optional)


def around(hook: Callable[..., Hook]) -> Wrap:
    def begin(*args: Any, **kwargs: Any) -> Watch | None:
        with suppress(StopIteration):
            return _Suspended(hook(*args, **kwargs))
        return None

    return watched(begin)


class _Suspended(Watch):
    def __init__(self, running: Hook) -> None:
        self.context = next(running) or get_current()
        self._running = running

    def finish(self, result: Any, error: BaseException | None) -> None:
        with suppress(StopIteration):
            self._running.send((result, error))
