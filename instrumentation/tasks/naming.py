"""Finds the application's function that runs a loop, which is not always the one that calls the model."""

import dis
import re
import sys
from pathlib import PurePath
from types import CodeType, FrameType
from typing import NamedTuple

from spanloom.instrumentation.tasks import stack
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A

_MAX_FRAMES = 64
_HANDLES_TOOLS = re.compile(
    r"tool.?(call|use|result)|function.?(call|response)|(run|execute|call|dispatch|handle).?tool", re.IGNORECASE
)
_CERTAIN = 3


class Origin(NamedTuple):
    rank: int
    name: str
    attributes: dict[str, str | int]


def loop_function() -> Origin | None:
    """The innermost caller that handles tool calls and asks from within a loop, or else that does one of the two."""
    best: Origin | None = None
    frame = sys._getframe(1).f_back
    for _ in range(_MAX_FRAMES):
        if frame is None or (best is not None and best.rank == _CERTAIN):
            break
        if not stack.is_messenger(frame) and not stack.is_installed(frame.f_code.co_filename):
            site = frame.f_code.co_filename, frame.f_code.co_firstlineno, frame.f_lasti
            origin: Origin = runtime.loop_origins.get(site) or runtime.loop_origins.put(site, _origin(frame))
            if best is None or origin.rank > best.rank:
                best = origin
        frame = frame.f_back
    return best


def _origin(frame: FrameType) -> Origin:
    code, module = frame.f_code, str(frame.f_globals.get("__name__"))
    is_module = code.co_name == "<module>"
    name = PurePath(code.co_filename).stem.strip("<>") if is_module else code.co_name.strip("<>")
    attributes: dict[str, str | int] = {
        A.CODE_FUNCTION: module if is_module else f"{module}.{code.co_qualname}",
        A.CODE_FILE: code.co_filename,
        A.CODE_LINE: code.co_firstlineno,
    }
    if code.co_name.startswith("<") and not is_module:  # a lambda or a comprehension
        return Origin(-1, name, attributes)
    return Origin(2 * _handles_tools(code) + _is_in_loop(code, frame.f_lasti), name, attributes)


def _handles_tools(code: CodeType) -> bool:
    keys = [each for each in code.co_consts if type(each) is str and each.isidentifier()]
    return any(map(_HANDLES_TOOLS.search, (*code.co_names, *code.co_varnames, *keys)))


def _is_in_loop(code: CodeType, offset: int) -> bool:
    """An `await` jumps back too, but without a check for interrupts."""
    return any(
        "JUMP_BACKWARD" in each.opname and "NO_INTERRUPT" not in each.opname and each.argval <= offset < each.offset
        for each in dis.get_instructions(code)
    )
