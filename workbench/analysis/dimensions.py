"""What tasks can be grouped by."""

from dataclasses import replace

from spanloom.core.errors import UserError
from spanloom.workbench.store.measures import OF_CALLS, OF_TASKS
from spanloom.workbench.store.search import Filter

DIMENSIONS = (*OF_TASKS, *OF_CALLS)
VERSIONED = ("prompt_version", "model", "tool", "agent_version")
BY_OUTCOME = ("only", "status", "result", "failure_mode", "finding", "subject", "error")
"""The filters that pick tasks by how they went."""


def dimension_named(typed: str, choices: tuple[str, ...] = DIMENSIONS) -> str:
    """Also takes `prompt-version`, `prompt` and `tool_version`."""
    word = typed.strip().lower().replace("-", "_").removesuffix("_version")
    for name in choices:
        if name.removesuffix("_version") == word:
            return name
    raise UserError(f"cannot group by {typed!r}; choose from {', '.join(choices)}")


def whatever_the_outcome(wanted: Filter, keep_completed: bool = False) -> tuple[Filter, list[str]]:
    """Without those filters, and with a note of that. Among failed tasks alone, more failures look like traffic."""
    kept = {("status", "success"), ("only", "completed")} if keep_completed else set()
    given = {name: value for name in BY_OUTCOME if (value := getattr(wanted, name)) and (name, value) not in kept}
    listed = ", ".join(f"{name}={value}" for name, value in given.items())
    note = f"Tasks count however they went, since a cause shows only beside those that went well: {listed} is ignored."
    return replace(wanted, **dict.fromkeys(given)), [note] * bool(given)
