"""Keeps gevent's monkey-patching sound, although the launcher has started a thread before it: the metric reader's."""

import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from spanloom.core.guard import contained
from spanloom.core.patching import Function, patch, when_imported

_restarts: list[Callable[[], None]] = []
_patched = False


def prepare(reader_class: type) -> None:
    """Call it before a reader is made."""
    patch(reader_class, "_at_fork_reinit", _after_gevent_s_hook, optional=True)
    when_imported("gevent.monkey", lambda monkey: patch(monkey, "patch_thread", _mending), key=prepare)


def _after_gevent_s_hook(restart: Function) -> Function:
    """That hook expects a forked child to have one thread, and prints a traceback otherwise."""

    def wrapper(reader: Any) -> None:
        if _patched:
            _restarts.append(partial(restart, reader))
        else:
            restart(reader)

    return wrapper


def _mending(patch_thread: Function) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        global _patched
        result = patch_thread(*args, **kwargs)
        with contained:
            if not _patched and hasattr(os, "register_at_fork"):
                _patched = True
                _renew_pool_lock()
                hooks = getattr(sys.modules.get("gevent.threading"), "_ForkHooks", None)
                patch(hooks, "_stop_running_greenlets_in_child", _without_native_threads, optional=True)
                os.register_at_fork(after_in_child=_in_child)  # not the runtime's hook: this must follow gevent's
        return result

    return wrapper


def _without_native_threads(stop: Function) -> Function:
    """From Python 3.13, gevent takes every thread of a forked child for a greenlet. Python has ended the others."""

    def is_native(thread: object) -> bool:
        return any(
            type(value).__module__ == "_thread" and hasattr(value, "_set_done") for value in vars(thread).values()
        )

    def wrapper(hooks: Any) -> Any:
        with contained:
            threads = hooks._before_fork_active.items()
            hooks._before_fork_active = {ident: thread for ident, thread in threads if not is_native(thread)}
        return stop(hooks)

    return wrapper


def _renew_pool_lock() -> None:
    """With a second thread running, gevent leaves this lock native, and two greenlets that submit work deadlock."""
    if pools := sys.modules.get("concurrent.futures.thread"):
        vars(pools)["_global_shutdown_lock"] = threading.Lock()


def _in_child() -> None:
    _renew_pool_lock()
    while _restarts:
        _restarts.pop()()
