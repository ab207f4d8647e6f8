"""Deletes what is older than its period. With no period set, nothing is deleted."""

import time
from collections import Counter
from typing import NamedTuple

from spanloom.core.errors import UserError
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.model import DEFAULT_TENANT
from spanloom.workbench.store.queries import access, deletion
from spanloom.workbench.store.times import counted, format_period

EVERY_TENANT = ""


class RetentionPeriods(NamedTuple):
    """In seconds; None keeps for good."""

    content: float | None = None
    metadata: float | None = None

    def words(self) -> dict[str, str]:
        return {name: format_period(period) if period else "forever" for name, period in self._asdict().items()}


def periods(store: Store) -> dict[str, RetentionPeriods]:
    return {tenant: RetentionPeriods(*seconds) for tenant, seconds in access.periods(store).items()}


def set_periods(store: Store, tenant: str, changes: dict[str, float | None]) -> None:
    """A tenant that gets periods of its own starts from those of every tenant."""
    with store.transaction():
        known = periods(store)
        if tenant not in (EVERY_TENANT, DEFAULT_TENANT, *known, *access.owners(store)):
            raise UserError(f"no token or import has the tenant {tenant}; a label on spans cannot have its own periods")
        chosen = known.get(tenant, known.get(EVERY_TENANT, RetentionPeriods()))._replace(**changes)
        if 0 in chosen:
            raise UserError("a period must be longer than zero; write `forever` to keep everything")
        if chosen.content and chosen.metadata and chosen.content > chosen.metadata:
            raise UserError("content cannot be kept longer than metadata")
        access.set_periods(store, tenant, *chosen)
        subject = "content {content}, metadata {metadata}".format(**chosen.words())
        store.audit("retention", subject if tenant else f"{subject}, for every tenant", tenant)


def apply(store: Store) -> Counter[str]:
    """Counts of the tasks, snapshots and spans outside tasks that were deleted."""
    deleted: Counter[str] = Counter()
    if known := periods(store):
        store.settle(again=True)
    for owner in access.owners(store) if known else ():
        content, metadata = known.get(owner, known.get(EVERY_TENANT, RetentionPeriods()))
        gone: Counter[str] = Counter()
        if metadata:
            gone["task"], gone["other span"] = deletion.expire_metadata(store, owner, _ago(metadata))
        if content:
            gone["snapshot"] = deletion.expire_content(store, owner, _ago(content))
        if gone := +gone:
            store.audit("retention", f"deleted {described(gone)}", owner)
            deleted += gone
    deletion.scrub(store, at_once=not store.in_background)
    return deleted


def described(deleted: Counter[str]) -> str:
    return ", ".join(counted(count, what) for what, count in deleted.items())


def _ago(seconds: float) -> int:
    return max(0, time.time_ns() - int(seconds * 1e9))
