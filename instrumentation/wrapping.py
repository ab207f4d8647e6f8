"""Runs a function, coroutine or generator with a span current, and reports how it ended."""

import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import suppress
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any
from weakref import ref

from opentelemetry.context import Context, attach, get_current

from spanloom.core.guard import contained
from spanloom.core.patching import Function
from spanloom.instrumentation import driver

Hook = Generator[Context | None, tuple[Any, BaseException | None], None]
"""`result, error = yield context` runs the function in that context. Returning before the yield leaves it alone."""


class Watch:
    """One execution of a wrapped function."""

    context: Context
    """Current while the function's own code runs, and never across a yield."""

    def saw(self, item: Any) -> None:
        """Called with each item that a generator yields."""

    def finish(self, result: Any, error: BaseException | None) -> None:
        raise NotImplementedError


Begin = Callable[..., Watch | Hook | None]
"""Takes the wrapped function's arguments. None lets the call pass unobserved."""


def wrapped(original: Function, begin: Begin, *, at_call: bool = False, follow: bool = False) -> Function:
    """The same kind of function as the original, unless `at_call`. `hooks.watch` explains the options."""
    if at_call:
        return _function(original, begin, follow)
    if inspect.isasyncgenfunction(original):
        return _async_generator(lambda args, kwargs: (original(*args, **kwargs), _Steps(_begin(begin, args, kwargs))))
    if inspect.isgeneratorfunction(original):
        return _generator(lambda args, kwargs: (original(*args, **kwargs), _Steps(_begin(begin, args, kwargs))))
    return (_coroutine if inspect.iscoroutinefunction(original) else _function)(original, begin, follow)


class _Suspended(Watch):
    def __init__(self, running: Hook) -> None:
        self.context = next(running) or get_current()
        self._running = running

    def finish(self, result: Any, error: BaseException | None) -> None:
        with suppress(StopIteration):
            self._running.send((result, error))


def _begin(begin: Begin, args: Any, kwargs: Any) -> Watch | None:
    if driver.is_active():
        with contained:
            begun = begin(*args, **kwargs)
            if begun is None or isinstance(begun, Watch):
                return begun
            with suppress(StopIteration):
                return _Suspended(begun)
    return None


def _finish(watch: Watch, result: Any, error: BaseException | None) -> None:
    with contained:
        watch.finish(result, error)


def _returned(watch: Watch, result: Any, follow: bool) -> Any:
    if follow:
        if type(result) is CoroutineType:
            return _awaited(watch, lambda: result, follow)
        if type(result) in (GeneratorType, AsyncGeneratorType):
            steps = _ReturnedSteps(watch)
            return (_generator if type(result) is GeneratorType else _async_generator)(lambda *_: (result, steps))()
    _finish(watch, result, None)
    return result


def _function(original: Function, begin: Begin, follow: bool) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (watch := _begin(begin, args, kwargs)) is None:
            return original(*args, **kwargs)
        try:
            with driver.Attached(watch.context):
                result = original(*args, **kwargs)
        except BaseException as error:
            _finish(watch, None, error)
            raise
        return _returned(watch, result, follow)

    return wrapper


def _coroutine(original: Function, begin: Begin, follow: bool) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (watch := _begin(begin, args, kwargs)) is None:
            return await original(*args, **kwargs)
        return await _awaited(watch, partial(original, *args, **kwargs), follow)

    return wrapper


async def _awaited(watch: Watch, call: Function, follow: bool) -> Any:
    try:
        with driver.Attached(watch.context):
            result = await call()
    except BaseException as error:
        _finish(watch, None, error)
        raise
    return _returned(watch, result, follow)


class _Steps:
    """The life of a watched generator. `with steps:` goes around each of its steps."""

    __slots__ = ("__weakref__", "_alive", "_context", "_token", "_watch")

    def __init__(self, watch: Watch | None) -> None:
        self._watch = watch
        self._context = watch.context if watch is not None else None
        self._alive = ref(self)  # the garbage collector clears it before it closes the generator

    def __enter__(self) -> None:
        if self._context is None:
            return
        if self._alive() is not None:
            self._token: Any = attach(self._context)
        else:  # Python 3.11 may be collecting in the middle of setting a context variable, and crashes if we set one
            self._token, self._context = None, get_current()

    def saw(self, item: Any) -> None:
        if self._watch is not None:
            with contained:
                self._watch.saw(item)

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> None:
        if self._watch is None:
            return
        if self._token is not None:
            # A span that the generator itself holds across a yield is current again at its next step.
            self._context = get_current()
            driver.restore(self._token)
        elif self._context is not None and self._context is not get_current():  # it has let go of such a span
            attach(self._context)
        if error is not None:
            _finish(self._watch, None, None if isinstance(error, StopIteration | StopAsyncIteration) else error)


class _ReturnedSteps(_Steps):
    """Of a generator whose watch began before it. If it is dropped unread, none of its code runs to say so."""

    __slots__ = ()

    def __del__(self) -> None:
        if self._watch is not None and not hasattr(self, "_token"):
            _finish(self._watch, None, GeneratorExit())


_Open = Callable[[Any, Any], tuple[Any, _Steps]]
"""From a call's arguments, the generator to run."""


def _generator(open_: _Open) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner, steps = open_(args, kwargs)
        advance, value = inner.send, None
        while True:
            try:
                with steps:
                    item = advance(value)
            except StopIteration as stop:
                return stop.value
            finally:
                value = None  # an exception thrown in must not form a cycle with this frame
            steps.saw(item)
            try:
                advance, value = inner.send, (yield item)
            except BaseException as error:
                advance, value = inner.throw, error

    return wrapper


def _async_generator(open_: _Open) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner, steps = open_(args, kwargs)
        step = _first_step(inner)
        while True:
            try:
                with steps:
                    item = await step
            except StopAsyncIteration:
                return
            finally:
                step = None
            steps.saw(item)
            try:
                sent = yield item
            except BaseException as error:
                step = inner.athrow(error)
            else:
                step = inner.asend(sent)

    return wrapper


def _first_step(generator: AsyncGenerator[Any, Any]) -> Any:
    """Start a generator unseen by the event loop, which would close it and its wrapper at once and log the clash."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
