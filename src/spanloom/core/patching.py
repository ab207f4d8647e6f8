"""Puts a wrapper in the place of a library's function, and keeps what it takes to put the original back.

wrapt finds and sets the attribute. The wrapper is a plain function, not wrapt's proxy: a method bound through that
can be neither copied nor pickled, and costs three times as much to call.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import ClassMethodDescriptorType
from typing import Any
from weakref import WeakKeyDictionary

from wrapt import FunctionWrapper, apply_patch, register_post_import_hook, resolve_path

from spanloom.core.guard import contained, warn_once

Function = Callable[..., Any]
Wrap = Callable[[Function], Function]
_INHERITED = object()
_REPLACED = "_spanloom_replaced"


@dataclass(eq=False)
class _Patch:
    owner: Any
    name: str
    key: object
    before: Any
    after: Any


_applied: WeakKeyDictionary[_Patch, None] = WeakKeyDictionary()  # oldest first; each lives as long as its wrapper
_awaited: dict[tuple[str, object], Function] = {}


def patch(owner: Any, name: str, wrap: Wrap, *, optional: bool = False, key: object = None) -> None:
    """Replace `owner.name` with `wrap(original)`. Use it only to change a call; `hooks.watch` observes one.

    The same `key`, by default the code of `wrap`, is applied once. A missing target is reported, unless only some
    supported versions have it (`optional`).
    """
    with contained:
        original = getattr(owner, name, None)
        if original is None:
            if not optional:
                target = f"{getattr(owner, '__qualname__', None) or getattr(owner, '__name__', owner)}.{name}"
                warn_once(target, "this version has no %s, so what goes through it is not traced", target)
            return
        key = key or getattr(wrap, "__code__", wrap)
        earlier = getattr(original, "__spanloom__", ())
        if any(each.key == key for each in earlier):
            return
        found = resolve_path(owner, name)[2]
        kind: Any = staticmethod if isinstance(found, staticmethod) else None
        if isinstance(found, classmethod | ClassMethodDescriptorType):
            kind, original = classmethod, _unbound(found)
        wrapper: Any = functools.wraps(original)(wrap(original))
        done = _Patch(owner, name, key, vars(owner).get(name, _INHERITED), kind(wrapper) if kind else wrapper)
        wrapper.__spanloom__ = (*earlier, done)
        apply_patch(owner, name, done.after)
        _applied[done] = None


def replace(owner: Any, name: str, value: Any) -> None:
    """Set an attribute of one object, until `undo`."""
    done = _Patch(owner, name, None, vars(owner).get(name, _INHERITED), value)
    _keep(owner, [*vars(owner).get(_REPLACED, ()), done])
    setattr(owner, name, value)
    _applied[done] = None


def _keep(owner: Any, replaced: list[_Patch]) -> None:
    """On the object itself, so that they do not keep it alive."""
    vars(owner)[_REPLACED] = replaced
    if not replaced:
        del vars(owner)[_REPLACED]


def when_imported(module: str, then: Callable[[Any], object], key: object) -> None:
    """Pass `module` to `then` once it has loaded, unless `undo` comes first. The same `key` is taken once."""

    def hook(loaded: object) -> None:
        if _awaited.get((module, key)) is hook:
            with contained:
                then(loaded)

    if _awaited.setdefault((module, key), hook) is hook:
        register_post_import_hook(hook, module)


def undo(owner: Any = None) -> None:
    """Take back every patch, or those of one owner. One that somebody else has wrapped since must stay in place."""
    if owner is None:
        _awaited.clear()
    for done in reversed(list(_applied)):
        if (owner is None or done.owner is owner) and vars(done.owner).get(done.name, _INHERITED) is done.after:
            del _applied[done]
            if kept := vars(done.owner).get(_REPLACED):
                _keep(done.owner, [each for each in kept if each is not done])
            if done.before is _INHERITED:
                delattr(done.owner, done.name)
            else:
                apply_patch(done.owner, done.name, done.before)


def _unbound(method: Any) -> Function:
    """A class method as a function of the class. Another tracer's proxy around it works only when it is bound."""

    def call(_function: Function, _instance: object, args: Any, kwargs: Any) -> Any:
        return method.__get__(None, args[0])(*args[1:], **kwargs)

    unbound: Any = FunctionWrapper(getattr(method, "__func__", method), call)  # `inspect` still sees its kind
    return unbound  # type: ignore[no-any-return]
