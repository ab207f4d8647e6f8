"""What the store asks of the analysis each time that a task changes."""

from typing import Any

from spanloom.workbench.store.model import Task


def annotate(task: Task) -> dict[str, list[dict[str, Any]]]:
    """Rows by table, which replace the task's earlier ones. It may also set the summary's analysis fields."""
    return {}
