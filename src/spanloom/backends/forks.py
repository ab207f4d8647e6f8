"""Keeps the backends' threads, locks and queues sound across `os.fork`."""

import os
import time
from _thread import allocate_lock, get_ident
from typing import Protocol
from weakref import ref


class _Resettable(Protocol):
    def reset(self) -> None: ...


_registered: list[ref[_Resettable]] = []  # a list can be copied while another thread adds to it
_holding: dict[int, list["ForkFence"]] = {}


def reset_in_children(owner: _Resettable) -> None:
    _registered.append(ref(owner, _registered.remove))


def _owners() -> list[_Resettable]:
    return [owner for reference in _registered.copy() if (owner := reference()) is not None]


class ForkFence:
    """A lock around work that a fork should not interrupt. A fork waits until that work is `patience` seconds old."""

    def __init__(self, patience: float) -> None:
        self._patience, self._since = patience, 0.0
        self.reset()
        reset_in_children(self)

    def reset(self) -> None:
        self.lock = allocate_lock()

    def __enter__(self) -> None:
        self._since = time.monotonic()
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()

    def hold(self) -> bool:
        return self.lock.acquire(timeout=max(self._since + self._patience - time.monotonic(), 0.01))


def _before() -> None:
    _holding[get_ident()] = [owner for owner in _owners() if isinstance(owner, ForkFence) and owner.hold()]


def _in_parent() -> None:
    for fence in _holding.pop(get_ident(), ()):
        fence.lock.release()


def _in_child() -> None:
    _holding.clear()
    for owner in _owners():
        owner.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
