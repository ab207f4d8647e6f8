"""The memory of redacted text. Conversations repeat their messages, instructions, definitions and documents."""

import re
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import orjson

from spanloom.core.bounded import Budgeted
from spanloom.core.frozen import Encoded, Frozen, continuation, dumps, utf8
from spanloom.processors.redaction.recurrence import KnownValues, Value
from spanloom.processors.redaction.redactor import DROPPED, Draft, Redactor

MAX_BYTES = 6 * 2**20
_ENTRY_BYTES, _WORD_BYTES = 320, 100
_LONGEST_INDEXED = 2**16  # bytes of a text whose words are kept
_MAX_ITEMS = 4096
_first_key = re.compile(rb'\[\{"[\w.]{1,32}":').match

Pending = tuple[frozenset[Value], Callable[[KnownValues | None], str]]
"""The personal values under a text's keys, and how to finish it once all its conversation's values are known."""


class _History(NamedTuple):
    source: bytes
    draft: Draft
    text: str
    stamp: object  # of the known values that `text` is free of


class Repeats:
    """It serves one redactor. A draft depends on its source alone; a finished text also on the values known."""

    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor
        self._memory: Budgeted[Hashable, Any] = Budgeted(MAX_BYTES)

    @property
    def size(self) -> int:
        return self._memory.size

    def once(self, content: Frozen) -> Pending:
        """Content that is unlikely to come again."""
        draft = self._converted(content)
        return draft.values, partial(self._finished, draft)

    def definitions(self, content: Frozen) -> str:
        """They belong to no conversation, and their examples are nobody's data."""
        key = content.data, content.convert is None, "definitions"
        if (text := self._memory.get(key)) is None:
            text = Encoded.of(data := self._converted(content).data)
            self._remember(key, text, len(content.data) + len(data), data)
        return text

    def history(self, conversation: Hashable, messages: Frozen) -> Pending:
        """A loop resends its messages, and only those that follow the last prompt's are converted and redacted."""
        last: _History | None = self._memory.get(conversation)
        start = continuation(last.source, messages.data) if last else 0
        draft = new = self._converted(messages, start)
        if last and start:
            draft = Draft(_extended(last.draft.data, new.data), True, last.draft.values | new.values)

        def finish(known: KnownValues | None) -> str:
            stamp = known and known.stamp
            if last and start and last.stamp is stamp and _is_list(added := self._finished(new, known)):
                data = _extended(utf8(last.text), utf8(added)) if known else draft.data
                text = Encoded.of(data, f"{last.text[:-1]},{added[1:]}")
            else:
                text = self._finished(draft, known)
            if _is_list(text):
                size = len(messages.data) + 3 * len(draft.data) + _ENTRY_BYTES * len(draft.values)
                self._remember(conversation, _History(messages.data, draft, text, stamp), size, new.data)
            return text

        return draft.values, finish

    def by_item(self, data: bytes, is_json: bool) -> Pending:
        """Another library's content, which may hold any of the messages or documents that came before."""
        opening, pieces, comma = _items(data)
        drafts = self._item_drafts(opening, pieces)
        is_whole = not drafts
        if is_whole:
            drafts = [self._memory.get((data, is_json)) or self._draft((data, is_json), data, is_json)]

        def finish(known: KnownValues | None) -> str:
            done = [self._without(known, draft) if known else draft.data for draft in drafts]
            return Encoded.of(done[0] if is_whole else b"[%s]" % comma.join(done))

        return frozenset().union(*[draft.values for draft in drafts if draft.values]), finish

    def _item_drafts(self, opening: bytes, pieces: list[bytes]) -> list[Draft]:
        """None at all if a cut fell inside an item, since that may have parted a value from its key."""
        get = self._memory.get
        drafts: list[Any] = [get((opening, piece)) for piece in pieces]
        new = {index: b"%s%s}" % (opening, pieces[index]) for index, draft in enumerate(drafts) if draft is None}
        if not all(map(_is_object, new.values())):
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

    def _finished(self, draft: Draft, known: KnownValues | None) -> str:
        return Encoded.of(self.redactor.without(known, draft) if known else draft.data)

    def _remember(self, key: Hashable, value: object, size: int, redacted: bytes) -> None:
        if size < MAX_BYTES // 2 and DROPPED not in redacted[:24]:  # a failure may pass, and is counted each time
            self._memory.put(key, value, size + _ENTRY_BYTES)

    def _converted(self, content: Frozen, start: int = 0) -> Draft:
        hits = self.redactor.scanner.screen(content, start)
        if content.convert is None and content.data[:1] != b'"':
            return self.redactor.draft(b"[" + content.data[start:] if start else content.data, True, hits)
        value = content.thaw(start)
        is_text = isinstance(value, str)
        # Converting moves text about and parses JSON strings, so only a scan that found nothing still holds.
        return self.redactor.draft(utf8(value) if is_text else dumps(value), not is_text, None if hits else hits)


def _is_list(text: str) -> bool:
    return text[:2] == "[{"


def _extended(earlier: bytes, more: bytes) -> bytes:
    """Two JSON lists as one. If the second could not be redacted, its marker becomes an item."""
    rest = memoryview(more)[1:] if more[:1] == b"[" else more + b"]"
    return earlier if more == b"[]" else b"".join((memoryview(earlier)[:-1], b",", rest))


def _items(data: bytes) -> tuple[bytes, list[bytes], bytes]:
    """A JSON list of objects that begin alike: that beginning, the inside of each, and what stands between them."""
    if (first := _first_key(data)) and data.endswith(b"}]"):
        opening = first[0][1:]
        comma = b", " if data.startswith(b" ", first.end()) else b","
        return opening, data[first.end() : -2].split(b"}" + comma + opening, _MAX_ITEMS), comma
    return b"", [], b""


def _is_object(item: bytes) -> bool:
    try:
        orjson.loads(item)
    except ValueError:
        return False
    return True
