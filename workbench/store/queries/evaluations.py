"""How far evaluation has got, and what the judge has cost."""

from collections.abc import Mapping, Sequence

import orjson

from spanloom.workbench.store.core import Store
from spanloom.workbench.store.model import Summary


def due(store: Store, tasks: Sequence[Summary], source: str) -> list[Summary]:
    """Those that have not been evaluated as they are now."""
    sql = "SELECT task, spans FROM evaluated WHERE task IN :tasks AND source = :source"
    done: dict[int, int] = dict(store.select(sql, tasks=[task.id for task in tasks], source=source))
    return [task for task in tasks if done.get(task.id) != task.spans]


def mark_done(store: Store, task: Summary, source: str, reasons: Mapping[str, str | None]) -> None:
    """`reasons` says why each evaluator that gave no score did not."""
    store.put("evaluated", task=task.id, source=source, spans=task.spans, skipped=orjson.dumps(reasons).decode())


def skipped(store: Store, task: int) -> dict[str, dict[str, str | None]]:
    """Those reasons, by source."""
    found = store.select("SELECT source, skipped FROM evaluated WHERE task = :task ORDER BY 1", task=task)
    return {source: orjson.loads(reasons) for source, reasons in found}


def cursor(store: Store, job: str) -> int:
    return int(store.select("SELECT coalesce(max(change), 0) FROM cursors WHERE job = :job", job=job)[0][0])


def move_cursor(store: Store, job: str, change: int) -> None:
    store.put("cursors", job=job, change=change)


def spent(store: Store, day: str) -> float:
    return float(store.select("SELECT coalesce(sum(usd), 0) FROM judge_spend WHERE day = :day", day=day)[0][0])


def spend(store: Store, day: str, usd: float) -> None:
    with store.transaction():
        store.put("judge_spend", day=day, usd=spent(store, day) + usd)
