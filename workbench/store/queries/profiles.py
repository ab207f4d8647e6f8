"""Conversations with what their tasks did, to learn from. A task with no session is a conversation of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple

import orjson

from spanloom.workbench.store.core import Store
from spanloom.workbench.store.measures import MEMBER
from spanloom.workbench.store.queries import conversations, findings
from spanloom.workbench.store.search import Filter

MAX_JUDGED, MAX_TASKS = 3000, 15_000
"""The most that are learned from: the newest."""


class Key(NamedTuple):
    owner: str
    tenant: str
    session: str | None
    task: int  # 0 with a session


class Head(NamedTuple):
    start_ns: int
    key: Key
    result: str | None
    tasks: int


class Turn(NamedTuple):
    id: int
    trace_id: str
    status: str
    error_type: str | None
    workflow: str | None
    prompt_version: str | None
    agent_version: str | None
    model: str | None
    steps: int
    input_tokens: int | None
    output_tokens: int | None
    findings: int


@dataclass(slots=True)
class Profile:
    head: Head
    turns: list[Turn] = field(default_factory=list)
    calls: list[tuple[str, int]] = field(default_factory=list)  # the name of each, and whether it failed
    findings: set[str] = field(default_factory=set)  # their kinds

    @property
    def has_failed(self) -> bool:
        return self.head.result == "failure"


_OF_CONVERSATIONS = "SELECT c.start_ns, c.owner, c.tenant, c.session, 0, c.result, c.tasks FROM conversations c"
_OF_TASKS = "SELECT tasks.start_ns, tasks.owner, '', NULL, tasks.id, tasks.result, 1 FROM tasks"


def _heads(store: Store, sql: str, /, **values: object) -> list[Head]:
    return [Head(row[0], Key(*row[1:5]), *row[5:]) for row in store.select(sql, **values)]


def judged(store: Store, wanted: Filter) -> tuple[list[Head], bool]:
    """The newest that match and have a result, and whether there are more."""
    wanted = replace(wanted, result=None)
    whole, alone = conversations.where(store, wanted), store.where(wanted)
    newest = f"DESC LIMIT {MAX_JUDGED + 1}"
    sql = f"{_OF_CONVERSATIONS} WHERE c.result IS NOT NULL AND {whole.sql} ORDER BY c.start_ns {newest}"
    found = _heads(store, sql, **whole.values)
    sql = f"{_OF_TASKS} WHERE tasks.session IS NULL AND tasks.result IS NOT NULL AND {alone.sql}"
    found += _heads(store, f"{sql} ORDER BY tasks.start_ns {newest}", **alone.values)
    found.sort(key=lambda head: (-head.start_ns, head.key.task, head.key))
    room = sum(tasks <= MAX_TASKS for tasks in accumulate(head.tasks for head in found[:MAX_JUDGED]))
    return found[:room], len(found) > room


def unjudged(store: Store, after: int, limit: int) -> tuple[list[Head], int]:
    """Those without a result among the next tasks to have changed, and the last of those changes."""
    sql = "SELECT max(change) FROM (SELECT change FROM tasks WHERE change > :after ORDER BY change LIMIT :most) next"
    values = {"after": after, "last": store.select(sql, after=after, most=limit)[0][0] or after}
    changed = "tasks.change > :after AND tasks.change <= :last"
    sessions = f"SELECT tasks.session FROM tasks WHERE {changed}"
    found = _heads(store, f"{_OF_CONVERSATIONS} WHERE c.session IN ({sessions}) AND c.result IS NULL", **values)
    sql = f"{_OF_TASKS} WHERE {changed} AND tasks.session IS NULL AND tasks.result IS NULL"
    return found + _heads(store, sql, **values), values["last"]


def read(store: Store, heads: Sequence[Head]) -> list[Profile]:
    """Without those that have been deleted since."""
    columns = f"p.steps, tasks.{', tasks.'.join(Turn._fields)}"
    rest = "LEFT JOIN paths p ON p.task = tasks.id WHERE {} ORDER BY tasks.start_ns, tasks.id".format
    rows = store.select(
        f"""SELECT c.owner, c.tenant, c.session, 0, {columns}
        FROM conversations c CROSS JOIN tasks ON {MEMBER} {rest("c.session IN :sessions")}""",
        sessions=sorted({head.key.session for head in heads if head.key.session is not None}),
    )
    alone = [head.key.task for head in heads if head.key.task]
    sql = f"SELECT tasks.owner, '', NULL, tasks.id, {columns} FROM tasks {rest('tasks.id IN :tasks')}"
    rows += store.select(sql, tasks=alone)
    profiles = {tuple(head.key): Profile(head) for head in heads}
    flagged = {}
    for row in rows:
        if profile := profiles.get(row[:4]):
            profile.turns.append(turn := Turn._make(row[5:]))
            if row[4]:
                profile.calls += orjson.loads(row[4])
            if turn.findings:
                flagged[turn.id] = profile
    for task, kind, _ in findings.kinds_of(store, list(flagged)):
        flagged[task].findings.add(kind)
    return [profile for profile in profiles.values() if profile.turns]
