"""The values that a filter's fields can offer."""

from spanloom.workbench.store.core import Store
from spanloom.workbench.store.measures import OF_CALLS, OF_TASKS

_RECENT, _MOST = 2000, 200


def suggestions(store: Store) -> dict[str, list[str]]:
    """By field, from the latest tasks."""
    recent = f"FROM tasks ORDER BY start_ns DESC LIMIT {_RECENT}"
    found: dict[str, set[str]] = {name: set() for name in (*OF_TASKS, *OF_CALLS, "version")}
    for row in store.select(f"SELECT DISTINCT * FROM (SELECT {', '.join(OF_TASKS)} {recent}) recent"):
        for name, value in zip(OF_TASKS, row, strict=True):
            found[name].add(value)
    sql = f"SELECT DISTINCT kind, name, version FROM calls WHERE task IN (SELECT id {recent}) AND kind IN {OF_CALLS}"
    for kind, name, version in store.select(sql):
        found[kind].add(name)
        found["version"].add(version)
    found["version"] |= found["prompt_version"] | found["agent_version"]
    return {name: sorted(filter(None, values))[:_MOST] for name, values in found.items()}
