"""The one way to observe a library: functions, methods of every kind, coroutines and generators."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from spanloom.core.guard import contained
from spanloom.core.patching import Function, patch
from spanloom.instrumentation.wrapping import Begin, Hook, Watch, wrapped

__all__ = ["Begin", "Hook", "Watch", "following", "watch", "watch_family"]


def watch(
    owner: Any, name: str, hook: Begin, *, optional: bool = False, at_call: bool = False, follow: bool = False
) -> None:
    """Call `hook`, with the same arguments, before each run of `owner.name`. It cannot change the outcome.

    To see how the run ends, the hook is a generator (a `Hook`), or returns a `Watch`. A function takes any number of
    hooks, each once; the last is the outermost.

    optional: only some supported versions have the function.
    at_call: run the hook where a coroutine is made, not in the task that awaits it.
    follow: if the function returns a generator or coroutine, the run lasts until that ends.
    """
    patch(owner, name, partial(wrapped, begin=hook, at_call=at_call, follow=follow), optional=optional, key=hook)


def following(watching: Watch, generator: Any) -> Any:
    """The generator in a result, for a run that lasts until that ends. Any other value ends the run at once."""
    return wrapped(lambda: generator, lambda: watching, follow=True)()


def watch_family(base: Any, hooks: Mapping[str, Begin]) -> None:
    """Watch methods on a class and on every subclass, present or future, that overrides them."""

    def watch_class(cls: type[Any]) -> None:
        for name, hook in hooks.items():
            if inspect.isfunction(inspect.getattr_static(cls, name, None)):
                watch(cls, name, hook)
        for subclass in cls.__subclasses__():
            watch_class(subclass)

    def including_new(original: Function) -> Function:
        def init_subclass(cls: Any, /, **options: Any) -> None:
            if inherited:
                super(base, cls).__init_subclass__(**options)
            else:
                original(cls, **options)
            with contained:
                watch_class(cls)

        return init_subclass

    inherited = "__init_subclass__" not in vars(base)
    patch(base, "__init_subclass__", including_new, key=hooks)
    watch_class(base)
