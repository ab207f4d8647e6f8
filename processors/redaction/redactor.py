"""Redacts content: text, and data on its way to JSON."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from spanloom.core.frozen import dumps
from spanloom.core.guard import contained, lost
from spanloom.core.keys import keyed_hash
from spanloom.policy import Redaction, is_pseudonym, pseudonym
from spanloom.policy.rules import compile_pattern
from spanloom.processors.redaction import media, rules
from spanloom.processors.redaction.custom import Custom, Extras
from spanloom.processors.redaction.metadata import Metadata
from spanloom.processors.redaction.recurrence import KnownValues, Value
from spanloom.processors.redaction.scanner import Finding, Scanner, Unavailable
from spanloom.processors.redaction.splice import splice

DROPPED = b"[REDACTED:failed]"
_ENDS_KEY = re.compile(rb'[^"\n]{0,64}" ?:')
_ROUNDS = 8
_DEFAULTS, _NO_EXTRAS = Redaction(), Extras()
_NO_VALUES: frozenset[Value] = frozenset()
_REACH = 128  # no check looks further from a value than this


@dataclass(slots=True)
class Redacted:
    """Content that has been through the rules. Nothing else may cross from a record's content into its span."""

    text: str


class Draft(NamedTuple):
    """Text after the rules, and the values that stood under its telling keys. They may recur in it and elsewhere."""

    data: bytes
    is_json: bool
    values: frozenset[Value]


class Redactor:
    """No method raises: text that cannot be redacted is dropped and counted."""

    def __init__(self, config: Redaction = _DEFAULTS, extras: Extras = _NO_EXTRAS, watched: Sequence[str] = ()) -> None:
        self._hash_markers = config.hash_markers
        self._allowed_values = {value.encode().lower() for value in config.allow}
        self._allowed_patterns = [compile_pattern(pattern) for pattern in config.allow_patterns]
        self.follows_values = rules.PERSONAL_DATA not in config.disable
        self.scanner = Scanner(rules.in_force(config.disable, config.sensitive_keys), self._is_allowed, watched)
        has_custom = config.rules or extras != _NO_EXTRAS
        self._custom = Custom(config, extras, self._marker, self._is_allowed) if has_custom else None
        self._metadata = Metadata(self)

    def text(self, text: str) -> str:
        """Content. If the text is JSON, it stays valid."""
        data = text.encode("utf-8", "replace")
        redacted = self.redact(data)
        return text if redacted is data and text.isascii() else redacted.decode(errors="replace")

    def json(self, value: Any) -> str:
        """Content, as compact JSON."""
        return self.redact(dumps(value), is_json=True).decode(errors="replace")

    def attributes(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """A redacted copy of the attributes of a span, event, link, resource, log record or metric point."""
        return self._metadata.attributes(attributes)

    def label(self, text: str) -> str:
        """Metadata that has no key, such as a span's name."""
        return self._metadata.label(text)

    def identity(self, identity: str) -> str:
        """The id itself or, if it is personal data, its pseudonym."""
        data = identity.encode("utf-8", "replace")
        return identity if is_pseudonym(identity) or self.redact(data, content=False) == data else pseudonym(identity)

    def redact(self, data: bytes, is_json: bool = False, skip: Collection[str] = (), content: bool = True) -> bytes:
        """UTF-8 text without private values. Rules of a kind in `skip` are left out."""
        draft = self.draft(data, is_json, None, skip, content)
        if not draft.values or not content:
            return draft.data
        known = KnownValues()
        known.add(draft.values)
        return self.without(known, draft)

    def draft(
        self,
        data: bytes,
        is_json: bool,
        hits: list[int] | None = None,
        skip: Collection[str] = (),
        content: bool = True,
    ) -> Draft:
        """The first of two steps. `hits` is what the scanner has already said of this text."""
        with contained:
            try:
                hits = self.scanner.matching(data) if hits is None else hits
                if self.scanner.may_hold_media(data, hits) and (plain := media.without_media(data)) != data:
                    data, hits = plain, None
                values: set[Value] = set()
                if hits is None or hits:
                    data = self._built_in(data, is_json, skip, values, hits)
                if self._custom and "custom" not in skip:
                    changed = self._custom.redact(data, is_json, content)
                    data = data if changed == data else self._built_in(changed, is_json, skip, values)
                return Draft(data, is_json, frozenset(values) if values and self.follows_values else _NO_VALUES)
            except Unavailable:
                pass  # no fault of ours
        return Draft(_dropped(is_json), is_json, _NO_VALUES)

    def without(self, known: KnownValues, draft: Draft) -> bytes:
        """The second step: the values that its conversation has shown are taken out of a draft."""

        def replaced(data: bytes, is_json: bool = True) -> bytes:
            found = self.scanner.recurring(data, known)
            return splice(data, found, self._marker, replaced, is_json) if found else data

        with contained, suppress(Unavailable):
            return replaced(draft.data, draft.is_json)
        return _dropped(draft.is_json)

    def values_in(self, data: bytes) -> set[Value]:
        """What stands under telling keys in a text that is not itself to be shown."""
        values: set[Value] = set()
        if self.follows_values:
            with contained, suppress(Unavailable):
                self.scanner.find(data, ("number", "content", "secret"), None, values)
        return values

    def _built_in(
        self, data: bytes, is_json: bool, skip: Collection[str], values: set[Value], hits: list[int] | None = None
    ) -> bytes:
        for _ in range(_ROUNDS):  # a marker may uncover the edge of a value that touched the one it replaced
            if not (found := self.scanner.find(data, skip, hits, values)):
                return data
            inner = partial(self._built_in, is_json=True, skip=skip, values=values)
            redacted = splice(data, found, self._marker, inner, is_json)
            if is_whole := _are_whole(data, found):
                skip = (*skip, "personal")  # no marker uncovers a key
            is_sparse = len(data) > 8 * _REACH * len(found)
            if redacted == data or (is_whole and is_sparse and self._is_settled(redacted, skip)):
                return redacted
            data, hits = redacted, None
        raise Unavailable

    def _is_settled(self, data: bytes, skip: Collection[str]) -> bool:
        """Whether nothing is left near the markers. In a long text, that is cheaper to ask than a second pass."""
        near = []
        place = data.find(b"[REDACTED:")
        while place >= 0:
            near.append(data[max(0, place - _REACH) : place + 2 * _REACH])
            place = data.find(b"[REDACTED:", place + 1)
        return not self.scanner.find(b'"\n"'.join(near), skip)

    def _marker(self, data: bytes, finding: Finding) -> bytes:
        start, end, rule = finding
        if self._hash_markers or _ENDS_KEY.match(data, end):  # two keys of one object must stay different
            rule += "#" + keyed_hash(data[start:end])[:8]
        return b"[REDACTED:%s]" % rule.encode()

    def _is_allowed(self, value: bytes) -> bool:
        return value.lower() in self._allowed_values or any(each.fullmatch(value) for each in self._allowed_patterns)


def _dropped(is_json: bool) -> bytes:
    lost("text", "redaction failed")
    return b'"%s"' % DROPPED if is_json else DROPPED


def _are_whole(data: bytes, found: Sequence[Finding]) -> bool:
    """A finding with a quote in it may be cut at the end of its JSON string, and have hidden others beyond that."""
    return all(data.find(b'"', start, end) < 0 for start, end, _ in found)
