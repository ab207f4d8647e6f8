"""Tasks one by one, with their measures, for comparing versions and periods."""

from collections.abc import Sequence
from typing import Any

from spanloom.workbench.store.connection import Row, label
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.measures import (
    CALL_VERSION,
    CONVERSATION,
    MEMBER,
    OF_CALLS,
    OF_TASKS,
    SAID_OF,
    measure,
    sums,
    total,
    values_for,
)
from spanloom.workbench.store.search import Filter


def _sampled(store: Store, wanted: Filter, share: float) -> tuple[str, dict[str, Any]]:
    """By a hash, since every nth task may be of one kind."""
    where = store.where(wanted)
    thinned = f" AND tasks.id % 2147483648 * 2654435761 % 4294967296 < {int(2**32 * share)}"
    return where.sql + thinned * (share < 1), where.values


def in_time(store: Store, wanted: Filter, share: float, name: str | None) -> list[Row]:
    """The start, measure, prompt version and conversation of a share of the tasks, oldest first."""
    where, values = _sampled(store, wanted, share)
    value = measure(name) if name else "NULL"
    sql = f"""SELECT tasks.start_ns, {value}, tasks.prompt_version, {CONVERSATION} FROM tasks WHERE {where}
        ORDER BY 1, tasks.id"""
    return store.select(sql, **values, **values_for(name or ""))


def having(store: Store, wanted: Filter, share: float, name: str | None = None) -> list[int]:
    """The ids of a share of the tasks, or of those that have a measure."""
    where, values = _sampled(store, wanted, share)
    known = f" AND ({measure(name)}) IS NOT NULL" if name else ""
    sql = f"SELECT tasks.id FROM tasks WHERE {where}{known}"
    return [task for (task,) in store.select(sql, **values, **values_for(name or ""))]


def columns(store: Store, tasks: Sequence[int], names: Sequence[str]) -> dict[str, Sequence[Any]]:
    """The `id`, `trace_id`, `start_ns`, `conversation`, dimensions and measures of tasks, oldest first."""
    wanted = {name: f"tasks.{name}" for name in ("id", "trace_id", "start_ns", *OF_TASKS)}
    wanted |= {"conversation": CONVERSATION} | {name: measure(name) for name in names}
    sql = f"SELECT {', '.join(wanted.values())} FROM tasks WHERE tasks.id IN :tasks ORDER BY +tasks.start_ns, tasks.id"
    rows = store.select(sql, tasks=list(tasks))
    return dict(zip(wanted, zip(*rows, strict=True), strict=True)) if rows else dict.fromkeys(wanted, ())


def usage(store: Store, tasks: Sequence[int]) -> list[Row]:
    """The kind, name and version of what tasks called; then the task, its calls, failures, seconds, size and cost."""
    sql = f"""SELECT own.kind, own.name, {CALL_VERSION}, own.task, calls, failures, seconds,
            coalesce(result_size, coalesce(input_tokens, 0) + coalesce(output_tokens, 0)), coalesce(cost, 0)
        FROM calls own WHERE task IN :tasks AND kind != 'security'"""
    return store.select(sql, tasks=list(tasks))


def outages(store: Store, tasks: Sequence[int]) -> list[Row]:
    """The kind and name of what failed through no fault of the call, and the task."""
    sql = "SELECT kind, name, task FROM errors WHERE task IN :tasks AND party = 'service'"
    return store.select(sql, tasks=list(tasks))


def summed(store: Store, wanted: Filter, name: str) -> Row:
    """The three sums of a measure, and the steps of the tasks that have it."""
    where, steps = store.where(wanted), total("tasks.steps", f"({measure(name)}) IS NOT NULL")
    sql = f"SELECT {sums(name)}, {steps} FROM tasks WHERE {where.sql}"
    return store.select(sql, **where.values, **values_for(name))[0]


def _versioned(by: str) -> tuple[str, str]:
    """Where a task's versions are, and the name of a row's."""
    if by not in OF_CALLS:
        return "FROM tasks", f"tasks.{OF_TASKS[OF_TASKS.index(by)]}"
    version = f"nullif({CALL_VERSION}, '')"
    name = f"coalesce({version}, own.name)" if by == "model" else f"own.name || '@' || {version}"
    return f"FROM tasks CROSS JOIN calls own ON own.task = tasks.id AND own.kind = '{by}'", name


def versions(store: Store, wanted: Filter, by: str) -> list[Row]:
    """Each version and workflow, with the number of its tasks and their first and last start."""
    (source, name), where = _versioned(by), store.where(wanted)
    sql = f"""SELECT {name}, tasks.workflow, count(DISTINCT tasks.id), min(tasks.start_ns), max(tasks.start_ns)
        {source} WHERE {where.sql} GROUP BY 1, 2"""
    return [row for row in store.select(sql, **where.values) if row[0] is not None]


def of_version(store: Store, wanted: Filter, share: float, by: str, version: str) -> list[int]:
    """The ids of a share of the tasks that used a version."""
    (source, name), (where, values) = _versioned(by), _sampled(store, wanted, share)
    sql = f"SELECT tasks.id {source} WHERE {where} AND {name} = :compared"
    return [task for (task,) in store.select(sql, **values, compared=version)]


def first_use(store: Store, wanted: Filter, by: str, version: str) -> int | None:
    (source, name), where = _versioned(by), store.where(wanted)
    sql = f"SELECT tasks.start_ns {source} WHERE {where.sql} AND {name} = :compared ORDER BY tasks.start_ns LIMIT 1"
    return next((start for (start,) in store.select(sql, **where.values, compared=version)), None)


def models_answering(store: Store, asked_for: str) -> set[str]:
    sql = "SELECT DISTINCT version FROM calls WHERE kind = 'model' AND name = :name"
    return {version for (version,) in store.select(sql, name=label(asked_for))}


def score_names(store: Store) -> list[str]:
    named = (f"SELECT DISTINCT name FROM {table} WHERE score IS NOT NULL" for table in ("scores", "outcomes"))
    return [name for (name,) in store.select(f"{' UNION '.join(named)} ORDER BY 1")]


def scores(store: Store, tasks: Sequence[int]) -> list[Row]:
    """The task, name and mean of each of their scores."""
    sql = "SELECT task, name, avg(score) FROM scores WHERE score IS NOT NULL AND task IN :tasks GROUP BY 1, 2"
    return store.select(sql, tasks=list(tasks))


def scores_of_conversations(store: Store, tasks: Sequence[int]) -> list[Row]:
    """The same, of the scores that their whole conversations were given."""
    if not store.select("SELECT 1 FROM outcomes WHERE score IS NOT NULL LIMIT 1"):
        return []
    sql = f"""SELECT tasks.id, o.name, avg(o.score) FROM tasks CROSS JOIN conversations c ON {MEMBER}
        CROSS JOIN outcomes o ON {SAID_OF} WHERE o.score IS NOT NULL AND tasks.id IN :tasks GROUP BY 1, 2"""
    return store.select(sql, tasks=list(tasks))
