"""Cuts a prompt into runs of messages that earlier prompts had too, so that each is scanned and redacted once."""

from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import Any

from spanloom.core.bounded import Budgeted
from spanloom.core.frozen import Frozen, is_json
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord

MAX_BYTES = 16 * 2**20
_SHORTEST = 1024  # bytes of a prompt that is worth remembering
_OPENING = 128  # bytes by which a run is looked up
_MAX_MISSES = 8  # each is a search through the prompt
_RUN_BYTES, _COPIES = 1024, 5  # as it was sent, redacted, without its conversation's values, and as text
_NEXT, _NEXT_OF_USER = b'},{"role":', b'},{"role":"user"'


class Messages(Frozen):
    """A run of whole messages as a JSON list, with what the stages have made of it."""

    __slots__ = ("findings", "rendered")

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.convert = self.screened = self.runs = None
        self.is_changed = False
        self.findings: Any = None
        self.rendered: Any = None


class Histories:
    """A run is known by its bytes, so a message that the application has edited is a new one."""

    def __init__(self) -> None:
        self._runs: Budgeted[Hashable, Messages] = Budgeted(MAX_BYTES // 2)
        self._last: Budgeted[int, tuple[bytes, list[Messages]]] = Budgeted(MAX_BYTES // 2)  # by conversation

    @property
    def size(self) -> int:
        return self._runs.size + self._last.size

    def runs(self, prompt: Frozen, record: SpanRecord | None) -> list[Messages]:
        """The answer is kept for the next stage that asks. Without a record it is one run, as instructions are."""
        if prompt.runs is None:
            data = prompt.data
            if len(data) < _SHORTEST:
                prompt.runs = [Messages(data)]
            elif record is None or data[:2] != b"[{" or data[-1:] != b"]":
                prompt.runs = [self._runs.get(data) or Messages(data)]
                self._runs.put(data, prompt.runs[0], _RUN_BYTES + _COPIES * len(data))
            else:
                owner = record.attributes.get(A.SESSION_ID) or record.inferred_session or record.trace_id
                prompt.runs = self._split(data, hash(str(owner)))
        runs: list[Messages] = prompt.runs
        return runs

    def _split(self, data: bytes, owner: int) -> list[Messages]:
        """Prompts that begin alike may differ further on, so a conversation's own last prompt is tried first."""
        last, earlier = self._last.get(owner) or (b"", [])
        runs, at = (earlier.copy(), len(last)) if last and _stands_at(last, data, 1) else ([], 1)
        while (run := self._runs.get((data[at : at + _OPENING], at))) and _stands_at(run.data, data, at):
            runs.append(run)
            at += len(run.data) - 1
        at = _add_moved(earlier[len(runs) :], data, at, runs)
        for start, end in pairwise([at, *_cuts(data, at), len(data)]) if at < len(data) else ():
            runs.append(run := Messages(data if end - start == len(data) - 1 else _as_list(data, start, end)))
            if end - start > _OPENING:
                self._runs.put((data[start : start + _OPENING], start), run, _RUN_BYTES + _COPIES * (end - start))
        self._last.put(owner, (data, runs), _RUN_BYTES * len(runs) + (_COPIES + 1) * len(data))
        return runs


def _add_moved(earlier: list[Messages], data: bytes, at: int, runs: list[Messages]) -> int:
    """Add the runs that a sliding window or an edit has only moved, and what is between them. Say where they end."""
    misses = 0
    for run in earlier:
        if misses > _MAX_MISSES or at == len(data):
            break
        start = at if _stands_at(run.data, data, at) else data.find(b"," + run.data[1:-1], at) + 1
        if start > at and _stands_at(run.data, data, start) and is_json(between := _as_list(data, at, start)):
            runs.append(Messages(between))
        elif start != at:
            misses += 1
            continue
        runs.append(run)
        at = start + len(run.data) - 1
    return at


def _stands_at(messages: bytes, data: bytes, at: int) -> bool:
    end = at + len(messages) - 2
    return (end == len(data) - 1 or data[end : end + 1] == b",") and data.startswith(memoryview(messages)[1:-1], at)


def _cuts(data: bytes, at: int) -> Iterator[int]:
    """After the system prompt and before the last question, which is where other prompts part from this one."""
    is_system = at == 1 and data.startswith((b'[{"role":"system"', b'[{"role":"developer"'))
    if is_system and (cut := data.find(_NEXT) + 2) > _SHORTEST and is_json(_as_list(data, at, cut)):
        yield (at := cut)
    if (cut := data.rfind(_NEXT_OF_USER, at) + 2) > at + _SHORTEST and is_json(_as_list(data, cut, len(data))):
        yield cut


def _as_list(data: bytes, start: int, end: int) -> bytes:
    """`end` lies just past a comma, or past the list."""
    return b"".join((b"[", memoryview(data)[start : end - 1], b"]"))
