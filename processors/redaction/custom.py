"""The user's own rules and callables. They see each string as it was written, with no JSON escapes."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from spanloom.policy import Redaction
from spanloom.policy.rules import compile_pattern
from spanloom.processors.redaction.scanner import MARKER, Finding, Unavailable, at_most, merged
from spanloom.processors.redaction.splice import Mark, apply, is_json, map_scalars

TextFunction = Callable[[str], str]
Finder = Callable[[bytes], Iterator[Finding]]
# The frame of a message, which backends need in order to show it.
_FRAME = frozenset(
    b"role parts type content text name id arguments response finish_reason system user assistant tool tool_call"
    b" tool_call_response reasoning stop".split()
)


class Extras(NamedTuple):
    """The code that runs after the rules."""

    functions: Sequence[TextFunction] = ()
    presidio: Finder | None = None
    is_complete: bool = True
    """False while something that the policy asks for is not loaded."""


class Custom:
    def __init__(self, config: Redaction, extras: Extras, mark: Mark, allowed: Callable[[bytes], bool]) -> None:
        self._patterns = [(name, compile_pattern(pattern)) for name, pattern in config.rules]
        self._functions, self._presidio, self._is_complete = extras
        self._mark, self._allowed = mark, allowed

    def redact(self, data: bytes, known_json: bool, content: bool) -> bytes:
        if content and not self._is_complete:
            raise Unavailable
        if known_json or is_json(data):
            return map_scalars(data, lambda text: text if text in _FRAME else self.redact(text, False, content))
        if found := merged(at_most(self._find(data, content))):
            data = apply(data, [(finding.start, finding.end, self._mark(data, finding)) for finding in found])
        for function in self._functions:
            data = function(data.decode(errors="replace")).encode("utf-8", "replace")
        return data

    def _find(self, data: bytes, content: bool) -> Iterator[Finding]:
        # Markers are left out of the search, so that a second pass changes nothing.
        edges = [0, *(edge for marker in MARKER.finditer(data) for edge in marker.span()), len(data)]
        for low, high in zip(edges[::2], edges[1::2], strict=True):
            found = at_most(
                Finding._make((*match.span(pattern.groupindex.get(b"value", 0)), name))
                for name, pattern in self._patterns
                for match in pattern.finditer(data, low, high)
            )
            if content and self._presidio:
                found += [Finding(low + start, low + end, name) for start, end, name in self._presidio(data[low:high])]
            yield from (
                each for each in found if each.end > each.start and not self._allowed(data[each.start : each.end])
            )
