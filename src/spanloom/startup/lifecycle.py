"""Delivers what is queued however the process ends: normal exit, `os._exit` (forked workers) and SIGTERM."""

import _signal  # type: ignore[import-not-found]
import atexit
import os
import signal

# Bound now, before gevent can patch them: a signal handler may run in its hub, where no greenlet can wait.
from _thread import allocate_lock, get_ident, start_new_thread
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from typing import Any, NoReturn

from spanloom.core.guard import contained
from spanloom.core.patching import replace
from spanloom.runtime import runtime
from spanloom.startup import children

EXIT_SECONDS = 10.0  # only against a deadlock: the gate bounds its own wait for backends
_SERVERLESS = (
    "AWS_LAMBDA_FUNCTION_NAME",
    "FUNCTION_TARGET",  # Google Cloud Functions
    "FUNCTIONS_WORKER_RUNTIME",  # Azure Functions
    "FC_FUNCTION_NAME",  # Alibaba Function Compute
    "SCF_FUNCTIONNAME",  # Tencent Serverless Cloud Function
)
_set_handler, _get_handler = _signal.signal, _signal.getsignal


def is_serverless() -> bool:
    """Whether the platform may freeze this process as soon as a handler returns."""
    return any(os.environ.get(name) for name in _SERVERLESS)


def _bounded(work: Callable[[], object]) -> None:
    """Run work on another thread, since a signal may have stopped this one with a lock in hand."""
    done = allocate_lock()
    done.acquire()

    def run() -> None:
        with contained:
            work()
        done.release()

    try:
        start_new_thread(run, ())
    except RuntimeError:  # no new threads at interpreter shutdown
        run()
    done.acquire(timeout=EXIT_SECONDS)


@contextmanager
def _signals_held() -> Iterator[list[int]]:
    """Note signals in place of running their Python handlers, which may exit. Ctrl-C still interrupts."""
    held: list[int] = []
    handlers = {}
    try:
        with suppress(ValueError):  # not the main thread, which alone runs handlers
            for number in _signal.valid_signals():
                if callable(handler := _get_handler(number)) and handler is not signal.default_int_handler:
                    handlers[number] = _set_handler(number, lambda number, frame: held.append(number))
        yield held
    finally:
        for number, handler in handlers.items():
            _set_handler(number, handler)


class Ending:
    """Calls `shutdown` once as this process, or any forked from it, ends."""

    def __init__(self, flush: Callable[[float], object], shutdown: Callable[[], object]) -> None:
        self.flush, self.shutdown = flush, shutdown
        self._forking: set[int] = set()
        self._begin()
        self._watch_exit_now()
        if hasattr(os, "fork"):
            runtime.forks.in_child(self._in_child, self._hold_sigterm)
            _stand_in_for_default(self.on_sigterm)
            children.install()

    def come_first(self) -> None:
        """Exit hooks run latest first. After a provider's own, traces and metrics would each wait for the backend."""
        atexit.unregister(self.at_exit)
        atexit.register(self.at_exit)

    def withdraw(self) -> None:
        self._finished = True
        atexit.unregister(self.at_exit)
        if hasattr(os, "fork"):
            children.withdraw()
        if _get_handler(signal.SIGTERM) == self.on_sigterm:
            with suppress(ValueError):  # only the main thread may; the handler then ends the process all the same
                _set_handler(signal.SIGTERM, _signal.SIG_DFL)

    def _watch_exit_now(self) -> None:
        exit_ = os._exit

        @wraps(exit_, assigned=("__name__", "__qualname__", "__doc__"))
        def exit_now(status: int) -> NoReturn:
            try:
                self.finish()  # signals held meanwhile are dropped: without us, they would have found no process
            except BaseException:  # from a handler that ran just before the signals were held
                self.finish()
            finally:
                exit_(status)

        exit_now.__module__ = "os"  # so that it still pickles as `os._exit`
        replace(os, "_exit", exit_now)

    def _begin(self) -> None:
        self._pid = os.getpid()
        self._finishing = allocate_lock()
        self._finished = False

    def finish(self, run: Callable[[Callable[[], object]], object] = _bounded) -> list[int]:
        """Shut down, or wait for the thread that is doing so. It returns the signals that came meanwhile."""
        # A child that native code forked has had no reset, and holds a copy of its parent's spans.
        if self._pid != os.getpid():
            return []
        with _signals_held() as held:
            if self._finishing.acquire(timeout=EXIT_SECONDS):
                try:
                    if not self._finished:
                        self._finished = True
                        with contained:
                            run(self.shutdown)
                finally:
                    self._finishing.release()
        return held

    def at_exit(self) -> None:
        for number in self.finish(lambda work: work()):
            with suppress(SystemExit):  # the exit is under way
                signal.raise_signal(number)

    def on_sigterm(self, number: int, frame: object) -> None:
        if os.getpid() == 1:  # a container's first process does not die of a SIGTERM that it does not handle
            _bounded(lambda: self.flush(1.3))
        else:
            self.finish()
            _set_handler(signal.SIGTERM, _signal.SIG_DFL)
            os.kill(os.getpid(), signal.SIGTERM)

    def _hold_sigterm(self) -> Callable[[], None]:
        """Python forgets a handled signal that reaches a child just after the fork, so hold it until then."""
        if signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]):
            self._forking.add(get_ident())
        return self._release_sigterm

    def _release_sigterm(self) -> None:
        if get_ident() in self._forking:
            self._forking.remove(get_ident())
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def _in_child(self) -> None:
        self._begin()
        self._release_sigterm()


def _stand_in_for_default(handler: Callable[[int, Any], None]) -> None:
    """Run `handler` wherever SIGTERM would have its default effect, while `signal` still reports the default.

    Applications ask for the default before they install a handler, and restore it to die with the right status.
    """

    def seen(current: Any) -> Any:
        return _signal.SIG_DFL if current is handler else current

    def set_handler(number: int, new: Any, /) -> Any:
        return seen(_set_handler(number, handler if number == signal.SIGTERM and new == _signal.SIG_DFL else new))

    try:
        if _get_handler(signal.SIGTERM) == _signal.SIG_DFL:
            _set_handler(signal.SIGTERM, handler)
    except ValueError:  # only the main thread may set a handler
        return
    # `signal` looks these up at each call, so this also reaches `from signal import signal`.
    replace(_signal, "signal", set_handler)
    replace(_signal, "getsignal", lambda number, /: seen(_get_handler(number)))
