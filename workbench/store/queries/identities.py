"""Finds where an id stands, and erases what carries it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from spanloom.core.frozen import dumps
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.store import contents, conversation_rows, pieces, rows
from spanloom.workbench.store.connection import label
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.measures import MEMBER, SAID_OF
from spanloom.workbench.store.queries import deletion
from spanloom.workbench.store.rows import SpanRow
from spanloom.workbench.store.search import alias
from spanloom.workbench.store.tables import TABLES
from spanloom.workbench.store.words import terms_of, texts_in

_STEP = 2000


class Place(NamedTuple):
    """A task, or with None the spans of a trace that are in no task."""

    owner: str
    trace_id: str
    task: int | None


@dataclass
class Sightings:
    carriers: set[Place] = field(default_factory=set)
    mentions: set[Place] = field(default_factory=set)  # elsewhere in their attributes, or in content
    approvals: list[int] = field(default_factory=list)  # spans


def search(store: Store, forms: Collection[str], is_key: Callable[[str], object], tenant: str | None) -> Sightings:
    """Where any form of an id stands. It reads every span's metadata, and holds no writer up meanwhile."""
    store.settle(again=True)
    found = Sightings()
    mention = _mention(forms)

    def mentions(value: Any) -> bool:
        return any(map(mention.search, texts_in(value)))

    for row, record in _candidates(store, forms, tenant):
        place = Place(row.owner, row.trace_id, row.task)
        parts: list[Mapping[str, Any]] = [record.attributes, record.resource, *(e.attributes for e in record.events)]
        if any(str(value) in forms and is_key(key) for part in parts for key, value in part.items()):
            found.carriers.add(place)
            continue
        if str(record.attributes.get(A.APPROVER)) in forms:
            found.approvals.append(row.id)
        texts = [value for part in parts for key, value in part.items() if isinstance(value, str) and key != A.APPROVER]
        if mentions([record.name, *texts]):
            found.mentions.add(place)
    found.mentions |= _in_content(store, forms, mentions, tenant)
    found.mentions -= found.carriers
    return found


def _mention(forms: Collection[str]) -> re.Pattern[str]:
    """An id ends where letters and digits do, but Chinese goes on without a space."""
    return re.compile(f"(?<![a-z0-9])(?:{'|'.join(map(re.escape, forms))})(?![a-z0-9])", re.IGNORECASE)


def _candidates(store: Store, forms: Collection[str], tenant: str | None) -> Iterator[tuple[SpanRow, SpanRecord]]:
    db, after = store.connection, 0
    quoted = (re.sub("[%_!]", r"!\g<0>", dumps(form).lower().decode()[1:-1]) for form in forms)
    patterns = {f"form_{number}": f"%{text}%" for number, text in enumerate(quoted)}

    def has(column: str) -> str:
        return " OR ".join(f"lower({column}) LIKE :{name} ESCAPE '!'" for name in patterns)

    where = f"({has('fields')} OR resource IN (SELECT id FROM layouts WHERE {has('json')}))"
    while True:
        with db.reading():
            sql = f"SELECT {rows.COLUMNS} FROM spans WHERE id > :after AND {where} ORDER BY id LIMIT {_STEP}"
            if not (found := list(map(SpanRow._make, store.select(sql, after=after, **patterns)))):
                return
            after = found[-1].id
            yield from _of_tenant(store, found, tenant)


def _of_tenant(store: Store, found: list[SpanRow], tenant: str | None) -> list[tuple[SpanRow, SpanRecord]]:
    """`tenant` narrows as `Filter.tenant` does."""
    decoded = list(zip(found, rows.decode(store.connection, found), strict=True))
    if not tenant:
        return decoded
    tasks = [row.task for row in found if row.task]
    labels: dict[int | None, str] = dict(store.select("SELECT id, tenant FROM tasks WHERE id IN :ids", ids=tasks))
    names = (tenant, label(tenant), alias(tenant))
    return [
        (row, record)
        for row, record in decoded
        if row.owner == tenant or (labels.get(row.task) or record.attributes.get(A.TENANT_ID)) in names
    ]


def _in_content(
    store: Store, forms: Collection[str], mentions: Callable[[Any], bool], tenant: str | None
) -> set[Place]:
    db, places = store.connection, set()
    terms = [
        tuple((word, is_prefix and len(word) == 1) for term in terms_of(form) for word, is_prefix in term)
        for form in forms
    ]
    ids = [row[0] for term in terms if term for row in db.rows(db.pieces_with("term"), term=db.spelled(term))]
    for at in range(0, len(ids), _STEP):
        with db.reading():
            read = contents.read(db, ids[at : at + _STEP])
            certain = [
                n for n, piece in read.items() if not pieces.is_label(piece) and mentions(pieces.value_of(piece))
            ]
            holders = [row[0] for row in db.rows("SELECT DISTINCT holder FROM uses WHERE piece IN :ids", ids=certain)]
            spans = [-holder for holder in holders if holder < 0]
            firsts = store.select("SELECT min(id) FROM spans WHERE task IN :tasks GROUP BY task", tasks=holders)
            sql = f"SELECT {rows.COLUMNS} FROM spans WHERE id IN :spans"
            found = list(map(SpanRow._make, store.select(sql, spans=spans + [row[0] for row in firsts])))
            places |= {Place(row.owner, row.trace_id, row.task) for row, _ in _of_tenant(store, found, tenant)}
    return places


def erase(store: Store, kind: str, places: Collection[Place]) -> Counter[str]:
    """The spans around tasks, such as the HTTP request, go with any of them. If one of those carries the id, so do
    the tasks under it that name no other user or session, as `kind` says."""
    db, listed, count = store.connection, sorted(places, key=lambda place: place[:2]), Counter[str]()
    for at in range(0, len(listed), deletion.STEP):
        with store.transaction():
            store.settle(again=True)
            doomed: defaultdict[str, tuple[set[int], set[int]]] = defaultdict(lambda: (set(), set()))
            for owner, trace_id, task in listed[at : at + deletion.STEP]:
                tasks, spans = doomed[owner]
                in_trace = {"trace": trace_id, "owner": store.owner(owner)}
                of_trace = "trace_id = :trace AND owner = :owner"
                found = db.rows(f"SELECT id, tasks.{kind} FROM tasks WHERE {of_trace}", **in_trace)
                # The task may have joined another since it was found.
                exists = any(number == task for number, _ in found)
                tasks.update(n for n, named in found if (n == task if exists else task or named is None))
                spans.update(
                    n for (n,) in db.rows(f"SELECT id FROM spans WHERE {of_trace} AND +task IS NULL", **in_trace)
                )
            for owner, (tasks, spans) in doomed.items():
                count += deletion.delete(store, owner, tasks, spans)
    return count


def erase_conversations(
    store: Store, kind: str, forms: Collection[str], places: Collection[Place], tenant: str | None
) -> None:
    """What is kept of the id's conversations as a whole. Call it while their tasks are still there."""
    db, tasks = store.connection, [place.task for place in places if place.task]
    values = {"tasks": tasks, "ids": list(map(label, forms)), "own": store.tenant or "", "tenant": tenant or ""}
    about = f"SELECT 1 FROM conversations c CROSS JOIN tasks ON {MEMBER} WHERE tasks.id IN :tasks AND {SAID_OF}"
    named = f"o.{kind} IN :ids AND :own IN ('', o.owner) AND :tenant IN ('', o.owner, o.tenant)"
    doomed = f"outcomes AS o WHERE {named} OR EXISTS ({about})"
    with store.transaction():
        touched = db.rows(f"SELECT DISTINCT o.owner, o.session FROM {doomed}", **values)
        db.execute(f"DELETE FROM {doomed}", **values)
        for owner in {owner for owner, _ in touched}:
            conversation_rows.refresh(db, owner, [session for whose, session in touched if whose == owner])
        # A risk, with its reasons, rests on the tasks too.
        ours = f"SELECT 1 FROM tasks WHERE tasks.id IN :tasks AND {MEMBER}"
        db.execute(f"UPDATE conversations AS c SET risk = NULL, reasons = NULL WHERE EXISTS ({ours})", tasks=tasks)
        deletion.note_deletion(store)


def erase_comments(store: Store, forms: Collection[str], tenant: str | None) -> None:
    """Those on any conversation in which the id stands."""
    mention, key = _mention(forms), TABLES["outcomes"].key
    sql = f"SELECT {', '.join(key)}, comment FROM outcomes WHERE comment IS NOT NULL AND :of IN ('', owner, tenant)"
    doomed = [row for row in store.records(sql, of=tenant or "") if mention.search(row["comment"])]
    with store.transaction():
        for row in doomed:
            where = " AND ".join(f"{name} = :{name}" for name in key)
            store.connection.execute(f"UPDATE outcomes SET comment = NULL WHERE {where}", **row)


def remove_approver(store: Store, spans: list[int]) -> None:
    db = store.connection
    with store.transaction():
        for row in rows.select(db, "id IN :spans", spans=spans):
            fields = rows.blanked(db, row, A.APPROVER)
            db.execute("UPDATE spans SET fields = :fields WHERE id = :id", fields=fields, id=row.id)
