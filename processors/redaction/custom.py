"""The user's own rules and callables. They see each string as it was written, with no JSON escapes."""

import pkgutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from spanloom.core.guard import warn_once
from spanloom.policy import Redaction
from spanloom.policy.rules import compile_pattern
from spanloom.processors.redaction.scanner import MARKER, Finding, merged
from spanloom.processors.redaction.splice import Mark, apply, is_json, map_scalars

TextFunction = Callable[[str], str]
# The frame of a message, which backends need in order to show it.
_FRAME = frozenset(
    b"role parts type content text name id arguments response finish_reason system user assistant tool tool_call"
    b" tool_call_response reasoning stop".split()
)


class Unavailable(Exception):
    """The text cannot be redacted as the policy asks, so it must be dropped."""


def _load(name: str) -> TextFunction | None:
    with suppress(Exception):  # importing runs the user's code
        if callable(function := pkgutil.resolve_name(name)):
            return function  # type: ignore[no-any-return]
    warn_once(name, "the policy's redaction callable %s cannot be imported, so content is dropped", name)
    return None


class Custom:
    def __init__(
        self, config: Redaction, functions: Sequence[TextFunction], mark: Mark, allowed: Callable[[bytes], bool]
    ) -> None:
        self._patterns = [(name, compile_pattern(pattern)) for name, pattern in config.rules]
        self._functions = list(functions)
        self._mark, self._allowed = mark, allowed
        self._presidio = None
        self._is_complete = True
        if config.callable:
            if function := _load(config.callable):
                self._functions.append(function)
            self._is_complete = function is not None
        if config.presidio:
            from spanloom.processors.redaction import presidio

            self._presidio = presidio.finder(config.presidio_model)
            self._is_complete &= self._presidio is not None

    def redact(self, data: bytes, known_json: bool, content: bool) -> bytes:
        if content and not self._is_complete:
            raise Unavailable
        if known_json or is_json(data):
            return map_scalars(data, lambda text: text if text in _FRAME else self.redact(text, False, content))
        if found := merged(list(self._find(data, content))):
            data = apply(data, [(finding.start, finding.end, self._mark(data, finding)) for finding in found])
        for function in self._functions:
            data = function(data.decode(errors="replace")).encode("utf-8", "replace")
        return data

    def _find(self, data: bytes, content: bool) -> Iterator[Finding]:
        # Markers are left out of the search, so that a second pass changes nothing.
        edges = [0, *(edge for marker in MARKER.finditer(data) for edge in marker.span()), len(data)]
        for low, high in zip(edges[::2], edges[1::2], strict=True):
            found = [
                Finding._make((*match.span(pattern.groupindex.get(b"value", 0)), name))
                for name, pattern in self._patterns
                for match in pattern.finditer(data, low, high)
            ]
            if content and self._presidio:
                found += [Finding(low + start, low + end, name) for start, end, name in self._presidio(data[low:high])]
            yield from (
                each for each in found if each.end > each.start and not self._allowed(data[each.start : each.end])
            )
