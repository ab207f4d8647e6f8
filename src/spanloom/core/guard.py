"""The one guard around Spanloom's own code, and the count of what was contained or lost."""

import logging
import traceback
from collections import Counter, deque
from types import TracebackType
from typing import TYPE_CHECKING

logger = logging.getLogger("spanloom")

faults: Counter[str] = Counter()
"""Contained faults, by the place that raised."""
losses: Counter[tuple[str, str]] = Counter()
"""What was dropped or cut, by thing and reason."""
recent_faults: deque[str] = deque(maxlen=20)
"""Their frames, for tests and bug reports."""
_said: set[object] = set()


def warn_once(key: object, message: str, *args: object) -> None:
    if key not in _said:
        _said.add(key)
        logger.warning("spanloom: " + message, *args)


def lost(thing: str, reason: str, count: int = 1) -> None:
    """Count a drop or a cut, and report the first of its kind. Both words become metric labels."""
    losses[thing, reason] += count
    warn_once((thing, reason), "%s dropped or cut (%s); the spanloom.dropped metric counts any more", thing, reason)


class _Contained:
    """`with contained:` keeps an exception of ours from the application. Interrupts and exits pass."""

    __slots__ = ()

    if TYPE_CHECKING:

        def __enter__(self) -> None: ...
    else:
        __enter__ = tuple  # there is nothing to do, and this does it without a Python frame

    def __exit__(self, kind: type[BaseException] | None, error: object, frames: TracebackType | None) -> bool:
        if kind is None or frames is None or not issubclass(kind, Exception):
            return False
        place = f"{frames.tb_frame.f_globals['__name__']}.{frames.tb_frame.f_code.co_name}"
        faults[place] += 1
        # The exception's message may quote private text, so only its class and frames are kept.
        report = f"{''.join(traceback.format_tb(frames))}{kind.__name__}"
        recent_faults.append(report)
        warn_once(place, "contained its own %s in %s; the application is not affected", kind.__name__, place)
        logger.debug("%s", report)
        return True


contained = _Contained()
