"""Agents, chains and graphs: the outermost is the task."""

from typing import Any

from opentelemetry.context import Context

from spanloom.core.recorder import Ids
from spanloom.instrumentation import driver
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.tasks.adoption import adopt
from spanloom.semconv.operation import Operation


def start_task(op: Operation, context: Context, ids: Ids, given: Any) -> Call:
    """`driver.start` for a run that is `given` an input, which adopts the retrievals that made that input."""
    return adopt(op, context, ids, given, given) or driver.start(op, context, ids=ids)
