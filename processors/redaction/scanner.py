"""Finds private values. One RE2 pass says which rules may match, and only those run."""

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import re2

from spanloom.core.frozen import Frozen
from spanloom.processors.redaction.rules import Rule
from spanloom.processors.redaction.views import DISGUISED, PERCENT_ENCODED, View

MARKER = re.compile(rb"\[REDACTED:[\w.\x80-\xff-]{1,200}(?:#[0-9a-f]{8})?\]")
_WINDOW, _OVERLAP = 4096, 512
_SHORT = ("number", "content")  # kinds of rule whose values, with their context, fit in the overlap
_RESHAPED = "base64"


class Finding(NamedTuple):
    start: int
    end: int
    rule: str


class PatternSet:
    """Says in one pass which of many patterns occur in a text."""

    def __init__(self, patterns: Sequence[str]) -> None:
        options = re2.Options()
        options.max_mem = 32 * 2**20  # a ceiling: states are built as texts need them
        options.log_errors = False
        self._set = re2.Set.SearchSet(options)
        for pattern in patterns:
            self._set.Add(pattern)
        self._proof = self._set.Add(r"\z")  # RE2 reports a failed search as no match, so one pattern always matches
        self._set.Compile()

    def matching(self, data: bytes) -> list[int]:
        found: list[int] = self._set.Match(data)
        found.remove(self._proof)
        return found


class Scanner:
    """`watched` patterns are no rules. They ride along in the same pass, so that the security scan needs none."""

    def __init__(self, rules: Sequence[Rule], allowed: Callable[[bytes], bool], watched: Sequence[str] = ()) -> None:
        self._rules = rules
        self._allowed = allowed
        self._disguised, self._percent_encoded, self._reshaped, self._first_watched = range(len(rules), len(rules) + 4)
        self._secrets = {index for index, rule in enumerate(rules) if rule.kind == "secret"}
        self.matching = PatternSet(
            [*(rule.pattern for rule in rules), DISGUISED, PERCENT_ENCODED, _RESHAPED, *watched]
        ).matching
        self._compiled: dict[int, Any] = {}

    def screen(self, content: Frozen, start: int = 0) -> list[int]:
        """The patterns that occur from `start` on. The answer is kept for the next stage that asks."""
        if content.screened is None or content.screened[0] is not self or content.screened[1] > start:
            content.screened = self, start, self.matching(content.data[start:])
        hits: list[int] = content.screened[2]
        return hits

    def has_media(self, hits: list[int]) -> bool:
        """Whether the content must be taken apart before it is redacted."""
        return self._reshaped in hits

    def watched(self, hits: list[int]) -> list[int]:
        return [index - self._first_watched for index in hits if index >= self._first_watched]

    def may_hold_secret(self, hits: list[int]) -> bool:
        return not self._secrets.isdisjoint(hits)

    def undisguised(self, data: bytes, hits: list[int]) -> tuple[bytes, list[int]]:
        """The text with escapes and full-width letters made plain, and the patterns that occur in that."""
        if self._disguised not in hits:
            return data, hits
        plain = View(data).data
        return plain, self.matching(plain)

    def find(self, data: bytes, skip: Collection[str] = (), hits: list[int] | None = None) -> list[Finding]:
        """The values in `data`, in order and without overlaps, by all rules but those whose kind is in `skip`."""
        if not (hits := self.matching(data) if hits is None else hits):
            return []
        found = self._in_view(View(data), skip) if self._disguised in hits else self._run(hits, data, skip)
        if self._percent_encoded in hits:
            found += self._in_view(View(data, percent=True), skip)
        return merged(found)

    def _in_view(self, view: View, skip: Collection[str]) -> list[Finding]:
        found = self._run(self.matching(view.data), view.data, skip)
        return [Finding(*view.original(start, end), rule) for start, end, rule in found]

    def _run(self, hits: list[int], data: bytes, skip: Collection[str]) -> list[Finding]:
        wanted = [index for index in sorted(hits) if index < self._disguised and self._rules[index].kind not in skip]
        windows = self._windows(wanted, data) if len(data) > 4 * _WINDOW else {}
        return [finding for index in wanted for finding in self._matches(index, data, windows.get(index))]

    def _windows(self, wanted: list[int], data: bytes) -> dict[int, list[int]]:
        """Where in a long text each short rule may match. One more pass for all spares each a pass of its own."""
        windows: dict[int, list[int]] = {index: [] for index in wanted if self._rules[index].kind in _SHORT}
        if len(windows) < 3:
            return {}
        for low in range(0, len(data), _WINDOW):
            for index in windows.keys() & self.matching(data[low : low + _WINDOW + _OVERLAP]):
                windows[index].append(low)
        return windows

    def _matches(self, index: int, data: bytes, windows: list[int] | None) -> Iterator[Finding]:
        rule = self._rules[index]
        if index not in self._compiled:
            self._compiled[index] = re2.compile(rule.pattern.encode())
        search, place = self._compiled[index].search, 0
        while True:
            if windows is not None:
                place = _resume(windows, place, len(data))
            elif rule.name == "email":
                place = _near_at_sign(data, place)
            if place >= len(data) or not (match := search(data, place)):
                return
            start, place = match.span(1)
            end = rule.check(data, start, place) if rule.check else place
            if end is None:
                if rule.kind == "number":  # a real one may begin at the next group of digits
                    place = start + 1
                continue
            place = end
            if not MARKER.fullmatch(data, start, end) and not self._allowed(data[start:end]):
                yield Finding(start, end, rule.name)


def _near_at_sign(data: bytes, place: int) -> int:
    """Where the next e-mail address may start. Looking for one byte is far quicker than the pattern."""
    sign = data.find(b"@", place)
    return max(place, sign - _OVERLAP) if sign >= 0 else len(data)


def _resume(windows: list[int], place: int, size: int) -> int:
    """The first place from `place` on that lies in one of the windows."""
    ahead = bisect_right(windows, place - _WINDOW)
    return max(place, windows[ahead]) if ahead < len(windows) else size


def merged(found: list[Finding]) -> list[Finding]:
    """Overlapping findings become one, named after the first; of two that start together, after the longer."""
    result: list[Finding] = []
    for finding in sorted(found, key=lambda finding: (finding.start, -finding.end)):
        if not result or finding.start >= result[-1].end:
            result.append(finding)
        elif finding.end > result[-1].end:
            result[-1] = result[-1]._replace(end=finding.end)
    return result
