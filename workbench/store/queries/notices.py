"""What a webhook has been told, or is still to be."""

from collections.abc import Collection
from typing import NamedTuple

from spanloom.workbench.store.core import Store


class Pending(NamedTuple):
    owner: str
    subject: str
    attempts: int
    message: str


def tenants_changed(store: Store, after: int) -> list[Store]:
    """A view of each tenant whose tasks have changed since that cursor."""
    found = store.select("SELECT DISTINCT owner FROM tasks WHERE change > :after", after=after)
    views = [Store(store.connection, owner, store.actor) for (owner,) in sorted(found)]
    for view in views:
        view.in_background = store.in_background
    return views


def noted(store: Store, subjects: Collection[str]) -> dict[str, int]:
    """Those that have a row, with its time."""
    return dict(store.select("SELECT subject, time_ns FROM notices WHERE subject IN :names", names=sorted(subjects)))


def note(store: Store, subject: str, time_ns: int, message: str | None = None) -> None:
    """A message is sent from that time on."""
    store.put("notices", subject=subject, time_ns=time_ns, attempts=0, message=message)


def due(store: Store, now_ns: int) -> Pending | None:
    sql = """SELECT owner, subject, attempts, message FROM notices WHERE message IS NOT NULL AND time_ns <= :now
        ORDER BY time_ns, subject LIMIT 1"""
    return next(map(Pending._make, store.select(sql, now=now_ns)), None)


def take(store: Store, notice: Pending, next_attempt_ns: int) -> bool:
    """Book an attempt before it is made. False if another server has."""
    sql = """UPDATE notices SET attempts = attempts + 1, time_ns = :next
        WHERE owner = :owner AND subject = :subject AND attempts = :attempts AND message IS NOT NULL"""
    with store.transaction():
        key = {"owner": notice.owner, "subject": notice.subject, "attempts": notice.attempts}
        return bool(store.connection.execute(sql, next=next_attempt_ns, **key))


def postpone(store: Store, notice: Pending, time_ns: int, others_until_ns: int) -> None:
    with store.transaction():
        sql = "UPDATE notices SET time_ns = :time WHERE owner = :owner AND subject = :subject"
        store.connection.execute(sql, time=time_ns, owner=notice.owner, subject=notice.subject)
        sql = "UPDATE notices SET time_ns = :time WHERE message IS NOT NULL AND time_ns < :time"
        store.connection.execute(sql, time=others_until_ns)


def close(store: Store, notice: Pending) -> None:
    with store.transaction():
        sql = "UPDATE notices SET message = NULL WHERE owner = :owner AND subject = :subject"
        store.connection.execute(sql, owner=notice.owner, subject=notice.subject)
