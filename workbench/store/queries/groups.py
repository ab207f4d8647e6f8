"""Tasks summed by a dimension."""

from collections.abc import Sequence
from typing import Any

from spanloom.workbench.store.connection import Row
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.measures import ENDED, FAILED, OF_CALLS, OF_TASKS, SUCCEEDED, listed, sums, total
from spanloom.workbench.store.search import Filter

SUMMED = (
    *("input_tokens", "output_tokens", "cache_read_tokens", "cost", "unmetered_calls", "unpriced_calls", "steps"),
    *("tool_calls", "tool_failures", "retrievals", "empty_retrievals", "security_events"),
)
PARTS = ("task", "model", "tool", "retrieval", "queue", "evaluation", "first_token")
_KEYS = {name: f"tasks.{name}" for name in OF_TASKS} | dict.fromkeys(OF_CALLS, "own.name")
_SAME_NAME = "c.task = own.task AND c.kind = own.kind AND c.name = own.name"
_REPEATS = "(SELECT sum(c.repeats) FROM calls c WHERE c.task = tasks.id AND c.kind = 'tool')"
_FIGURES = {
    **{name: f"sum(tasks.{name})" for name in SUMMED},
    "tasks": "count(*)",
    "ended": f"count(*) FILTER (WHERE {ENDED})",
    "succeeded": f"count(*) FILTER (WHERE {SUCCEEDED})",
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
_OF_OWN_CALLS = {
    "model": {name: name for name in ("input_tokens", "output_tokens", "cache_read_tokens", "cost", "unpriced_calls")},
    "tool": {"tool_calls": "calls", "tool_failures": "failures", "repeats": "repeats"},
}


class Groups:
    """Every row starts with its group's name, which is None where there is no dimension."""

    def __init__(self, store: Store, wanted: Filter, by: str | None) -> None:
        self._store, self._where, self._by = store, store.where(wanted), by
        self._key = _KEYS[by] if by else ""

    def figures(self) -> dict[str | None, dict[str, Any]]:
        """`of_PART` lists microseconds, and `of_call` seconds. A model or tool has some figures of its own calls."""
        found = {key: dict(zip(_FIGURES, row, strict=True)) for key, *row in self._rows(", ".join(_FIGURES.values()))}
        if own := _OF_OWN_CALLS.get(self._by or ""):
            columns = [*(f"sum(own.{column})" for column in own.values()), listed("trim(own.durations, '[]')")]
            sql = f"""SELECT own.name, {", ".join(columns)} FROM tasks
                CROSS JOIN calls own ON own.task = tasks.id AND own.kind = :kind WHERE {self._where.sql} GROUP BY 1"""
            for key, *row in self._store.select(sql, **self._where.values, kind=self._by):
                found.get(key, {}).update(zip((*own, "of_call"), row, strict=True))
        return found

    def scores(self) -> list[Row]:
        """Each score's name, count and mean."""
        join = "CROSS JOIN scores s ON s.task = tasks.id"
        return self._rows("s.name, count(*), avg(s.score)", "s.name", join, "s.score IS NOT NULL")

    def failure_modes(self) -> list[Row]:
        """Each mode, which is None for failed tasks without one, and its count."""
        only = f"(tasks.failure_mode IS NOT NULL OR {FAILED})"
        return self._rows(
            "tasks.failure_mode, count(*)", "coalesce(tasks.failure_mode, ''), tasks.failure_mode", "", only
        )

    def sums(self, names: Sequence[str]) -> list[Row]:
        return self._rows(sums(*names))

    def sums_by_workflow(self, names: Sequence[str]) -> list[Row]:
        """The workflow and its first start, then the sums."""
        columns = f"tasks.workflow, min(tasks.start_ns), {sums(*names)}"
        return self._rows(columns, "tasks.workflow", only=f"{self._key} IS NOT NULL")

    def _rows(self, columns: str, more: str = "", join: str = "", only: str = "1 = 1") -> list[Row]:
        if self._by in OF_CALLS:  # one row for each task and name, though a task may have called several versions
            join = f"CROSS JOIN calls own ON own.task = tasks.id AND own.kind = '{self._by}' {join}"
            only += f" AND NOT EXISTS (SELECT 1 FROM calls c WHERE {_SAME_NAME} AND c.version < own.version)"
        sql = f"SELECT {self._key or 'NULL'}, {columns} FROM tasks {join} WHERE {self._where.sql} AND {only}"
        keys = ", ".join(filter(None, (self._key, more)))
        return self._store.select(f"{sql} GROUP BY {keys} ORDER BY {keys}" if keys else sql, **self._where.values)
