"""Finds private values. One RE2 pass says which rules may match, and only those run."""

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import re2

from spanloom.core.frozen import Frozen
from spanloom.processors.redaction import media
from spanloom.processors.redaction.checks import before
from spanloom.processors.redaction.recurrence import KnownValues, Value, words_of
from spanloom.processors.redaction.rules import PERSONAL_DATA, SENSITIVE_KEY, Rule, StructuralRule
from spanloom.processors.redaction.views import DISGUISED, FORM_ENCODED, View

MARKER = re.compile(rb"\[REDACTED:[\w.\x80-\xff-]{1,200}(?:#[0-9a-f]{8})?\]")
_WINDOW, _OVERLAP = 4096, 512
_SHORT = ("number", "content")  # kinds of rule whose values, with their context, fit in the overlap
_rest_of_field = re.compile(rb"(?:\+|%20|%2B)(?:(?!%26)[\w.~*()!+%-]){1,256}").match
_in_field = re.compile(rb"[=+][\w.~*%-]+$").search
_ENCODINGS = 2  # a query may hold another URL, with a query of its own
_MAX_FINDINGS = 100_000  # by one rule in one text
_LONGEST_SECRET = 256  # bytes; of those that are looked for again


class Unavailable(Exception):
    """The text cannot be redacted as the policy asks, so it must be dropped."""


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

    def __init__(
        self, rules: Sequence[Rule | StructuralRule], allowed: Callable[[bytes], bool], watched: Sequence[str] = ()
    ) -> None:
        self._rules = rules
        self._allowed = allowed
        self._disguised, self._form_encoded, self._media, self._first_watched = range(len(rules), len(rules) + 4)
        self._secrets = {index for index, rule in enumerate(rules) if rule.kind == "secret"}
        self.matching = PatternSet(
            [*(rule.pattern for rule in rules), DISGUISED, FORM_ENCODED, media.SIGNS, *watched]
        ).matching
        self._compiled: dict[int, Any] = {}

    def screen(self, content: Frozen) -> list[int]:
        """The patterns that occur in it. The answer is kept for the next stage that asks."""
        if content.screened is None or content.screened[0] is not self:
            content.screened = self, self.matching(content.data)
        hits: list[int] = content.screened[1]
        return hits

    def may_hold_media(self, data: bytes, hits: list[int]) -> bool:
        return self._media in hits or (len(data) >= media.LONG_RUN and media.has_long_run(data) is not None)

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

    def find(
        self, data: bytes, skip: Collection[str] = (), hits: list[int] | None = None, values: set[Value] | None = None
    ) -> list[Finding]:
        """The values in `data`, in order and without overlaps, by all rules but those whose kind is in `skip`.

        Those that stood under a key are added to `values`.
        """
        if not (hits := self.matching(data) if hits is None else hits):
            return []
        return merged(self._in_views(data, hits, partial(self._run, skip, set() if values is None else values)))

    def recurring(self, data: bytes, known: KnownValues) -> list[Finding]:
        def run(hits: list[int], text: bytes) -> list[Finding]:
            return at_most(
                Finding(start, end, SENSITIVE_KEY if is_secret else PERSONAL_DATA)
                for start, end, is_secret in known.find(text)
                if not self._allowed(text[start:end])
            )

        return merged(self._in_views(data, self.matching(data), run))

    def words(self, data: bytes) -> set[bytes]:
        """The words of a text under every reading that `recurring` gives it."""
        words: set[bytes] = set()

        def run(hits: list[int], text: bytes) -> list[Finding]:
            words.update(words_of(text))
            return []

        self._in_views(data, self.matching(data), run)
        return words

    def _in_views(
        self, data: bytes, hits: list[int], run: Callable[[list[int], bytes], list[Finding]], depth: int = 0
    ) -> list[Finding]:
        if self._disguised in hits:
            view = View(data)
            found = _in_original(view, run(self.matching(view.data), view.data))
        else:
            found = run(hits, data)
        if self._form_encoded in hits and depth < _ENCODINGS:
            view = View(data, form=True)
            decoded = _in_original(view, self._in_views(view.data, self.matching(view.data), run, depth + 1))
            starts = {finding.start for finding in decoded}
            found = [_whole_field(data, each) for each in decoded] + [_trimmed(data, each, starts) for each in found]
        return found

    def _run(self, skip: Collection[str], values: set[Value], hits: list[int], data: bytes) -> list[Finding]:
        wanted = [index for index in sorted(hits) if index < self._disguised and self._rules[index].kind not in skip]
        windows = self._windows(wanted, data) if len(data) > 4 * _WINDOW else {}
        found: list[Finding] = []
        for index in wanted:
            rule = self._rules[index]
            if index not in self._compiled:
                self._compiled[index] = re2.compile(rule.pattern.encode()).search
            if isinstance(rule, StructuralRule):
                found += at_most(self._fields(rule, self._compiled[index], data, values))
            else:
                found += at_most(self._matches(rule, self._compiled[index], data, windows.get(index), values))
        return found

    def _windows(self, wanted: list[int], data: bytes) -> dict[int, list[int]]:
        """Where in a long text each short rule may match. One more pass for all spares each a pass of its own."""
        windows: dict[int, list[int]] = {index: [] for index in wanted if self._rules[index].kind in _SHORT}
        if len(windows) < 3:
            return {}
        for low in range(0, len(data), _WINDOW):
            for index in windows.keys() & self.matching(data[low : low + _WINDOW + _OVERLAP]):
                windows[index].append(low)
        return windows

    def _fields(self, reader: StructuralRule, search: Any, data: bytes, values: set[Value]) -> Iterator[Finding]:
        for start, end, kind in reader.read(data, lambda place: (match := search(data, place)) and match.span()):
            if not self._allowed(value := data[start:end]):
                values.add(Value(kind, value))
                yield Finding(start, end, reader.name)

    def _matches(
        self, rule: Rule, search: Any, data: bytes, windows: list[int] | None, values: set[Value]
    ) -> Iterator[Finding]:
        place = 0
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
                if rule.name == SENSITIVE_KEY and end - start <= _LONGEST_SECRET:
                    values.add(Value("secret", data[start:end]))
                yield Finding(start, end, rule.name)


def at_most(found: Iterable[Finding]) -> list[Finding]:
    """Each finding takes memory, so a text that is little else is given up."""
    if len(listed := list(islice(found, _MAX_FINDINGS + 1))) > _MAX_FINDINGS:
        raise Unavailable
    return listed


def _whole_field(data: bytes, finding: Finding) -> Finding:
    """Decoded, a password seems to end at its first space."""
    is_field = finding.rule == SENSITIVE_KEY and data.endswith((b"=", b"%3D"), 0, finding.start)
    return finding._replace(end=rest.end()) if is_field and (rest := _rest_of_field(data, finding.end)) else finding


def _trimmed(data: bytes, finding: Finding, starts: set[int]) -> Finding:
    """Read undecoded, a value takes in the `+` or the digits of the `%20` before it."""
    start = finding.start
    if data.startswith(b"+", start) and _in_field(before(data, start)):
        start += 1
    elif data.endswith(b"%", 0, start):
        start += 4 if data.startswith(b"25", start) else 2
    return finding._replace(start=start) if start in starts else finding


def _in_original(view: View, found: list[Finding]) -> list[Finding]:
    return [Finding(*view.original(start, end), rule) for start, end, rule in found]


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
