"""Deletes tasks, spans and content, with every piece that only they held. Call these on a store of the right tenant."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection

from spanloom.workbench.store import contents, task_rows
from spanloom.workbench.store.contents import holder_of
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries import side_effects
from spanloom.workbench.store.tables import going_with

STEP = 200
"""Tasks or spans in a transaction, so that intake never waits long."""
_DAY_NS = 86400 * 10**9


def delete(store: Store, owner: str, tasks: Collection[int], spans: Collection[int]) -> Counter[str]:
    """Tasks with their spans, and spans in no task. Call it in the transaction that found them."""
    db = store.connection
    contents.rehold(db, contents.held_by(db, [*tasks, *(holder_of(None, span) for span in spans)]), {})
    count = db.execute("DELETE FROM spans WHERE task IN :tasks", tasks=list(tasks))
    count += db.execute("DELETE FROM spans WHERE id IN :spans", spans=list(spans))
    task_rows.delete(db, owner, tasks)
    if tasks:  # it may have been learned from them
        db.execute("UPDATE risk_models SET stamp = '', model = NULL WHERE owner = :owner", owner=owner)
    note_deletion(store)
    return Counter(tasks=len(tasks), spans=count)


def expire_metadata(store: Store, owner: str, before_ns: int) -> tuple[int, int]:
    """Counts of the tasks, and of the spans outside tasks, that were older."""
    db, old = store.connection, {"owner": owner, "before": before_ns}
    due = f"dated_ns < :before AND owner = :owner LIMIT {STEP}"
    growing = "SELECT 1 FROM waiting w WHERE w.trace_id = {0}.trace_id AND w.owner = :owner"
    tasks = f"SELECT id FROM tasks WHERE has_content IN (0, 1) AND NOT EXISTS ({growing.format('tasks')}) AND {due}"
    spans = f"SELECT id FROM spans WHERE task IS NULL AND NOT EXISTS ({growing.format('spans')}) AND {due}"
    counts = (
        _stepwise(store, tasks, old, lambda ids: delete(store, owner, ids, ())["tasks"]),
        _stepwise(store, spans, old, lambda ids: delete(store, owner, (), ids)["spans"]),
    )
    with store.transaction():
        for table in going_with("session"):
            alive = f"SELECT 1 FROM tasks WHERE tasks.session = {table}.session AND tasks.owner = :owner"
            sql = f"DELETE FROM {table} WHERE owner = :owner AND dated_ns < :before AND NOT EXISTS ({alive})"
            if db.execute(sql, **old):
                note_deletion(store)
    return counts


def expire_content(store: Store, owner: str, before_ns: int) -> int:
    """The number of spans and other rows that lost theirs."""
    db, old = store.connection, {"owner": owner, "before": before_ns}
    due = f"dated_ns < :before AND owner = :owner LIMIT {STEP}"

    def of_tasks(tasks: list[int]) -> int:  # an evaluation may be much younger than its task, and quote it
        spans = db.rows("SELECT id FROM spans WHERE task IN :tasks AND content IS NOT NULL", tasks=tasks)
        db.execute("UPDATE tasks SET has_content = 0 WHERE id IN :tasks", tasks=tasks)
        return _empty(store, [span for (span,) in spans])

    count = _stepwise(store, f"SELECT id FROM tasks WHERE has_content = 1 AND {due}", old, of_tasks)
    spans = f"SELECT id FROM spans WHERE content IS NOT NULL AND {due}"
    count += _stepwise(store, spans, old, lambda ids: _empty(store, ids))
    with store.transaction():
        for name, table in going_with("spans", "task", "session").items():
            dated = (
                "dated_ns" if table.goes_with == "session" else f"(SELECT dated_ns FROM tasks WHERE id = {name}.task)"
            )
            if column := table.content:
                expired = f"{column} IS NOT NULL AND owner = :owner AND {dated} < :before"
                count += db.execute(f"UPDATE {name} SET {column} = NULL WHERE {expired}", **old)
        if count:
            note_deletion(store)
    return count


def _empty(store: Store, spans: list[int]) -> int:
    db = store.connection
    emptied = db.rows("SELECT task, id, content FROM spans WHERE id IN :spans", spans=spans)
    db.execute("UPDATE spans SET content = NULL WHERE id IN :spans", spans=spans)
    tasks = {task for task, _, _ in emptied if task}
    left = db.rows("SELECT task, id, content FROM spans WHERE task IN :ids AND content IS NOT NULL", ids=list(tasks))
    had: defaultdict[int, set[int]] = defaultdict(set)
    has: defaultdict[int, set[int]] = defaultdict(set)
    for held, rows in ((had, emptied), (has, left)):
        for task, span, content in rows:
            held[holder_of(task, span)] |= contents.ids_in([content])
    before = contents.held_by(db, had)
    contents.rehold(db, before, {holder: held - (had[holder] - has[holder]) for holder, held in before.items()})
    bare = tasks - {task for task, _, _ in left}
    db.execute("UPDATE tasks SET has_content = 0 WHERE id IN :tasks AND has_content = 1", tasks=list(bare))
    note_deletion(store)
    return len(emptied)


def _stepwise(store: Store, due: str, values: dict[str, object], remove: Callable[[list[int]], int]) -> int:
    total = 0
    while store.connection.value(due, **values) is not None:
        with store.transaction():
            total += remove([number for (number,) in store.connection.rows(due, **values)])
        time.sleep(0.02)  # SQLite's lock is not fair: leave a gap for a writer that waits
    return total


def note_deletion(store: Store) -> None:
    store.connection.execute("UPDATE state SET scrub_due = scrub_due + 1")


def scrub(store: Store, at_once: bool) -> None:
    """Remove what deleted rows left behind. Unless `at_once`, a large store has the slow part once a day."""
    db = store.connection
    ((due, last_ns),) = db.rows("SELECT scrub_due, scrubbed_ns FROM state")
    if not due:
        return
    _drop_unused_layouts(store)
    side_effects.drop_unused(store)
    db.scrub(thoroughly := at_once or db.scrub_is_quick() or time.time_ns() - last_ns > _DAY_NS)
    if thoroughly:
        with store.transaction():
            sql = "UPDATE state SET scrub_due = greatest(0, scrub_due - :done), scrubbed_ns = :now"
            db.execute(sql, done=due, now=time.time_ns())


def _drop_unused_layouts(store: Store) -> None:
    """Intake waits only while the spans that came during the search are searched."""
    db = store.connection
    used = "SELECT DISTINCT resource, layout FROM spans WHERE id > :after"
    last = db.value("SELECT last_span FROM state")
    unused = {number for (number,) in db.rows("SELECT id FROM layouts")}.difference(*db.rows(used, after=0))
    with store.transaction():
        db.execute("DELETE FROM layouts WHERE id IN :ids", ids=list(unused.difference(*db.rows(used, after=last))))
