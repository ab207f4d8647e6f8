"""The code that waits for the running asyncio task or a pool's job, and is not on its stack."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import FrameType, FunctionType
from typing import Any
from weakref import ref

from spanloom.instrumentation.tasks import stack

_MAX_FUTURES = 16


def frames_of(worker: stack.Worker) -> list[FrameType]:
    """Where another thread or asyncio task stands now, from the innermost frame outwards."""
    if isinstance(worker, int):
        return _outwards(sys._current_frames().get(worker))
    task = worker()
    coroutine: Any = task and task.get_coro()
    if getattr(coroutine, "cr_running", False):  # a thread may begin its job before the task has got to its `await`
        for frames in map(_outwards, sys._current_frames().values()):
            if (outermost := coroutine.cr_frame) in frames:
                return frames[: frames.index(outermost) + 1]
    return stack.awaiting(worker)


def _outwards(frame: FrameType | None) -> list[FrameType]:
    found = []
    while frame is not None:
        found.append(frame)
        frame = frame.f_back
    return found


def tasks_awaiting(worker: stack.Worker) -> Iterator[stack.Worker]:
    """Directly, or through `gather`, `wait`, `wait_for`, `shield` or a task group; the nearest first."""
    if isinstance(worker, int) or (task := worker()) is None:
        return
    asyncio, futures = sys.modules["asyncio"], [task]
    for future in futures:  # it grows
        for callback, _ in list(getattr(future, "_callbacks", None) or ())[:_MAX_FUTURES]:
            for each in _woken_by(callback):
                if issubclass(type(each), asyncio.Future) and each not in futures and len(futures) < _MAX_FUTURES:
                    futures.append(each)
                    if isinstance(each, asyncio.Task):
                        yield ref(each)


def _woken_by(callback: Any) -> list[Any]:
    if type(callback) is partial:
        return list(callback.args)
    if type(callback) is FunctionType:
        found = [*(callback.__defaults__ or ())]
        for cell in callback.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                found.append(cell.cell_contents)
        return found
    owner = getattr(callback, "__self__", None)
    return [owner._parent_task if type(owner) is sys.modules["asyncio"].TaskGroup else owner]  # type: ignore[union-attr]
