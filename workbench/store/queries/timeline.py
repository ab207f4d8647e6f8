"""Tasks over time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from spanloom.workbench.store import totals
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.search import Filter
from spanloom.workbench.store.totals import Tally

MANY = 20_000
"""Tasks in a period, above which they are not read one by one, and percentiles of duration are within 1%."""
_COLUMNS = {"figures": "sums, '[]', durations", "sums": "sums", "findings": "'[]', findings, '[]'"}
TallyPart = Literal["figures", "sums", "findings"]
"""`sums` is `figures` without a promise of durations, which take longest to read."""


def extent(store: Store, wanted: Filter) -> tuple[int, int] | None:
    """From the first task's start to just after the last one's."""
    where = store.where(wanted)
    edge = f"(SELECT tasks.start_ns FROM tasks WHERE {where.sql} ORDER BY tasks.start_ns"
    ((first, last),) = store.select(f"SELECT {edge} LIMIT 1), {edge} DESC LIMIT 1)", **where.values)
    return None if first is None else (first, last + 1)


def finest_step(store: Store, wanted: Filter) -> int:
    """For `tallies`, in nanoseconds."""
    return totals.MINUTE if _has_totals(store, wanted) else 1


def tallies(store: Store, wanted: Filter, step: int, part: TallyPart = "figures") -> Iterator[tuple[int, Tally]]:
    """Sums of tasks, each with a time in the step that they started in. A step may have several."""
    widths = tuple(width for width in totals.WIDTHS if step % width == 0 or part == "findings")
    for width, since, until in totals.covering(*wanted.period, widths if _has_totals(store, wanted) else ()):
        if width:
            sql = f"""SELECT start_ns, tasks, {_COLUMNS[part]} FROM totals
                WHERE width_ns = :width AND start_ns >= :since AND start_ns < :until"""
            for start, *row in store.select(sql, width=width, since=since, until=until):
                yield start, Tally.parse(*row)
        else:
            where = store.where(
                wanted if (since, until) == wanted.period else replace(wanted, since=since, until=until)
            )
            read = totals.of_findings if part == "findings" else totals.of_tasks
            yield from read(store.select, where.sql, where.values, step)


def _has_totals(store: Store, wanted: Filter) -> bool:
    return wanted.is_only_a_period and store.count(wanted) > MANY
