"""The risks of conversations, and the model that each tenant's come from."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import orjson

from spanloom.workbench.store.core import Store
from spanloom.workbench.store.measures import REASONS, RISK
from spanloom.workbench.store.queries.profiles import Key

_OWNERS = """SELECT owner FROM conversations WHERE result IS NOT NULL UNION SELECT owner FROM risk_models
    UNION SELECT owner FROM tasks WHERE session IS NULL AND result IS NOT NULL"""


class Learned(NamedTuple):
    stamp: str
    time_ns: int
    change: int
    model: str | None


def tenants(store: Store) -> Iterator[Store]:
    """A store for each tenant that has results, or has had."""
    for (owner,) in store.select(_OWNERS):
        own = Store(store.connection, owner, store.actor)
        own.in_background = store.in_background
        yield own


def learned(store: Store) -> Learned | None:
    return next(map(Learned._make, store.select(f"SELECT {', '.join(Learned._fields)} FROM risk_models")), None)


def models(store: Store) -> dict[str, str]:
    return dict(store.select("SELECT owner, model FROM risk_models WHERE model IS NOT NULL ORDER BY 1"))


def replace_model(store: Store, new: Learned | None, clear: bool) -> None:
    """Unless `clear`, the old risks stand until each is replaced."""
    db = store.connection
    with store.transaction():
        db.execute("DELETE FROM risk_models WHERE owner = :owner", owner=store.tenant)
        if new:
            store.put("risk_models", **new._asdict())
        if clear:
            db.execute("DELETE FROM risks WHERE owner = :owner", owner=store.tenant)
            sql = "UPDATE conversations SET risk = NULL, reasons = NULL WHERE risk IS NOT NULL AND owner = :owner"
            db.execute(sql, owner=store.tenant)


def save(store: Store, rated: Mapping[Key, tuple[float, list[str]]], stamp: str, change: int) -> bool:
    """False, with nothing saved, if the model has been replaced meanwhile."""
    db = store.connection
    with store.transaction():
        sql = "UPDATE risk_models SET change = :change WHERE owner = :owner AND stamp = :stamp"
        if not db.execute(sql, change=change, owner=store.tenant, stamp=stamp):
            return False
        alone = [key.task for key in rated if key.task]
        db.execute("DELETE FROM risks WHERE task IN :tasks", tasks=alone)
        sql = "SELECT id FROM tasks WHERE id IN :tasks AND session IS NULL AND result IS NULL"
        still, rows = {task for (task,) in store.select(sql, tasks=alone)}, []
        for key, (risk, reasons) in rated.items():
            text = orjson.dumps(reasons).decode()
            if key.task in still:
                rows.append((key.task, key.owner, risk, text))
            elif not key.task:
                sql = """UPDATE conversations SET risk = :risk, reasons = :reasons
                    WHERE session = :session AND owner = :owner AND tenant = :tenant AND result IS NULL"""
                db.execute(sql, risk=risk, reasons=text, **key._asdict())
        if rows:
            db.insert("risks", ("task", "owner", "risk", "reasons"), rows)
    return True


def of_task(store: Store, task: int) -> tuple[float | None, list[str]]:
    """That of its conversation, with the reasons."""
    found = store.select(f"SELECT {RISK}, {REASONS} FROM tasks WHERE id = :task", task=task)
    risk, reasons = found[0] if found else (None, None)
    return risk, orjson.loads(reasons or "[]")
