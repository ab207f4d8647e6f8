"""The personal values that each recent conversation has shown. No conversation or tenant sees another's."""

import re
from collections.abc import Collection
from typing import NamedTuple

from spanloom.core.bounded import Budgeted, Recent
from spanloom.processors.redaction.recurrence import KnownValues, Value
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord

MAX_BYTES = 8 * 2**20
_ENTRY_BYTES, _TRACE_BYTES = 1024, 320
_texts = re.compile(rb'\{"type":"text","content":"((?:[^"\\]++|\\.)++)').findall


class _Ids(NamedTuple):
    """Hashes, since an id can be of any length."""

    tenant: int | None
    session: int | None
    user: int | None


_NOBODY = _Ids(None, None, None)
Key = tuple[int | None, ...]


class Conversations:
    """A conversation is a tenant's session or, where there is none, one user's part of a trace.

    Values pass from one such part to the next along an inferred session, and in the replies that a prompt resends.
    """

    def __init__(self) -> None:
        self._known: Budgeted[Key, KnownValues] = Budgeted(MAX_BYTES)
        self._latest: Recent[int, _Ids] = Recent(4096)  # by trace
        self._replies: Budgeted[int, frozenset[Value]] = Budgeted(MAX_BYTES // 8)

    @property
    def has_values(self) -> bool:
        return self._known.size > 0

    @property
    def size(self) -> int:
        return self._known.size + self._replies.size + _TRACE_BYTES * len(self._latest)

    def key_of(self, record: SpanRecord) -> Key:
        """Other libraries put ids on some spans only, so a span goes on from its trace's last unless they disagree."""
        get, trace = record.attributes.get, record.trace_id
        own = get(A.TENANT_ID), get(A.SESSION_ID) or get(A.CONVERSATION_ID), get(A.USER_ID)
        last = self._latest.get(trace, _NOBODY)
        if own == _NOBODY:
            return _key(last, trace)
        ids = _Ids(*[None if each is None else hash(str(each)) for each in own])
        if ids != last and all(None in pair or pair[0] == pair[1] for pair in zip(ids, last, strict=True)):
            ids = _Ids(*[before if now is None else now for now, before in zip(ids, last, strict=True)])
            if earlier := self._known.get(_key(last, trace)):
                self.known(_key(ids, trace), list(earlier.values))
        return _key(self._latest.put(trace, ids), trace)

    def known(self, key: Key, new: Collection[Value], inferred_session: str | None = None) -> KnownValues | None:
        """All that a conversation has shown, `new` included."""
        keys = [key, (hash(inferred_session),)] if inferred_session and _is_one_trace(key) else [key]
        held = [each for each in map(self._known.get, keys) if each is not None]
        if not held and not new:
            return None
        known = held[0] if held else KnownValues()
        if held and held[-1] is not known:
            known.add(held[-1].values)
        known.add(new)
        for each in keys:
            self._known.put(each, known, known.size + _ENTRY_BYTES)
        return known

    def note_reply(self, key: Key, messages: bytes, known: KnownValues) -> None:
        for text in _texts(messages) if _is_one_trace(key) else ():
            if values := known.written_in(text):
                size = sum([_TRACE_BYTES + len(value.text) for value in values])
                self._replies.put(hash((key[0], text.strip())), values, size + _TRACE_BYTES)

    def in_replies(self, key: Key, messages: bytes) -> set[Value]:
        """The values that were taken out of these messages when they were replies."""
        texts = _texts(messages) if self._replies.size else ()
        return {value for text in texts for value in self._replies.get(hash((key[0], text.strip()))) or ()}


def _key(ids: _Ids, trace: int) -> Key:
    return (ids.tenant, ids.user, trace) if ids.session is None else (ids.tenant, ids.session)


def _is_one_trace(key: Key) -> bool:
    return len(key) == len(_NOBODY)
