"""What tasks can be grouped by."""

from spanloom.core.errors import UserError
from spanloom.workbench.store.measures import OF_CALLS, OF_TASKS

DIMENSIONS = (*OF_TASKS, *OF_CALLS)
VERSIONED = ("prompt_version", "model", "tool", "agent_version")


def dimension_named(typed: str, choices: tuple[str, ...] = DIMENSIONS) -> str:
    """Also takes `prompt-version`, `prompt` and `tool_version`."""
    word = typed.strip().lower().replace("-", "_").removesuffix("_version")
    for name in choices:
        if name.removesuffix("_version") == word:
            return name
    raise UserError(f"cannot group by {typed!r}; choose from {', '.join(choices)}")
