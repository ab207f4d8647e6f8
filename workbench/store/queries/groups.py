"""Tasks summed by a dimension."""

from collections.abc import Sequence
from typing import Any

from spanloom.workbench.store.connection import Row
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.measures import (
    COMPLETED,
    ENDED,
    FAILED,
    MEMBER,
    OF_CALLS,
    OF_TASKS,
    SAID_OF,
    listed,
    measure,
    total,
)
from spanloom.workbench.store.queries.conversations import success, where
from spanloom.workbench.store.results import Judged, Success
from spanloom.workbench.store.search import Filter

SUMMED = (
    *("input_tokens", "output_tokens", "cache_read_tokens", "cost", "unmetered_calls", "unpriced_calls", "steps"),
    *("tool_calls", "tool_failures", "retrievals", "empty_retrievals", "security_events"),
)
PARTS = ("task", "model", "tool", "retrieval", "queue", "evaluation", "first_token")
Clusters = dict[str | None, list[Row]]
_KEYS = {name: f"tasks.{name}" for name in OF_TASKS} | dict.fromkeys(OF_CALLS, "own.name")
_IN_CONVERSATIONS = f"conversations c CROSS JOIN tasks ON {MEMBER}"
_REPEATS = "(SELECT sum(c.repeats) FROM calls c WHERE c.task = tasks.id AND c.kind = 'tool')"
_FIGURES = {
    **{name: f"sum(tasks.{name})" for name in SUMMED},
    "tasks": "count(*)",
    "ended": f"count(*) FILTER (WHERE {ENDED})",
    "unknown": "count(*) FILTER (WHERE tasks.status = 'unknown')",
    "completed": f"count(*) FILTER (WHERE {COMPLETED})",
    "failed": f"count(*) FILTER (WHERE {FAILED})",
    "metered": "count(tasks.tokens)",
    "priced": "count(tasks.cost)",
    "repeats": total(_REPEATS, "tasks.repeated_calls > 0"),
    "counted": "sum(tasks.retrievals) FILTER (WHERE tasks.documents IS NOT NULL)",
    "followed": "sum(tasks.documents) FILTER (WHERE tasks.documents_in_prompt IS NOT NULL)",
    "in_prompt": "sum(tasks.documents_in_prompt)",
    "citing": "avg(CAST(tasks.documents_cited > 0 AS INTEGER)) FILTER (WHERE tasks.documents_in_prompt > 0)",
    "trajectory": "avg(tasks.trajectory_score)",
    "of_task": listed("CAST(round(tasks.seconds * 1e6) AS BIGINT)"),
    **{
        f"of_{part}": listed(f"CAST(round(tasks.{part}_seconds * 1e6) AS BIGINT)", f"tasks.{part}_seconds > 0")
        for part in PARTS[1:]
    },
}
_UNMETERED = "own.input_tokens IS NULL AND own.output_tokens IS NULL"
_OF_OWN_CALLS = {
    "model": {
        **{name: f"sum(own.{name})" for name in SUMMED[:4]},
        "unpriced_calls": "sum(own.unpriced_calls)",
        "unmetered_calls": f"coalesce(sum(own.calls - own.failures) FILTER (WHERE {_UNMETERED}), 0)",
        "steps": "sum(own.calls)",
        "metered": f"count(DISTINCT own.task) FILTER (WHERE NOT ({_UNMETERED}))",
        "priced": "count(DISTINCT own.task) FILTER (WHERE own.cost IS NOT NULL)",
    },
    "tool": {"tool_calls": "sum(own.calls)", "tool_failures": "sum(own.failures)", "repeats": "sum(own.repeats)"},
}


class Groups:
    """Every row starts with its group's name, which is None where there is no dimension.

    A group's tasks are those that the filter gives with the group's name put in.
    """

    def __init__(self, store: Store, wanted: Filter, by: str | None) -> None:
        self._store, self._where, self._by = store, store.where(wanted), by
        self._wanted = wanted
        self._key = _KEYS[by] if by else "CAST(NULL AS TEXT)"
        self._own = (self._where.of_own or {}).get(by or "", "")

    def figures(self) -> dict[str | None, dict[str, Any]]:
        """`of_PART` lists microseconds, and `of_call` seconds. A model or tool has some figures of its own calls."""
        found = {key: dict(zip(_FIGURES, row, strict=True)) for key, *row in self._rows(", ".join(_FIGURES.values()))}
        if own := _OF_OWN_CALLS.get(self._by or ""):
            own = own | {"of_call": listed("trim(own.durations, '[]')")}
            sql = f"""SELECT own.name, {", ".join(own.values())} FROM tasks CROSS JOIN calls own
                ON own.task = tasks.id AND own.kind = '{self._by}' WHERE {self._where.sql} AND {self._own} GROUP BY 1"""
            for key, *row in self._select(sql):
                found.get(key, {}).update(zip(own, row, strict=True))
        return found

    def success(self) -> dict[str | None, Success]:
        if not self._by:
            return {None: success(self._store, self._wanted)}
        counts = "SELECT name, count(*) FILTER (WHERE result = 'success'), count(*) FROM ({}) judged GROUP BY 1".format
        conversations = self._each("c.session, c.owner, c.tenant, c.result", _IN_CONVERSATIONS, "c.result IS NOT NULL")
        tasks = self._each("tasks.id, tasks.result", "tasks", "tasks.session IS NULL AND tasks.result IS NOT NULL")
        whole, lone = ({key: Judged(*row) for key, *row in self._select(counts(it))} for it in (conversations, tasks))
        return {key: Success(whole.get(key, Judged()), lone.get(key, Judged())) for key in whole.keys() | lone.keys()}

    def scores(self) -> list[Row]:
        """Each score's name, count and sum; once for tasks, and once for whole conversations."""
        source = f"outcomes o CROSS JOIN conversations c ON {SAID_OF} CROSS JOIN tasks ON {MEMBER}"
        whole = self._each("o.session, o.owner, o.tenant, o.source, o.name AS title, o.score", source, "o.score >= 0")
        if not self._by:  # which needs no task where there is no filter
            whole = f"""SELECT {self._key} AS name, o.name AS title, o.score FROM outcomes o CROSS JOIN conversations c
                ON {SAID_OF} WHERE o.score >= 0 AND {where(self._store, self._wanted).sql}"""
        scored = "tasks CROSS JOIN scores s ON s.task = tasks.id"
        return [
            *self._rows("s.name, count(*), sum(s.score)", "s.name", scored, "s.score IS NOT NULL"),
            *self._select(f"SELECT name, title, count(*), sum(score) FROM ({whole}) said GROUP BY 1, 2 ORDER BY 2"),
        ]

    def failure_modes(self) -> list[Row]:
        """Each mode, which is None for failed tasks without one, and its count."""
        only = f"(tasks.failure_mode IS NOT NULL OR {FAILED})"
        keys = "coalesce(tasks.failure_mode, ''), tasks.failure_mode"
        return self._rows("tasks.failure_mode, count(*)", keys, only=only)

    def clusters(self, names: Sequence[str]) -> tuple[Clusters, Clusters]:
        """For all tasks, under None, and for each group: six sums for each measure.

        With y the total of a conversation's n values, they are of n, y, the values' squares, yy, yn and nn. Success has
        one value for a conversation, however many tasks it has.
        """
        inner: list[str] = []
        merged: list[str] = []
        outer: list[str] = []
        for at, name in enumerate(names):
            value = f"CAST({measure(name)} AS DOUBLE PRECISION)"
            if name == "success":
                each = (f"CAST(max({value}) IS NOT NULL AS INTEGER)", f"max({value})", f"max({value})")
            else:
                each = (f"count({value})", f"sum({value})", f"sum({value} * {value})")
            n, y, squares = columns = f"n{at}", f"y{at}", f"q{at}"
            inner += [f"{sql} AS {column}" for sql, column in zip(each, columns, strict=True)]
            merged += [f"{'max' if name == 'success' else 'sum'}({column}) AS {column}" for column in columns]
            outer += map(total, (n, y, squares, f"{y} * {y}", f"{y} * {n}", f"{n} * {n}"))

        def conversations(of: Groups) -> str:
            return f"""SELECT {of._key} AS name, tasks.owner, tasks.session, CASE WHEN tasks.session IS NULL
                THEN tasks.id END AS lone, {", ".join(inner)} {of._from("tasks")} GROUP BY 1, 2, 3, 4"""

        whole = conversations(Groups(self._store, self._wanted, None))
        if self._by in OF_TASKS:  # these groups do not overlap, so the tasks are read once
            whole = f"SELECT {', '.join(merged)} FROM parts GROUP BY owner, session, lone"
        sql = f"SELECT 0, CAST(NULL AS TEXT), {', '.join(outer)} FROM ({whole}) whole"
        if self._by:
            sql = f"""SELECT * FROM (WITH parts AS ({conversations(self)})
                {sql} UNION ALL SELECT 1, name, {", ".join(outer)} FROM parts GROUP BY name) sums"""
        found: tuple[Clusters, Clusters] = {}, {}
        for is_group, key, *sums in self._select(sql):
            found[is_group][key] = [tuple(sums[at : at + 6]) for at in range(0, len(sums), 6)]
        return found

    def _from(self, source: str, only: str = "1 = 1") -> str:
        if self._by in OF_CALLS:  # one row for each task and name, though a task may have called several versions
            source += f" CROSS JOIN calls own ON own.task = tasks.id AND own.kind = '{self._by}'"
            lower = "k.task = own.task AND k.kind = own.kind AND k.name = own.name AND k.version < own.version"
            only += f""" AND {self._own}
                AND NOT EXISTS (SELECT 1 FROM calls k WHERE {lower} AND {self._own.replace("own.", "k.")})"""
        return f"FROM {source} WHERE {self._where.sql} AND {only}"

    def _each(self, columns: str, source: str, only: str) -> str:
        return f"SELECT DISTINCT {self._key} AS name, {columns} {self._from(source, only)}"

    def _rows(self, columns: str, more: str = "", source: str = "tasks", only: str = "1 = 1") -> list[Row]:
        sql = f"SELECT {self._key}, {columns} {self._from(source, only)}"
        keys = ", ".join(filter(None, (self._by and self._key, more)))
        return self._select(f"{sql} GROUP BY {keys} ORDER BY {keys}" if keys else sql)

    def _select(self, sql: str) -> list[Row]:
        return self._store.select(sql, **self._where.values)
