"""One tenant's view of the store, and its queries about tasks."""

import re
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from spanloom.core.errors import UserError
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.store import rows, text_search, totals
from spanloom.workbench.store.connection import Connection, Row, quoted
from spanloom.workbench.store.matching import Condition, condition
from spanloom.workbench.store.model import DEFAULT_TENANT, Conversation, StoredSpan, Summary, Task, tree
from spanloom.workbench.store.search import SORTS, Filter
from spanloom.workbench.store.tables import TABLES
from spanloom.workbench.store.task_rows import FIELDS
from spanloom.workbench.store.times import counted
from spanloom.workbench.store.words import terms_of
from spanloom.workbench.store.writer import Receipt, Writer

Action = Literal["view", "export", "share", "erase", "retention", "token"]
EVERYTHING = Filter()
MAX_COUNTED = 200_000
"""Tasks in a store, above which those that match a filter are counted only a little beyond their page."""
_COUNTED_AHEAD = 1000
_SUMMARY = ", ".join(f"tasks.{name}" for name in FIELDS)
_ORDERS = {
    "time": "tasks.start_ns DESC",
    "cost": "tasks.cost DESC NULLS LAST",
    "tokens": "tasks.tokens DESC NULLS LAST",
    "duration": "tasks.seconds DESC",
    "score": "tasks.lowest_score NULLS LAST, tasks.trajectory_score NULLS LAST",
    "trajectory": "tasks.trajectory_score NULLS LAST",
}
_QUIET_NS_A_SPAN = 10**7


class NotFound(UserError):
    """This tenant has no such thing. Another may or may not."""


class Page(NamedTuple):
    tasks: list[Summary]
    total: int
    is_more: bool  # than `total`, where counting stopped


@lru_cache(512)
def _confined(sql: str, schema: str) -> str:
    """Puts the tenant's rows in place of each table that the query names, however it names it."""
    named = set(re.findall(r"\w+", sql.lower()))
    shadows = [
        f"{name} AS NOT MATERIALIZED (SELECT * FROM {schema}.{name} WHERE owner = :own_tenant)"
        for name, table in TABLES.items()
        if table.owned and name in named
    ]
    return f"WITH {', '.join(shadows)} {sql}" if shadows else sql


def most(limit: int) -> int:
    """For LIMIT; -1 is all."""
    return 2**62 if limit < 0 else min(limit, 2**62)


class Store:
    """For one thread at a time. `connection`, `select`, `records`, `summaries`, `where` and `put` are for the modules
    of this package alone; a test sees to that."""

    def __init__(self, connection: Connection, tenant: str | None, actor: str) -> None:
        self.connection = connection
        self.name = connection.name
        """Its address, without any secret."""
        self.tenant = tenant
        """None is every tenant."""
        self.actor = actor
        self.in_background = False
        """If so, it leaves a long trace alone while that is still growing."""
        self._settled = False

    def select(self, sql: str, /, **values: Any) -> list[Row]:
        """Run a query in which each table has only the tenant's rows."""
        return self.connection.rows(self._prepared(sql), **values, own_tenant=self.tenant)

    def records(self, sql: str, /, **values: Any) -> list[dict[str, Any]]:
        """The same, with the rows' values by name."""
        result = self.connection.run(self._prepared(sql), values | {"own_tenant": self.tenant})
        return [dict(zip(result.names, row, strict=True)) for row in result.rows]

    def _prepared(self, sql: str) -> str:
        self.settle()
        return sql if self.tenant is None else _confined(sql, self.connection.schema)

    def where(self, wanted: Filter) -> Condition:
        self.settle()
        return condition(self.connection, self.select, wanted)

    def summaries(self, clauses: str, /, **values: Any) -> list[Summary]:
        found = [Summary(**row) for row in self.records(f"SELECT {_SUMMARY} FROM tasks {clauses}", **values)]
        for summary in found:
            summary.has_content = bool(summary.has_content)
        return found

    def put(self, table: str, /, *, owner: str | None = None, keep: Iterable[str] = (), **row: Any) -> None:
        """Insert a row, or replace the one with its key, but for the columns to `keep`."""
        with self.transaction():
            if row.get("task") is not None:
                if not (found := self.select("SELECT owner FROM tasks WHERE id = :task", task=row["task"])):
                    raise NotFound("there is no such task")
                owner = found[0][0]
            row["owner"] = self.owner(owner)
            changes = ", ".join(f'"{name}" = excluded."{name}"' for name in row if name not in keep)
            insert = f"INSERT INTO {table} ({quoted(row)}) VALUES (:{', :'.join(row)})"
            self.connection.execute(
                f"{insert} ON CONFLICT ({quoted(TABLES[table].key)}) DO UPDATE SET {changes}", **row
            )

    def owner(self, asked: str | None) -> str:
        """Whose a new row is. Only a store of every tenant heeds what was asked."""
        return self.tenant or asked or DEFAULT_TENANT

    def settle(self, again: bool = False) -> None:
        """Bring the tasks of long traces up to date. Intake leaves that to a store's first query."""
        if self._settled and not again:
            return
        for owner, trace_id, spans, changed_ns in self.connection.rows(
            "SELECT owner, trace_id, spans, changed_ns FROM waiting"
        ):
            growing = self.in_background and not again and time.time_ns() - changed_ns < spans * _QUIET_NS_A_SPAN
            if self.tenant in (None, owner) and not growing:
                Writer(self.connection, owner).settle(trace_id)
        self._settled = True

    def transaction(self) -> AbstractContextManager[None]:
        """Read, decide and write with no other writer in between. Keep it short: intake waits for it."""
        return self.connection.writing()

    def claim(self, job: str) -> AbstractContextManager[bool]:
        """Whether to run a job now. While this holds, it is False on every other server."""
        return self.connection.claim(job)

    def add(self, records: Iterable[SpanRecord], owner: str | None = None) -> Receipt:
        """Store redacted records durably."""
        self._settled = False
        return Writer(self.connection, self.owner(owner)).write(records)

    def find(self, wanted: Filter = EVERYTHING, sort: str = "time", limit: int = 50, offset: int = 0) -> list[Summary]:
        return self._browse(wanted, sort, limit, offset) or self._find(self.where(wanted), sort, limit, offset)

    def _find(self, where: Condition, sort: str, limit: int, offset: int) -> list[Summary]:
        # Sorting ids alone is several times quicker than sorting whole rows.
        clauses = f"WHERE id IN ({_ids(where, sort)}) {_order(sort)}"
        return self.summaries(clauses, **where.values, most=most(limit), skip=most(offset))

    def _browse(self, wanted: Filter, sort: str, limit: int, offset: int) -> list[Summary]:
        """A full page of a large store's tasks, if enough have the wanted words to find it without looking all up."""
        if not (limit > 0 and (terms := terms_of(wanted.text or "")) and self.count() > text_search.LARGE):
            return []
        for indexed in text_search.shortcuts(self.connection, wanted.text or ""):
            where = self.where(replace(wanted, text=indexed))
            tasks = self.select(_ids(where, sort), **where.values, most=text_search.MOST_READ, skip=0)
            if found := text_search.first_among(self.connection, [task for (task,) in tasks], terms, offset + limit):
                return self.summaries(f"WHERE id IN :ids {_order(sort)}", ids=found[offset:])
        return []

    def page(self, wanted: Filter, sort: str, limit: int, offset: int) -> Page:
        """As `find`, with as much of the count as is quick to get."""
        if tasks := self._browse(wanted, sort, limit + 1, offset):
            return Page(tasks[:limit], offset + limit, True)
        where = self.where(wanted)
        tasks = self._find(where, sort, limit + 1, offset)
        if len(tasks) <= limit and (tasks or not offset):
            return Page(tasks, offset + len(tasks), False)
        if wanted.is_only_a_period:
            return Page(tasks[:limit], self.count(wanted), False)
        if tasks and where.is_costly:
            return Page(tasks[:limit], offset + limit, True)
        enough = offset + _COUNTED_AHEAD if self.count() > MAX_COUNTED else MAX_COUNTED
        sql = f"SELECT count(*) FROM ({_ids(where, 'time')}) found"
        ((total,),) = self.select(sql, **where.values, most=enough + 1, skip=0)
        return Page(tasks[:limit], min(total, enough), total > enough)

    def count(self, wanted: Filter = EVERYTHING) -> int:
        if not wanted.is_only_a_period:
            where = self.where(wanted)
            return int(self.select(f"SELECT count(*) FROM tasks WHERE {where.sql}", **where.values)[0][0])
        counts = []
        for width, since, until in totals.covering(*wanted.period):
            source = f"sum(tasks) FROM totals WHERE width_ns = {width} AND" if width else "count(*) FROM tasks WHERE"
            counts.append(f"(SELECT {source} start_ns >= {since} AND start_ns < {until})")
        return sum(filter(None, self.select(f"SELECT {', '.join(counts) or 0}")[0]))

    def matching(self, ref: str, tenant: str | None = None) -> list[Summary]:
        """The tasks, oldest first, that a `Summary.ref`, a trace id or its first digits name."""
        trace, _, number = ref.strip().partition(".")
        if not trace:
            raise UserError("the trace id is empty")
        found = self.find(Filter(trace=trace, tenant=tenant), limit=-1)
        return [summary for summary in reversed(found) if number in ("", str(summary.id))]

    def locate(self, ref: str, tenant: str | None = None) -> Summary:
        """The one task that `ref` names."""
        found = self.matching(ref, tenant)
        if not found:
            raise NotFound(f"no task has the trace id {ref}")
        if len(found) > 1:
            raise UserError(f"{ref} names {len(found)} tasks; choose one, such as {found[0].ref} or {found[1].ref}")
        return found[0]

    def summary(self, task_id: int) -> Summary | None:
        return next(iter(self.summaries("WHERE id = :id", id=task_id)), None)

    def holding(self, trace_id: str, span_id: str) -> list[Summary]:
        """The tasks that have this span: one for each tenant at most."""
        spans = "SELECT task FROM spans WHERE trace_id = :trace AND span_id = :span"
        return self.summaries(f"WHERE id IN ({spans})", trace=trace_id, span=span_id)

    def last_change(self) -> int:
        return int(self.select("SELECT last_change FROM state")[0][0])

    def count_changed(self, after: int, owner: str) -> int:
        sql = "SELECT count(*) FROM tasks WHERE change > :after AND owner = :owner"
        return int(self.select(sql, after=after, owner=owner)[0][0])

    def changed(self, after: int = 0, quiet: float = 0.0, limit: int = 200) -> list[Summary]:
        """Tasks that changed after a cursor, then not for `quiet` seconds. The last `change` is the next cursor."""
        found = self.summaries("WHERE change > :after ORDER BY change LIMIT :most", after=after, most=limit)
        calm_ns = time.time_ns() - quiet * 1e9
        return found[: next((at for at, task in enumerate(found) if task.changed_ns > calm_ns), len(found))]

    def task(self, task_id: int, content: bool = False) -> Task:
        """A task with its spans. For content that a person will see, use `view`."""
        self.settle()
        with self.connection.reading():
            if not (summary := self.summary(task_id)):
                raise NotFound("there is no such task")
            return Task(summary, tree(self._spans("task = :task", content, task=task_id)))

    def view(self, task_id: int, action: Action = "view") -> Task:
        """A task with its content, and an entry in the audit log if it has any."""
        task = self.task(task_id, content=True)
        if task.summary.has_content or action != "view":
            self.audit(action, task.summary.trace_id, task.summary.owner)
        return task

    def view_span(self, task: Summary, span_id: str) -> StoredSpan:
        """One span of a task with its content, audited as `view` is."""
        where = "trace_id = :trace AND span_id = :span AND +task = :task"
        if not (found := self._spans(where, True, trace=task.trace_id, span=span_id, task=task.id)):
            raise NotFound("the task has no such span")
        if task.has_content:
            self.audit("view", task.trace_id, task.owner)
        return StoredSpan(found[0])

    def outside_tasks(self, trace_id: str, tenant: str | None = None) -> list[StoredSpan]:
        """The metadata of a trace's spans that are in no task. It takes a whole id."""
        where = "trace_id = :trace AND owner = :owner AND +task IS NULL"
        return tree(self._spans(where, False, trace=trace_id.strip().lower(), owner=self.owner(tenant)))

    def _spans(self, where: str, content: bool, /, **values: Any) -> list[SpanRecord]:
        self.settle()
        with self.connection.reading():
            found = self.select(f"SELECT {rows.COLUMNS} FROM spans WHERE {where}", **values)
            return rows.decode(self.connection, list(map(rows.SpanRow._make, found)), content)

    def audit(self, action: Action, subject: str, owner: str | None = None) -> None:
        """Log what the actor did. The subject outlives erasure: trace ids and counts, never user ids or text."""
        row = {"owner": self.owner(owner), "time_ns": time.time_ns(), "actor": self.actor}
        row |= {"action": action, "subject": subject}
        self.connection.execute(f"INSERT INTO audit ({', '.join(row)}) VALUES (:{', :'.join(row)})", **row)

    def audit_export(self, listed: Iterable[Summary | Conversation], form: str, thing: str = "task") -> None:
        """Log a listing that leaves, once for each tenant in it."""
        for owner, count in sorted(Counter(each.owner for each in listed).items()):
            self.audit("export", f"{counted(count, thing)} as {form}", owner)

    def audited(self, action: str | None, owner: str | None, since_ns: int, limit: int) -> list[Row]:
        """The time, owner, actor, action and subject of entries, newest first."""
        return self.select(
            """SELECT time_ns, owner, actor, action, subject FROM audit WHERE time_ns >= :since
            AND action = coalesce(:action, action) AND owner = coalesce(:owner, owner) ORDER BY id DESC LIMIT :most""",
            since=since_ns,
            action=action,
            owner=owner,
            most=most(limit),
        )


def _order(sort: str) -> str:
    if sort not in SORTS:
        raise UserError(f"cannot sort by {sort!r}; choose from {', '.join(SORTS)}")
    return f"ORDER BY {_ORDERS[sort]}, tasks.id DESC"


def _ids(where: Condition, sort: str) -> str:
    return f"SELECT tasks.id FROM tasks WHERE {where.sql} {_order(sort)} LIMIT :most OFFSET :skip"
