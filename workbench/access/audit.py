"""Reads the audit log, which `Store.audit` writes."""

from typing import Any

from spanloom.workbench.store.core import Store
from spanloom.workbench.store.times import format_time


def entries(
    store: Store, action: str | None = None, tenant: str | None = None, since_ns: int = 0, limit: int = 1000
) -> list[dict[str, Any]]:
    """Newest first."""
    found = store.audited(action, tenant, since_ns, limit)
    return [
        {"time": format_time(time_ns), "tenant": owner, "actor": actor, "action": done, "subject": subject}
        for time_ns, owner, actor, done, subject in found
    ]
