"""The tools that a tenant's spans have shown to have a side effect. Every server must withhold their results."""

import time
from collections.abc import Collection

from spanloom.workbench.store.connection import label
from spanloom.workbench.store.core import Store

_MAX_TOOLS = 1024  # as many as a stage remembers


def tools(store: Store, owner: str) -> set[str]:
    sql = f"SELECT tool FROM side_effects WHERE owner = :owner ORDER BY time_ns DESC LIMIT {_MAX_TOOLS}"
    return {tool for (tool,) in store.connection.rows(sql, owner=store.owner(owner))}


def add(store: Store, owner: str, names: Collection[str]) -> None:
    if names:
        with store.transaction():
            for name in names:
                store.put("side_effects", owner=owner, tool=label(name), time_ns=time.time_ns())


def drop_unused(store: Store) -> None:
    """A name goes with the last task that called it."""
    same = "c.kind = 'tool' AND c.name = side_effects.tool AND c.owner = side_effects.owner"
    unused = f"SELECT owner, tool FROM side_effects WHERE (SELECT 1 FROM calls c WHERE {same} LIMIT 1) IS NULL"
    for owner, tool in store.connection.rows(unused):
        store.connection.execute(
            "DELETE FROM side_effects WHERE owner = :owner AND tool = :tool", owner=owner, tool=tool
        )
