"""Turns a hand-written tool loop into one trace for each user turn."""

from spanloom.instrumentation.tasks.adoption import offer, start_task
from spanloom.instrumentation.tasks.evidence import with_evidence
from spanloom.instrumentation.tasks.joining import join, join_late, reserve
from spanloom.instrumentation.tasks.loop import Loop
from spanloom.instrumentation.tasks.ownership import latest
from spanloom.instrumentation.tasks.parenting import task_context
from spanloom.instrumentation.tasks.registry import registry

__all__ = [
    "Loop",
    "join",
    "join_late",
    "latest",
    "offer",
    "registry",
    "reserve",
    "start_task",
    "task_context",
    "with_evidence",
]
