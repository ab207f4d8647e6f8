"""Turns a hand-written tool loop into one trace for each user turn."""

from spanloom.instrumentation.loops.fostering import offer, task_context
from spanloom.instrumentation.loops.joining import join, join_late, reserve
from spanloom.instrumentation.loops.loop import Loop
from spanloom.instrumentation.loops.registry import registry
from spanloom.instrumentation.loops.whereabouts import conflict, latest

__all__ = ["Loop", "conflict", "join", "join_late", "latest", "offer", "registry", "reserve", "task_context"]
