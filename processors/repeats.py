"""The memory of redacted text. Conversations repeat their messages, instructions, definitions and documents."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, AnyStr

import orjson

from spanloom.core.bounded import Budgeted
from spanloom.core.frozen import EncodedText, Frozen, dumps, is_json, utf8
from spanloom.processors.histories import Messages
from spanloom.processors.redaction.recurrence import KnownValues, Value
from spanloom.processors.redaction.redactor import DROPPED, Draft, Redactor

MAX_BYTES = 6 * 2**20
_ENTRY_BYTES, _WORD_BYTES = 320, 100
_LONGEST_INDEXED = 2**16  # bytes of a text whose words are kept
_MAX_ITEMS = 4096
_first_key = re.compile(rb'\[\{"[\w.]{1,32}":').match

Pending = tuple[frozenset[Value], Callable[[KnownValues | None], str]]
"""The personal values under a text's keys, and how to finish it once all its conversation's values are known."""


@dataclass(slots=True)
class _Rendered:
    """Of a run of messages."""

    made_for: object
    draft: Draft
    stamp: object = False  # of the known values that the items are free of
    items: bytes | memoryview = b""
    text: str = ""


class Repeats:
    """It serves one redactor. A draft depends on its source alone; a finished text also on the values known."""

    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor
        self._memory: Budgeted[Hashable, Any] = Budgeted(MAX_BYTES)
        self._stamp = object()

    @property
    def size(self) -> int:
        return self._memory.size

    def once(self, content: Frozen, note: Callable[[bytes, KnownValues], None] | None = None) -> Pending:
        """Content that is unlikely to come again. `note` is shown it if it repeats a known value."""
        draft = self._converted(content, content.convert)

        def finish(known: KnownValues | None) -> str:
            data = self.redactor.without(known, draft) if known else draft.data
            if known and note and data != draft.data:
                note(draft.data, known)
            return EncodedText.of(data)

        return draft.values, finish

    def definitions(self, content: Frozen) -> str:
        """They belong to no conversation, and their examples are nobody's data."""
        key = content.data, content.convert is None, "definitions"
        if (text := self._memory.get(key)) is None:
            text = EncodedText.of(data := self._converted(content, content.convert).data)
            self._remember(key, text, len(content.data) + len(data), data)
        return text

    def history(
        self, conversation: Hashable, prompt: Frozen, runs: list[Messages], hidden_in: Callable[[bytes], set[Value]]
    ) -> Pending:
        """Only new runs are converted and redacted. `hidden_in` gives a new run's values that stand under no key."""
        made_for, rendered = (self._stamp, conversation if prompt.is_changed else prompt.convert), []
        for run in runs:
            if (each := run.rendered) is None or each.made_for != made_for:
                draft = self._converted(run, prompt.convert)
                each = _Rendered(made_for, draft._replace(values=draft.values | hidden_in(draft.data)))
                run.rendered = None if _is_dropped(each.draft.data) else each
            rendered.append(each)

        def finish(known: KnownValues | None) -> str:
            stamp = known and known.stamp
            for each in rendered:
                if each.stamp is not stamp:
                    data = self._without(known, each.draft) if known else each.draft.data
                    if len(rendered) == 1 and not (each.draft.is_json and data[:1] == b"["):
                        return EncodedText.of(data)
                    each.items = memoryview(data)[1:-1] if data[:1] == b"[" else data  # a failure becomes an item
                    each.text, each.stamp = str(each.items, "utf-8", "replace"), _is_dropped(data) or stamp
            shown = [each for each in rendered if each.text]
            text = _listed([each.text for each in shown], "[", ",", "]")
            if len(text) < EncodedText.SHORTEST or text.isascii():
                return text
            return EncodedText.of(_listed([each.items for each in shown], b"[", b",", b"]"), text)

        return frozenset().union(*[each.draft.values for each in rendered if each.draft.values]), finish

    def by_item(self, data: bytes, is_json: bool) -> Pending:
        """Another library's content, which may hold any of the messages or documents that came before."""
        opening, pieces, comma = _items(data)
        drafts = self._item_drafts(opening, pieces)
        is_whole = not drafts
        if is_whole:
            drafts = [self._memory.get((data, is_json)) or self._draft((data, is_json), data, is_json)]

        def finish(known: KnownValues | None) -> str:
            done = [self._without(known, draft) if known else draft.data for draft in drafts]
            return EncodedText.of(done[0] if is_whole else b"[%s]" % comma.join(done))

        return frozenset().union(*[draft.values for draft in drafts if draft.values]), finish

    def _item_drafts(self, opening: bytes, pieces: list[bytes]) -> list[Draft]:
        """None at all if a cut fell inside an item, since that may have parted a value from its key."""
        get = self._memory.get
        drafts: list[Any] = [get((opening, piece)) for piece in pieces]
        new = {index: b"%s%s}" % (opening, pieces[index]) for index, draft in enumerate(drafts) if draft is None}
        if not all(map(is_json, new.values())):
            return []
        for index, item in new.items():
            drafts[index] = self._draft((opening, pieces[index]), item, True)
        return drafts

    def _draft(self, key: Hashable, data: bytes, is_json: bool) -> Draft:
        draft = self.redactor.draft(data, is_json)
        self._remember(key, draft, len(data) + len(draft.data) + _ENTRY_BYTES * len(draft.values), draft.data)
        return draft

    def _without(self, known: KnownValues, draft: Draft) -> bytes:
        """Most messages have no word of any known value, and the others change only when one of theirs is learnt."""
        if len(draft.data) > _LONGEST_INDEXED:
            return self.redactor.without(known, draft)
        if (words := self._memory.get(draft.data)) is None:
            words = self.redactor.scanner.words(draft.data)
            self._remember(draft.data, words, len(draft.data) + _WORD_BYTES * len(words), b"")
        if not (forms := known.forms_among(words)):
            return draft.data
        data: bytes | None = self._memory.get(key := (frozenset(forms), draft.data, draft.is_json))
        if data is None:
            data = self.redactor.without(known, draft)
            self._remember(key, data, len(draft.data) + len(data) + _ENTRY_BYTES * len(forms), data)
        return data

    def _remember(self, key: Hashable, value: object, size: int, redacted: bytes) -> None:
        if size < MAX_BYTES // 2 and not _is_dropped(redacted):
            self._memory.put(key, value, size + _ENTRY_BYTES)

    def _converted(self, content: Frozen, convert: Callable[[Any], Any] | None) -> Draft:
        hits = self.redactor.scanner.screen(content)
        if convert is None and content.data[:1] != b'"':
            return self.redactor.draft(content.data, True, hits)
        value = orjson.loads(content.data)
        value = convert(value) if convert else value
        is_text = isinstance(value, str)
        # Converting moves text about and parses JSON strings, so only a scan that found nothing still holds.
        return self.redactor.draft(utf8(value) if is_text else dumps(value), not is_text, None if hits else hits)


def _is_dropped(redacted: bytes) -> bool:
    """A failure may pass, and is counted each time, so it is never remembered."""
    return DROPPED in redacted[:24]


def _listed(items: list[Any], start: AnyStr, comma: AnyStr, end: AnyStr) -> AnyStr:
    """In one copy."""
    parts: list[Any] = [start, *[comma] * (2 * len(items) - 1), end]
    parts[1:-1:2] = items
    return start[:0].join(parts)


def _items(data: bytes) -> tuple[bytes, list[bytes], bytes]:
    """A JSON list of objects that begin alike: that beginning, the inside of each, and what stands between them."""
    if (first := _first_key(data)) and data.endswith(b"}]"):
        opening = first[0][1:]
        comma = b", " if data.startswith(b" ", first.end()) else b","
        return opening, data[first.end() : -2].split(b"}" + comma + opening, _MAX_ITEMS), comma
    return b"", [], b""
