"""What tasks can be grouped by."""

from spanloom.core.errors import UserError

OF_TASKS = ("workflow", "tenant", "prompt_version", "agent_version", "service")
OF_CALLS = ("model", "tool")
DIMENSIONS = (*OF_TASKS, *OF_CALLS)
VERSIONED = ("prompt_version", "model", "tool", "agent_version")
CALL_VERSION = """CASE WHEN own.kind = 'model' AND own.version = '' THEN coalesce((
    SELECT c.version FROM calls c
    WHERE c.task BETWEEN own.task - 20 AND own.task AND c.kind = 'model' AND c.name = own.name AND c.version != ''
        AND own.failures
    ORDER BY c.task DESC LIMIT 1
), '') ELSE own.version END"""
"""Of the row `own` of `calls`. No model answered a call that failed, so it goes to the one that last did."""


def dimension_named(typed: str, choices: tuple[str, ...] = DIMENSIONS) -> str:
    """Also takes `prompt-version`, `prompt` and `tool_version`."""
    word = typed.strip().lower().replace("-", "_").removesuffix("_version")
    for name in choices:
        if name.removesuffix("_version") == word:
            return name
    raise UserError(f"cannot group by {typed!r}; choose from {', '.join(choices)}")
