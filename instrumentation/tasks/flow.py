"""What a function's bytecode says about the way that it took to where it stands."""

import dis
from bisect import bisect_right
from functools import lru_cache
from types import CodeType

_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_NO_NEXT = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")


@lru_cache(maxsize=1024)
def only_by_way_of(code: CodeType, earlier: int, now: int) -> bool:
    """Whether every path to the offset `now` passes `earlier`, so that this run, and this round of a loop, has too."""
    bytecode = dis.Bytecode(code)
    steps, handlers = list(bytecode), bytecode.exception_entries  # type: ignore[attr-defined]
    offsets = [step.offset for step in steps]
    gate, goal = (bisect_right(offsets, each) - 1 for each in (earlier, now))
    seen, ahead = {gate}, [0]
    while ahead:
        if (place := ahead.pop()) not in seen and place < len(steps):
            seen.add(place)
            step = steps[place]
            targets = [each.target for each in handlers if each.start <= step.offset < each.end]
            targets += [step.argval] * (step.opcode in _JUMPS)
            ahead += [bisect_right(offsets, each) - 1 for each in targets]
            ahead += [place + 1] * (not step.opname.startswith(_NO_NEXT))
    return goal not in seen
