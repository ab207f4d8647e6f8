"""What the running code has in hand, read from its frames. That tells whose work it is doing; its thread does not."""

import dis
import os
import sys
from collections.abc import Iterator, Mapping
from inspect import CO_OPTIMIZED
from itertools import islice
from threading import get_ident
from types import CodeType, CoroutineType, FrameType
from typing import Any
from weakref import ref

from spanloom.core.frozen import parsed
from spanloom.instrumentation.tasks.history import call_mark, text_key

_MESSENGERS = frozenset(
    ("spanloom", "opentelemetry", "logging", "structlog", "loguru", "contextlib", "concurrent", "asyncio")
)
_STANDARD_LIBRARY = (os.path.join(os.path.dirname(os.__file__), ""), "<frozen ")
_HOLDERS = ("id", "choices", "message", "messages", "content", "text", "output", "tool_calls")
_ARGUMENTS = ("arguments", "input", "args")
_MAX_VALUES = 1024  # that are looked at in a frame
_MAX_ITEMS = 8  # of a list or a record
_MAX_CALLERS = 32
_OUR_REFERENCES = 3  # to a frame's variables: its own, ours, and that of `getrefcount`

Worker = int | ref[Any]
"""An asyncio task, or else a thread."""
Positions = Mapping[int, int]
"""How far each function on a stack had got. Frames themselves would keep the application's objects alive."""


def frames() -> Iterator[FrameType]:
    """From the code that called Spanloom or a logger, outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not is_messenger(frame):
            yield frame
        frame = frame.f_back


def is_messenger(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _MESSENGERS


def is_installed(file: str) -> bool:
    """Whether a file is the standard library's or an installed package's."""
    return file.startswith(_STANDARD_LIBRARY) or "site-packages" in file or "dist-packages" in file


def worker() -> Worker:
    asyncio: Any = sys.modules.get("asyncio")
    task = asyncio.current_task() if hasattr(asyncio, "current_task") and asyncio._get_running_loop() else None
    return get_ident() if task is None else ref(task)


def awaiting(waiter: Worker) -> list[FrameType]:
    """The frames of a suspended asyncio task, from the innermost outwards."""
    task = None if isinstance(waiter, int) else waiter()
    found, coroutine = [], task and task.get_coro()
    while type(coroutine) is CoroutineType and not coroutine.cr_running and coroutine.cr_frame is not None:
        found.append(coroutine.cr_frame)
        coroutine = coroutine.cr_await
    return found[::-1]


def positions() -> Positions:
    found, frame = {}, sys._getframe(4).f_back  # those are Spanloom's own
    for _ in range(_MAX_CALLERS):
        if frame is None:
            break
        found[id(frame) << 64 | id(frame.f_code)] = frame.f_lasti
        frame = frame.f_back
    return found


def progress(frame: FrameType, earlier: Positions) -> int | None:
    """Negative if the function has gone back since, as to its next job. None if it was not running then."""
    position = earlier.get(id(frame) << 64 | id(frame.f_code))
    return None if position is None else frame.f_lasti - position


def was_running(code: CodeType, earlier: Positions) -> bool:
    return any(key & (2**64 - 1) == id(code) for key in earlier)


def variables(frame: FrameType) -> Mapping[str, Any]:
    """Empty for a function that uses `locals()`: before Python 3.13, reading them would change that dict."""
    is_exposed = "locals" in frame.f_code.co_names and any(
        each.opname == "LOAD_GLOBAL" and each.argval == "locals" for each in dis.get_instructions(frame.f_code)
    )
    if is_exposed:
        return {}
    found = frame.f_locals
    if not _is_our_copy(frame) or sys.getrefcount(found) > _OUR_REFERENCES:
        return found
    copy = found.copy()
    found.clear()  # or it keeps alive what the function lets go of
    return copy


def _is_our_copy(frame: FrameType) -> bool:
    """Before Python 3.13 a frame keeps a copy of what was read. `exec` stores there, and a tracer writes it back."""
    return (
        sys.version_info < (3, 13)
        and bool(frame.f_code.co_flags & CO_OPTIMIZED)
        and "exec" not in frame.f_code.co_names
        and not (sys.gettrace() or sys.getprofile())
    )


def held(objects: list[Any]) -> set[int]:
    """The ids of those of these very objects that the callers have in a variable, or in a field of one."""
    wanted, found = set(map(id, objects)), set[int]()
    for frame in islice(frames(), _MAX_CALLERS):
        if found == wanted:
            break
        for value in list(variables(frame).values())[-_MAX_VALUES:]:
            found |= wanted.intersection(map(id, (value, *islice(fields_of(value).values(), _MAX_ITEMS))))
    return found


def marks_in(frame: FrameType) -> set[int]:
    """Keys of the texts and tool calls in a frame's variables, and in the replies and messages among them."""
    marks = set()
    values = list(variables(frame).values())[-_MAX_VALUES:]
    for value in values:  # it grows
        kind = type(value)  # not isinstance, to which a lazy object would answer by loading
        if kind is str:
            marks.add(text_key(value.strip()))
        elif len(values) > _MAX_VALUES:
            continue
        elif kind is list or kind is tuple:
            values += value[-_MAX_ITEMS:]
        elif fields := fields_of(value):
            call = fields_of(fields.get("function")) or fields
            if "name" in call and (name := next((name for name in _ARGUMENTS if name in call), None)):
                marks.add(call_mark(fields.get("call_id") or fields.get("id"), parsed(call[name])))
            values += [fields[name] for name in _HOLDERS if name in fields]
    return marks


def fields_of(value: Any) -> dict[str, Any]:
    if type(value) is dict:
        return value
    return vars(value) if hasattr(type(value), "model_fields") or hasattr(type(value), "__fields__") else {}
