"""Erases a user or a session, so that nothing of it stays in the store."""

from typing import NamedTuple

from spanloom.core.errors import UserError
from spanloom.processors.redaction.metadata import NAMES_OF
from spanloom.workbench.store.connection import storable
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries import deletion, identities
from spanloom.workbench.store.search import alias
from spanloom.workbench.store.times import counted


class Erased(NamedTuple):
    tasks: int
    spans: int
    mentions: int  # other tasks in which the id stands, and which are still there

    def as_json(self) -> dict[str, int]:
        return {name: count for name, count in self._asdict().items() if count or name != "mentions"}


def erase(store: Store, kind: str, raw_id: str, tenant: str | None = None, mentions: bool = False) -> Erased:
    """Delete every task with a span that carries the id, and with `mentions` those that have it anywhere else.

    `tenant` narrows a store as `Filter.tenant` does.
    """
    if not (raw_id := storable(raw_id)).strip():
        raise UserError(f"the {kind} id is empty")
    forms = (raw_id, alias(raw_id))
    found = identities.search(store, forms, NAMES_OF[kind].search, tenant)
    owners = sorted({place.owner for place in found.carriers or (found.mentions if mentions else ())})
    if len(owners) > 1 and not tenant:
        raise UserError(f"that {kind} id is in the tenants {', '.join(owners)}; name one with --tenant")
    # In another tenant, the same id is someone else.
    others = {place for place in found.mentions if not owners or place.owner in owners}
    doomed = found.carriers | others if mentions else found.carriers
    if mentions:
        identities.erase_comments(store, forms, tenant or next(iter(owners), None))
    identities.erase_conversations(store, kind, forms, doomed, tenant or next(iter(owners), None))
    count = identities.erase(store, kind, doomed)
    if kind == "user":  # in other people's tasks, only the approver's id goes
        identities.remove_approver(store, found.approvals)
    subject = f"a {kind}: {counted(count['tasks'], 'task')}, {counted(count['spans'], 'span')}"
    store.audit("erase", subject, next(iter(owners), tenant))
    deletion.scrub(store, at_once=True)
    left = sum(bool(store.summary(place.task)) for place in others if place.task)
    return Erased(count["tasks"], count["spans"], left)
