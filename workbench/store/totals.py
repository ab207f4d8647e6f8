"""Running sums of the tasks of each stretch of time, so that an overview of millions reads few rows."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import orjson

from spanloom.workbench.store import measures
from spanloom.workbench.store.connection import Connection, Row

MINUTE = 60 * 10**9
WIDTHS = (60 * MINUTE, 5 * MINUTE, MINUTE)
SUMMED = (
    *("tokens", "cost", "latency", "score", "trajectory"),
    *("completion", "failures", "tool_failures", "security", "checks", "unpriced"),
)
"""Their order is stored."""
_GROWTH = math.log(1.02)  # from one class of durations to the next, so that each is within 1% of its class
_COLUMNS = ("width_ns", "start_ns", "owner", "tasks", "sums", "findings", "durations")

Select = Callable[..., list[Row]]


@dataclass(slots=True)
class Tally:
    tasks: int = 0
    sums: list[float] = field(default_factory=list)  # three for each of SUMMED
    durations: Counter[int] = field(default_factory=Counter)  # tasks by microseconds
    findings: dict[tuple[str, str], list[float]] = field(default_factory=dict)
    """By kind and subject: tasks, those of which it is the root cause, and the sum of its penalties."""

    def add(self, other: "Tally", sign: int = 1) -> None:
        self.tasks += sign * other.tasks
        self.sums = _added(self.sums, other.sums, sign)
        (self.durations.update if sign > 0 else self.durations.subtract)(other.durations)
        for key, figures in other.findings.items():
            self.findings[key] = _added(self.findings.get(key, []), figures, sign)

    @classmethod
    def parse(cls, tasks: int, sums: str = "[]", findings: str = "[]", durations: str = "[]") -> "Tally":
        found = {(kind, subject): figures for kind, subject, *figures in orjson.loads(findings)}
        return cls(tasks, orjson.loads(sums), Counter(dict(orjson.loads(durations))), found)

    def columns(self) -> tuple[Any, ...]:
        findings = [(*key, *figures) for key, figures in self.findings.items() if figures[0]]
        durations = [pair for pair in self.durations.items() if pair[1]]
        return self.tasks, *(orjson.dumps(each).decode() for each in (self.sums, findings, durations))


def _added(ours: list[float], theirs: list[float], sign: int) -> list[float]:
    return [one + sign * other for one, other in zip_longest(ours, theirs, fillvalue=0)]


def of_tasks(select: Select, where: str, values: dict[str, Any], width: int) -> Iterator[tuple[int, Tally]]:
    """The tasks that match, by the start of their stretch of time, without their findings."""
    durations = measures.listed("(tasks.end_ns - tasks.start_ns) / 1000")
    sql = f"SELECT tasks.start_ns / {width}, count(*), {durations}, {measures.sums(*SUMMED)} FROM tasks WHERE {where}"
    for stretch, tasks, listed, *sums in select(f"{sql} GROUP BY 1", **values):
        yield stretch * width, Tally(tasks, sums, Counter(orjson.loads(f"[{listed}]")))


def of_findings(select: Select, where: str, values: dict[str, Any], width: int) -> Iterator[tuple[int, Tally]]:
    """Their findings alone."""
    sql = f"""SELECT f.start_ns / {width}, f.kind, f.subject, count(DISTINCT f.task),
            count(*) FILTER (WHERE f.rank = 0 AND tasks.root_cause IS NOT NULL), sum(greatest(f.penalty, 0.1))
        FROM tasks CROSS JOIN findings f ON f.task = tasks.id WHERE tasks.findings > 0 AND {where} GROUP BY 1, 2, 3"""
    for stretch, kind, subject, *figures in select(sql, **values):
        yield stretch * width, Tally(findings={(kind, subject): figures})


class Change:
    """Follows one tenant's tasks through a transaction: take them out as they were, and put them in as they are."""

    def __init__(self, db: Connection, owner: str) -> None:
        self._db, self._owner = db, owner
        self._rows: defaultdict[tuple[int, int], Tally] = defaultdict(Tally)

    def take_out(self, tasks: Collection[int]) -> None:
        self._count(tasks, -1)

    def put_in(self, tasks: Collection[int]) -> None:
        self._count(tasks, 1)

    def _count(self, tasks: Collection[int], sign: int) -> None:
        for read in (of_tasks, of_findings) if tasks else ():
            for start, tally in read(self._db.rows, "tasks.id IN :ids", {"ids": list(tasks)}, MINUTE):
                tally.durations = Counter(map(_class_of, tally.durations.elements()))
                for width in WIDTHS:
                    self._rows[width, start - start % width].add(tally, sign)

    def save(self) -> None:
        if not self._rows:
            return
        where = f"width_ns IN {WIDTHS} AND start_ns IN :starts AND owner = :owner"
        values = {"starts": list({start for _, start in self._rows}), "owner": self._owner}
        for width, start, _, *row in self._db.rows(f"SELECT {', '.join(_COLUMNS)} FROM totals WHERE {where}", **values):
            self._rows[width, start].add(Tally.parse(*row))
        self._db.execute(f"DELETE FROM totals WHERE {where}", **values)
        rows = [(*key, self._owner, *tally.columns()) for key, tally in self._rows.items() if tally.tasks]
        self._db.insert("totals", _COLUMNS, rows)


def _class_of(microseconds: int) -> int:
    return microseconds and round(math.exp(round(math.log(microseconds) / _GROWTH) * _GROWTH))


def covering(since: int, until: int, widths: tuple[int, ...] = WIDTHS) -> Iterator[tuple[int | None, int, int]]:
    """A period in parts: runs of whole rows of a width, and under None the ends, which must be read from the tasks."""
    if since >= until:
        return
    if not widths:
        yield None, since, until
        return
    first, last = since + -since % widths[0], until - until % widths[0]
    if first >= last:
        yield from covering(since, until, widths[1:])
        return
    yield from covering(since, first, widths[1:])
    yield widths[0], first, last
    yield from covering(last, until, widths[1:])
