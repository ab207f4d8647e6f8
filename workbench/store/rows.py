"""A span as it is stored: its values in its row, their names in a layout that spans share, its content in pieces."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from hashlib import sha256
from operator import attrgetter
from typing import Any, NamedTuple

import orjson

from spanloom.core.frozen import dumps
from spanloom.processors.classify import is_agent_span
from spanloom.processors.classify.content import is_private
from spanloom.processors.error_patterns import message_in
from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR, Event, Link, Scope, ScopeAttributes, SpanRecord
from spanloom.workbench.store import contents, pieces
from spanloom.workbench.store.connection import Connection, Counters
from spanloom.workbench.store.contents import Contents, Piece
from spanloom.workbench.store.model import is_ours

Private = dict[tuple[int, str], Any]
"""Content by where it belongs: the number of an event, or one of the next two, and its name."""
ON_SPAN, IN_STATUS = -1, -2
_values_of = attrgetter(*(field.name for field in fields(SpanRecord)))


class SpanRow(NamedTuple):
    id: int
    task: int | None
    start_ns: int
    end_ns: int
    dated_ns: int
    resource: int
    layout: int
    part: int
    remote_parent: int
    owner: str
    trace_id: str
    span_id: str
    parent_id: str | None
    fields: str
    content: bytes | None


COLUMNS = ", ".join(SpanRow._fields)


@dataclass(slots=True)
class Encoded:
    """A span that has all but its ids."""

    record: SpanRecord  # without its content
    resource: str
    layout: str
    fields: str
    content: list[list[Piece]]


def without_content(record: SpanRecord) -> tuple[SpanRecord, Private]:
    """A copy that may be changed, and the content that it lacks."""
    bare = SpanRecord(*_values_of(record))  # a fifth of the time of `replace`
    private: Private = {(IN_STATUS, ""): record.status_message} if record.status_message else {}
    # On another instrumentation's agent span, content may have kept a name of its own.
    foreign = not is_ours(record) and is_agent_span(record)
    bare.attributes, bare.status_message = _metadata(record.attributes, ON_SPAN, private, foreign), ""
    if record.events:
        events = enumerate(record.events)
        bare.events = tuple(event._replace(attributes=_metadata(event.attributes, at, private)) for at, event in events)
    return bare, private


def _metadata(attributes: dict[str, Any], place: int, private: Private, foreign: bool = False) -> dict[str, Any]:
    kept = attributes.copy()
    for key in [key for key in kept if is_private(key, kept[key])] if foreign else sorted(A.CONTENT.intersection(kept)):
        private[place, key] = kept.pop(key)
    return kept


def _has_failed(record: SpanRecord) -> bool:
    return record.status_code == ERROR or record.attributes.get(A.STATUS) == "failed"


def _hold_error(record: SpanRecord, private: Private) -> None:
    """What an error says is the only content that a task's summary reads. It stands beside the span."""
    said = [text for (_, key), text in private.items() if key == A.EXCEPTION_MESSAGE][-1:]
    said += [private.get((ON_SPAN, A.TOOL_RESULT)), private.get((IN_STATUS, ""))]
    record.content = {A.EXCEPTION_MESSAGE: message_in(said)}


class Encoder:
    """Encodes and stores one batch of one tenant's spans."""

    def __init__(self, db: Connection, owner: str) -> None:
        self._db, self._owner = db, owner
        self.contents = Contents(db, owner)
        self._texts: dict[Any, tuple[str, object]] = {}  # it holds each object whose id() is in a key
        self._layouts: dict[str, int] = {}

    def encode(self, record: SpanRecord, private: Private) -> Encoded:
        if private and _has_failed(record):
            _hold_error(record, private)
        places, content = [], []
        for (place, name), value in private.items():
            comma, found = self.contents.cut(value)
            places.append((place, name, comma))
            content.append(found)
        settings = (record.kind, record.status_code, record.flags, record.dropped, record.resource_schema_url)
        alike = (tuple(record.attributes), tuple(places), *settings)
        if (layout := self._texts.get(key := (id(record.scope), alike))) is None:
            layout = self._texts[key] = dumps([tuple(record.scope), *alike]).decode(), record.scope
        if (resource := self._texts.get(id(record.resource))) is None:
            text = dumps(record.resource, sort_keys=True).decode()
            resource = self._texts[id(record.resource)] = text, record.resource
        own = [record.name, list(record.attributes.values())]
        if record.events or record.links or record.trace_state:
            links = [(f"{link.trace_id:x}", f"{link.span_id:x}", *link[2:]) for link in record.links]
            own += [[tuple(event) for event in record.events], links, record.trace_state]
        return Encoded(record, resource[0], layout[0], dumps(own).decode(), content)

    def store(self, spans: Sequence[Encoded], more: Iterable[Piece], counters: Counters) -> None:
        """Store what the spans refer to, and more pieces."""
        wanted = set(more)
        for span in spans:
            wanted.update(*span.content)
        self.contents.store(wanted, counters)
        texts = {span.resource for span in spans} | {span.layout for span in spans}
        hashes = {text: int.from_bytes(sha256(text.encode()).digest()[:8], signed=True) for text in texts}
        sql = "SELECT json, id FROM layouts WHERE hash IN :hashes AND owner = :owner"
        self._layouts = dict(self._db.rows(sql, hashes=list(hashes.values()), owner=self._owner)) if texts else {}
        if new := {text: counters.take("layout") for text in sorted(texts - self._layouts.keys())}:
            rows = [(number, hashes[text], self._owner, text) for text, number in new.items()]
            self._db.insert("layouts", ("id", "hash", "owner", "json"), rows)
            self._layouts |= new

    def row(self, span: Encoded, number: int, task: int | None, part: int, dated_ns: int) -> SpanRow:
        record = span.record
        return SpanRow(
            number,
            task,
            record.start_ns,
            record.end_ns,
            dated_ns,
            self._layouts[span.resource],
            self._layouts[span.layout],
            part,
            int(record.remote_parent),
            self._owner,
            f"{record.trace_id:032x}",
            f"{record.span_id:016x}",
            f"{record.parent_id:016x}" if record.parent_id else None,
            span.fields,
            self.contents.packed(span.content) if span.content else None,
        )


def select(db: Connection, clauses: str, **values: Any) -> list[SpanRow]:
    return list(map(SpanRow._make, db.rows(f"SELECT {COLUMNS} FROM spans WHERE {clauses}", **values)))


def decode(db: Connection, rows: Sequence[SpanRow], content: bool = False) -> list[SpanRecord]:
    """Call it in the transaction that read the rows."""
    if not rows:
        return []
    ids = list({row.resource for row in rows} | {row.layout for row in rows})
    layouts = {id: orjson.loads(text) for id, text in db.rows("SELECT id, json FROM layouts WHERE id IN :ids", ids=ids)}
    stored = contents.read(db, contents.ids_in(row.content for row in rows)) if content else None
    return [_record(row, layouts[row.resource], layouts[row.layout], stored) for row in rows]


def decode_with_errors(db: Connection, rows: Sequence[SpanRow]) -> list[SpanRecord]:
    """As `Encoded.record` is: without content, but for what the errors say."""
    records = decode(db, rows)
    failed = [at for at, row in enumerate(rows) if row.content and _has_failed(records[at])]
    for at, whole in zip(failed, decode(db, [rows[at] for at in failed], content=True), strict=True):
        _hold_error(records[at], without_content(whole)[1])
    return records


def blanked(db: Connection, row: SpanRow, key: str) -> str:
    """A span's `fields` without one attribute. Its layout stays, so they end in the name to leave out."""
    names = orjson.loads(db.value("SELECT json FROM layouts WHERE id = :id", id=row.layout))[1]
    name, values, *rare = orjson.loads(row.fields)
    values[names.index(key)] = None
    return dumps([name, values, *(rare[:3] or ((), (), "")), key]).decode()


def _record(row: SpanRow, resource: dict[str, Any], layout: list[Any], stored: dict[int, bytes] | None) -> SpanRecord:
    scope, names, places, kind, status_code, flags, dropped, resource_schema_url = layout
    name, values, *rare = orjson.loads(row.fields)
    events, links, trace_state = rare[:3] or ((), (), "")
    record = SpanRecord(
        trace_id=int(row.trace_id, 16),
        span_id=int(row.span_id, 16),
        parent_id=int(row.parent_id or "0", 16),
        name=name,
        start_ns=row.start_ns,
        end_ns=row.end_ns,
        attributes=dict(zip(names, values, strict=True)),
        resource=resource,
        scope=Scope(*scope[:3])._replace(attributes=scope[3] and ScopeAttributes(scope[3])),
        resource_schema_url=resource_schema_url,
        kind=kind,
        events=tuple([Event(*event) for event in events]),
        links=tuple([Link(int(trace, 16), int(span, 16), *rest) for trace, span, *rest in links]),
        status_code=status_code,
        flags=flags,
        trace_state=trace_state,
        remote_parent=bool(row.remote_parent),
        dropped=tuple(dropped),
    )
    if rare[3:]:
        del record.attributes[rare[3]]
    if stored and row.content:
        for (place, key, comma), packed in zip(places, row.content.split(b"\0"), strict=True):
            value = pieces.joined(comma, map(stored.__getitem__, pieces.unpacked_ids(packed)))
            if place == IN_STATUS:
                record.status_message = value
            else:
                (record if place == ON_SPAN else record.events[place]).attributes[key] = value
    return record
