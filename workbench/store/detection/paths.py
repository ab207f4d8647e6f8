"""A task's row of `paths`: the tools and sources that it called, in order."""

from typing import Any

from spanloom.core.frozen import dumps
from spanloom.workbench.store.connection import label
from spanloom.workbench.store.model import Task

_MAX_STEPS = 200


def of(task: Task) -> list[dict[str, Any]]:
    steps = [(label(call.callee), int(call.status == "failed")) for call in task.of("tool_call", "rag_query")]
    return [{"steps": dumps(steps[:_MAX_STEPS]).decode()}] if steps else []
