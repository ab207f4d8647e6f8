"""Conversations, and what was said of them. A conversation matches a filter if one of its tasks does."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple

import orjson

from spanloom.core.errors import UserError
from spanloom.workbench.store import conversation_rows
from spanloom.workbench.store.connection import label
from spanloom.workbench.store.core import EVERYTHING, NotFound, Store, most
from spanloom.workbench.store.matching import Condition
from spanloom.workbench.store.measures import FAILED, MEMBER, RESULTS, SAID_OF
from spanloom.workbench.store.model import Conversation, Summary
from spanloom.workbench.store.results import Judged, Success
from spanloom.workbench.store.search import Filter, alias
from spanloom.workbench.store.task_rows import fitted

SORTS = {"time": "", "risk": "c.risk DESC NULLS LAST, ", "tasks": "c.tasks DESC, "}
_FIELDS = [field.name for field in fields(Conversation)]
_THE_ONE = "c.session = :session AND c.owner = :owner AND c.tenant = :tenant"


class Figures(NamedTuple):
    """Of all the tasks of a conversation."""

    first: int  # the task that it opens with
    failed: int
    tokens: int | None
    cost: float | None
    unmetered_calls: int
    unpriced_calls: int
    users: int


class Remark(NamedTuple):
    """An outcome, feedback, a label or a score that is about a whole conversation."""

    name: str
    source: str
    score: float | None = None
    label: str | None = None
    outcome: str | None = None
    comment: str | None = None  # content
    user: str | None = None  # who gave the feedback
    reviewer: str | None = None
    dated_ns: int = 0


def where(store: Store, wanted: Filter) -> Condition:
    """On the table `conversations`, named `c`."""
    terms = [RESULTS[wanted.result].format("c.result")] if wanted.result else []
    of_tasks = store.where(wanted := replace(wanted, result=None))
    has_match = f"EXISTS (SELECT 1 FROM tasks WHERE {MEMBER} AND {of_tasks.sql})"
    if wanted == EVERYTHING:
        terms = terms or ["1 = 1"]
    elif wanted.is_only_a_period:  # the tasks are read only where a conversation began before the period
        since, until = wanted.period
        terms.append(f"c.start_ns < {until} AND c.end_ns >= {since} AND (c.start_ns >= {since} OR {has_match})")
    else:
        terms.append(has_match)
    if wanted.user or wanted.session or wanted.trace:  # so that SQLite starts from the few tasks that match
        terms.append(f"c.session IN (SELECT tasks.session FROM tasks WHERE {of_tasks.sql})")
    return Condition(" AND ".join(terms), of_tasks.values)


def read(store: Store, clauses: str, /, **values: Any) -> list[Conversation]:
    found = store.select(f"SELECT c.{', c.'.join(_FIELDS)} FROM conversations c {clauses}", **values)
    rows = [Conversation(*row) for row in found]
    for row in rows:
        stored: Any = row.reasons
        row.tenant, row.reasons = row.tenant or None, orjson.loads(stored or "[]")
    return rows


def find(store: Store, wanted: Filter, sort: str = "time", limit: int = 50, offset: int = 0) -> list[Conversation]:
    if sort not in SORTS:
        raise UserError(f"cannot sort by {sort!r}; choose from {', '.join(SORTS)}")
    matching = where(store, wanted)
    order = f"ORDER BY {SORTS[sort]}c.start_ns DESC, c.session, c.owner, c.tenant LIMIT :most OFFSET :skip"
    return read(store, f"WHERE {matching.sql} {order}", **matching.values, most=most(limit), skip=most(offset))


def count(store: Store, wanted: Filter) -> int:
    matching = where(store, wanted)
    return int(store.select(f"SELECT count(*) FROM conversations c WHERE {matching.sql}", **matching.values)[0][0])


def success(store: Store, wanted: Filter) -> Success:
    whole, alone = where(store, wanted), store.where(wanted)
    counts = "SELECT count(*) FILTER (WHERE {0} = 'success'), count(*) FROM {1} WHERE {0} IS NOT NULL AND {2}".format
    (of_conversations,) = store.select(counts("c.result", "conversations c", whole.sql), **whole.values)
    lone = f"tasks.session IS NULL AND {alone.sql}"
    (of_tasks,) = store.select(counts("tasks.result", "tasks", lone), **alone.values)
    return Success(Judged(*of_conversations), Judged(*of_tasks))


def unscored(store: Store, wanted: Filter, name: str, tried: bool) -> list[Conversation]:
    """Those that have had no such score since their last task; with `tried`, also after an attempt that gave none."""
    matching = where(store, wanted)
    has = f"{SAID_OF} AND o.name = :name AND o.dated_ns >= c.dated_ns{' AND o.score IS NOT NULL' * tried}"
    clauses = f"WHERE {matching.sql} AND NOT EXISTS (SELECT 1 FROM outcomes o WHERE {has}) ORDER BY c.start_ns"
    return read(store, clauses, **matching.values, name=name)


def named(store: Store, session: str, tenant: str | None = None) -> list[Conversation]:
    """Those with this id, as the application knows it or as it is stored: one for each tenant that uses it."""
    found = read(store, "WHERE c.session IN :ids ORDER BY c.owner, c.tenant", ids=[label(session), alias(session)])
    return [each for each in found if not tenant or (each.tenant or each.owner) in (label(tenant), alias(tenant))]


def locate(store: Store, session: str, tenant: str | None = None) -> Conversation:
    if not (found := named(store, session, tenant)):
        raise NotFound(f"no conversation has the session id {session}")
    if len(found) > 1:
        raise UserError(
            f"that session id is in the tenants {', '.join(it.tenant or it.owner for it in found)}; name one"
        )
    return found[0]


def of_task(store: Store, task: Summary) -> Conversation | None:
    return next(iter(read(store, f"JOIN tasks ON {MEMBER} WHERE tasks.id = :task", task=task.id)), None)


def _key(conversation: Conversation) -> dict[str, str]:
    return dict(zip(("session", "owner", "tenant"), conversation.key, strict=True))


def tasks_of(store: Store, conversation: Conversation) -> list[Summary]:
    """Oldest first."""
    ids = f"SELECT tasks.id FROM conversations c CROSS JOIN tasks ON {MEMBER} WHERE {_THE_ONE}"
    return store.summaries(f"WHERE id IN ({ids}) ORDER BY start_ns, id", **_key(conversation))


def neighbour(store: Store, task: Summary, later: bool) -> Summary | None:
    """The task after it in its conversation, or the one before."""
    if not (conversation := of_task(store, task)):
        return None
    sign, order = (">", "ASC") if later else ("<", "DESC")
    nearest = f"""SELECT tasks.id FROM conversations c CROSS JOIN tasks ON {MEMBER}
        WHERE {_THE_ONE} AND (+tasks.start_ns, tasks.id) {sign} (:start, :id)
        ORDER BY +tasks.start_ns {order}, tasks.id {order} LIMIT 1"""
    found = store.summaries(f"WHERE id = ({nearest})", **_key(conversation), start=task.start_ns, id=task.id)
    return next(iter(found), None)


def figures(store: Store, conversations: Sequence[Conversation]) -> dict[tuple[str, str, str], Figures]:
    """By `Conversation.key`."""
    sql = f"""SELECT c.session, c.owner, c.tenant, min(tasks.id) FILTER (WHERE tasks.start_ns = c.start_ns),
            count(*) FILTER (WHERE {FAILED}), sum(tasks.tokens), sum(tasks.cost), sum(tasks.unmetered_calls),
            sum(tasks.unpriced_calls), count(DISTINCT tasks.user)
        FROM conversations c CROSS JOIN tasks ON {MEMBER} WHERE c.session IN :sessions GROUP BY 1, 2, 3"""
    found = store.select(sql, sessions=[each.session for each in conversations])
    return {(session, owner, tenant): Figures(*row) for session, owner, tenant, *row in found}


def remarks(store: Store, conversation: Conversation) -> list[Remark]:
    """Newest first. Whoever shows their comments must audit that."""
    sql = f"""SELECT o.{", o.".join(Remark._fields)} FROM conversations c CROSS JOIN outcomes o ON {SAID_OF}
        WHERE {_THE_ONE} ORDER BY o.dated_ns DESC, o.name"""
    return [Remark(*row) for row in store.select(sql, **_key(conversation))]


def add_remarks(store: Store, said: Collection[tuple[tuple[str, str, str], Remark]]) -> None:
    """Redacted remarks, each with a conversation's key. One replaces an earlier one of its name and source."""
    touched: defaultdict[str, set[str]] = defaultdict(set)
    with store.transaction():
        for (session, asked, tenant), remark in said:
            row = fitted({"session": session, "tenant": tenant} | remark._asdict())
            row |= {"owner": store.owner(asked), "comment": remark.comment, "dated_ns": time.time_ns()}
            # The earlier one may have come before the conversation had its tenant.
            store.connection.execute(
                """DELETE FROM outcomes WHERE session = :session AND owner = :owner AND name = :name
                AND source = :source AND tenant = '' AND NOT EXISTS (
                    SELECT 1 FROM conversations c WHERE c.session = :session AND c.owner = :owner AND c.shared = 1
                )""",
                **row,
            )
            store.put("outcomes", **row)
            touched[row["owner"]].add(row["session"])
        for owner, sessions in touched.items():
            conversation_rows.refresh(store.connection, owner, sessions)
