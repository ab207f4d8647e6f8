"""Turns a hand-written tool loop into one trace for each user turn."""

from spanloom.instrumentation.loops.adoption import offer, start_task
from spanloom.instrumentation.loops.evidence import with_evidence
from spanloom.instrumentation.loops.fostering import task_context
from spanloom.instrumentation.loops.joining import join, join_late, reserve
from spanloom.instrumentation.loops.loop import Loop
from spanloom.instrumentation.loops.registry import registry
from spanloom.instrumentation.loops.whereabouts import latest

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
