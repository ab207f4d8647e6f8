"""Where a regression run puts a recorded result in the place of a decorated tool or retriever."""

from collections.abc import Callable
from typing import Any

from wrapt import FunctionWrapper

from spanloom.core.patching import Function

declared: set[tuple[str, str]] = set()
"""The span type and name of each function that can be replaced."""
choose: Callable[[str, str, Function], Function] | None = None
"""From those two and the function, what to run. None in a process that has never replayed."""


def replaceable(function: Function, span_type: str, name: str) -> Function:
    """The same kind of function. It stands outside the guard: if `choose` fails, the real one must not run."""
    declared.add((span_type, name))

    def run(original: Function, _: object, args: Any, kwargs: Any) -> Any:
        return (original if choose is None else choose(span_type, name, original))(*args, **kwargs)

    wrapper: Any = FunctionWrapper(function, run)
    return wrapper  # type: ignore[no-any-return]
